"""What a run would have met on a card.

The program's processes write journals (`recording`). The process that started them reads those
(`journal`) into runs (`model`), judges them (`gate`, with `waivers` and `baseline`) and shows them
(`terminal`, `files`, `github`). The promised interfaces are the command line and the files'
formats, not these modules.
"""
