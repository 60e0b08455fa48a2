from foothill import transfer as _transfer

_transfer.install()
