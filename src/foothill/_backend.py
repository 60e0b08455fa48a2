"""Loads the device into PyTorch. `import torch_npu` calls this once."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import Any

import torch
from torch.utils import backend_registration

from foothill import _chips
from foothill.report import recording


def load() -> ModuleType:
    """Registers the device, and returns the module that is now `torch.npu`."""
    check_torch_version(torch.__version__)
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


def check_torch_version(installed: str) -> None:
    """PyTorch's C++ interface changes with every release, and a mismatch would crash."""
    built_for, found = (
        version.partition("+")[0] for version in (_chips.built_for_torch, installed)
    )
    if found != built_for:
        raise ImportError(
            f"Foothill was built for PyTorch {built_for}, but PyTorch {found} is installed.\n"
            "Install the matching PyTorch:\n"
            f"  {sys.executable} -m pip install torch=={built_for}\n"
            "or rebuild Foothill for yours, in its checkout:\n"
            f"  {sys.executable} -m pip install scikit-build-core cmake ninja && "
            f"{sys.executable} -m pip install --no-build-isolation --no-deps --force-reinstall ."
        )


def _alias_package(package: ModuleType, alias: str) -> None:
    """Makes `import <alias>.x` give `package.x` itself, not a second copy of it."""
    sys.modules[alias] = package
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        sys.modules[alias + found.name.removeprefix(package.__name__)] = importlib.import_module(
            found.name
        )


class _CallingThreadEngine(torch._C._ImperativeEngine):
    """Keeps backward off device threads, which do not exist (see csrc/ops/initialize.cpp).

    The switch is thread-local and on in every new thread, so it is set around each run.
    """

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*args, **kwargs)
