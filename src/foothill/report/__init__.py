"""What a run would have met on a card.

The program's processes write journals (`recording`). The process that started them reads those
(`journal`) into runs (`model`), shows them (`terminal`, `files`) and judges them (`gate`). The
promised interfaces are the command line and the JSON format, not these modules.
"""
