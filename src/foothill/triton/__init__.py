"""Runs Triton kernels on npu tensors, as triton-ascend does on a card.

Triton's own language and type rules do the work, on its interpreter's NumPy blocks. `source` turns
a kernel into Python, `program` is what that Python calls, and `launch` puts it on a stream. Kernels
stay JITFunctions and nothing is switched globally, so those on CUDA tensors compile as before.
"""

import functools
import sys
from types import ModuleType
from typing import Any


def install() -> None:
    """Called once Triton is imported, which PyTorch may do in a program that never uses it."""
    from triton.runtime.jit import JITFunction

    from foothill.triton import driver

    driver.register()
    _add_ascends_language()
    stock = JITFunction.run

    @functools.wraps(stock)
    def run(kernel: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        values = *args, *kwargs.values()
        if not driver.is_in_use() and not any(getattr(each, "is_npu", False) for each in values):
            return stock(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        from foothill.triton.launch import CompiledKernel

        compiled = CompiledKernel(kernel)
        if not warmup:
            compiled[grid](*args, **kwargs)
        return compiled

    JITFunction.run = run


def _add_ascends_language() -> None:
    from foothill.triton import block_pointers, extension, libdevice

    language = sys.modules["triton.language"]
    package = ModuleType("triton.language.extra.cann")
    package.__path__ = []
    sys.modules[package.__name__] = language.extra.cann = package
    for name, module in {"extension": extension, "libdevice": libdevice}.items():
        setattr(package, name, module)
        sys.modules[f"{package.__name__}.{name}"] = module
    # triton-ascend 3.2 has its extensions here. Triton 3.9 has no block pointers.
    for module in (extension, block_pointers):
        for name in module.__all__:
            vars(language).setdefault(name, getattr(module, name))
