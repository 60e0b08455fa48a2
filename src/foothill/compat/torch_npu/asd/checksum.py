from foothill.utils.checksum import matmul_checksum as _matmul_checksum
