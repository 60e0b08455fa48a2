"""Loads the device into PyTorch. `import torch_npu` calls this once."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import Any

import torch
from torch.utils import backend_registration

from foothill import _chips, _torch_versions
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
    backend_registration.rename_privateuse1_backend("npu")

    from foothill import _compile, _exchange, _hooks, distributed, npu
    from foothill.formats import modules, storage

    torch._register_device_module("npu", npu)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    for alias in ("torch.npu", "torch_npu.npu"):
        _alias_package(npu, alias)
    torch.autograd.Variable._execution_engine = _CallingThreadEngine()
    _compile.register_on_first_use()
    recording.follow_environment()
    _hooks.install()
    modules.install()
    storage.install()
    distributed.register()
    _exchange.register()
    return npu


def _alias_package(package: ModuleType, alias: str) -> None:
    """Makes `import <alias>.x` give `package.x` itself, not a second copy of it."""
    sys.modules[alias] = package
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        sys.modules[alias + found.name.removeprefix(package.__name__)] = importlib.import_module(
            found.name
        )


class _CallingThreadEngine(torch._C._ImperativeEngine):
    """Keeps backward off device threads, which do not exist (see csrc/api/initialize.cpp).

    The switch is thread-local and on in every new thread, so it is set around each run.
    """

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*args, **kwargs)
