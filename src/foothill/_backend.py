"""Loads the device into PyTorch. `import torch_npu` calls this once."""

import importlib
import pkgutil
import sys
from types import ModuleType

import torch

from foothill import _chips, _torch_versions, dry
from foothill._imports import after_import
from foothill.report import recording


def load() -> ModuleType:
    """Registers the device, and returns the module that is now `torch.npu`."""
    _torch_versions.check_installed()
    taken_by = torch._C._get_privateuse1_backend_name()
    if taken_by != "privateuseone":
        raise ImportError(
            f"Foothill needs PyTorch's one spare device type, but '{taken_by}' has taken it."
        )
    _chips.read_settings()  # A malformed one must fail before anything is registered.

    from foothill import _C

    _C.initialize()

    from foothill import npu, projects, triton
    from foothill.patches import device, patch

    for alias in ("torch.npu", "torch_npu.npu"):
        _alias_package(npu, alias)
    patch.apply(device.PATCHES)
    after_import("triton", triton.install)
    projects.watch()
    if dry.folder():
        from foothill.patches.dry import ALONE, PATCHES

        patch.apply(PATCHES + ALONE if dry.is_alone() else PATCHES)
    recording.follow_environment()
    return npu


def _alias_package(package: ModuleType, alias: str) -> None:
    """Makes `import <alias>.x` give `package.x` itself, not a second copy of it."""
    sys.modules[alias] = package
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        sys.modules[alias + found.name.removeprefix(package.__name__)] = importlib.import_module(
            found.name
        )
