"""An `npu` device and a drop-in `torch_npu` for PyTorch, on any CPU.

Importing this package changes nothing, and does not import PyTorch. `enable()` switches it on.

PYTEST_DONT_REWRITE: start-up may import it before pytest loads its plugin.
"""

import importlib
from typing import Any

from foothill._activation import built_files as _built_files
from foothill._activation import enable, is_enabled

__version__ = "0.2.0"

# Public names that need PyTorch, and the modules that hold them.
_ON_DEMAND: dict[str, str] = {
    "compare": "foothill.quant.comparison",
    "from_physical": "foothill.formats.physical",
    "to_physical": "foothill.formats.physical",
}

__all__ = ["enable", "get_cmake_dir", "is_enabled", *_ON_DEMAND]


def get_cmake_dir() -> str:
    """What `foothill_DIR` must be for `find_package(foothill)` in a libtorch project."""
    return _built_files() + "/cmake"


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'foothill' has no attribute '{name}'")
    found = globals()[name] = getattr(importlib.import_module(_ON_DEMAND[name]), name)
    return found
