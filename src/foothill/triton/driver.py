"""Triton's driver for the npu, through which programs ask about the device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from triton.backends import Backend, backends
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from foothill import _C, npu
from foothill.errors import not_implemented


class _Utils:
    def get_device_properties(self, device: Any) -> dict[str, int]:
        """Libraries ask this as they are imported, so it must not start the device."""
        properties = npu.devices._NPUDeviceProperties
        return {
            "num_aicore": properties.cube_core_num,
            "num_vectorcore": properties.vector_core_num,
        }


class _Driver(DriverBase):
    utils = _Utils()

    @classmethod
    def is_active(cls) -> bool:
        """Triton allows one active driver, and a GPU's keeps that place."""
        return not torch.cuda.is_available() and not torch.xpu.is_available()

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", _C.chip_name(), 0)

    def get_current_device(self) -> int:
        return npu.current_device()

    def get_current_stream(self, device: int | None = None) -> Any:
        return npu.current_stream(device).npu_stream

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", npu.current_device())

    def get_device_interface(self) -> Any:
        return npu

    def get_benchmarker(self) -> Callable[..., Sequence[float]]:
        """Times here say nothing of a card's. All tie, so the autotuner takes the first config."""
        return lambda kernel_call, quantiles, **options: [0.0] * len(quantiles)

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: None) -> None:
        pass

    def map_python_to_cpp_type(self, ty: str) -> str:
        not_implemented("compiling Triton kernels ahead of time")


class _Compiler:
    """Nothing is compiled. The autotuner only wants a key for its cache."""

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == "npu")

    def hash(self) -> str:
        return f"foothill-{self.target.arch}"


def register() -> None:
    backends["ascend"] = Backend(_Compiler, _Driver)


is_in_use = functools.cache(_Driver.is_active)
