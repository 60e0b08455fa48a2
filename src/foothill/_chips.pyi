class Chip:
    name: str
    soc_version: int
    memory: int
    family: str

class Settings:
    chip: Chip
    memory: int
    lenient: bool
    isa: str

built_for_torch: str
highway_version: str

def known_chips() -> list[Chip]: ...
def find_chip(name: str, /) -> Chip: ...
def visible_devices() -> int: ...
def read_settings() -> Settings: ...
