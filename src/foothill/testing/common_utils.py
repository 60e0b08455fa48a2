"""`torch_npu.testing.common_utils`."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_npu

from foothill import _C
from foothill._files import write_whole
from foothill.errors import not_implemented
from foothill.testing.comparison import is_iterable
from foothill.testing.skipping import Decorator, skip_when

__all__ = [
    "Baseline",
    "SkipIfNoLapack",
    "SkipIfNotGteCANNVersion",
    "SkipIfNotRegistered",
    "SupportedDevices",
    "check_operators_in_prof",
    "create_common_tensor",
    "create_dtype_tensor",
    "freeze_rng_state",
    "get_cycles_per_ms",
    "get_npu_device",
    "is_iterable",
    "iter_indices",
    "set_npu_device",
    "test_2args_broadcast",
]

Pair = tuple[torch.Tensor, torch.Tensor]
Device = torch.device | str | None


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE') or 0}"


def set_npu_device() -> str:
    device = get_npu_device()
    torch_npu.npu.set_device(device)
    return device


def _with_npu_copy(cpu: torch.Tensor, device: Device, npu_format: int) -> Pair:
    npu = cpu.to(get_npu_device() if device is None else device, copy=True)
    return cpu, npu if npu_format == -1 else torch_npu.npu_format_cast(npu, npu_format)


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: Device = None
) -> Pair:
    """Equal CPU and npu tensors of uniform values. `item` is [NumPy dtype, format, shape]."""
    dtype, npu_format, shape = item[:3]
    values = np.random.uniform(minValue, maxValue, shape).astype(dtype)
    return _with_npu_copy(torch.from_numpy(values), device, npu_format)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: Device = None,
) -> Pair:
    """Equal CPU and npu tensors. Any dtype but bool, float16 and float32 gives int32."""
    if dtype in (torch.float16, torch.float32):
        cpu = torch.from_numpy(np.random.uniform(min_value, max_value, shape)).to(dtype)
    else:
        npu_format = -1
        if dtype == torch.bool:
            cpu = torch.from_numpy(np.random.randint(0, 2, shape)).bool()
        else:
            cpu = torch.from_numpy(np.random.randint(min_value, max_value + 1, shape)).int()
    if no_zero:
        cpu[cpu == 0] = 1
    return _with_npu_copy(cpu, device, npu_format)


def test_2args_broadcast(fn: Callable[..., torch.Tensor]) -> list[list[np.ndarray]]:
    """`[CPU result, npu result]` for two pairs of shapes that broadcast."""
    results = []
    for shape in ((1, 1, 1), (4, 5)):
        pairs = [
            create_common_tensor([np.float32, -1, each], 0, 1) for each in ((2, 3, 4, 5), shape)
        ]
        results.append([fn(*inputs).cpu().numpy() for inputs in zip(*pairs, strict=True)])
    return results


test_2args_broadcast.__test__ = False  # type: ignore[attr-defined]


def check_operators_in_prof(
    expected_operators: list[str], prof: Any, unexpected_operators: Iterable[str] | None = None
) -> bool | None:
    """Whether all expected operators ran and no unexpected one. Found ones leave the list."""
    names = {event.key.replace("cached_", "") for event in prof.key_averages()}
    if not names:
        print("The profile is empty, so its operators cannot be checked.")
        return None
    expected_operators[:] = [name for name in expected_operators if name not in names]
    return not expected_operators and names.isdisjoint(unexpected_operators or ())


def SupportedDevices(supported_devices: Sequence[str]) -> Decorator:
    """Skips the test on other chips. A2 is "Ascend910B", and A3 is "Ascend910_93"."""

    def reason() -> str | None:
        name = torch_npu.npu.get_device_name(0)
        length = 12 if name.startswith("Ascend910_") else 9 if name.startswith("Ascend950") else 10
        if name[:length] in supported_devices:
            return None
        return f"Only run on {supported_devices!r}, current device is {name[:length]}."

    return skip_when(reason)


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Decorator:
    def reason() -> str | None:
        if torch_npu.npu.utils._is_gte_cann_version(base_version, module=module):
            return None
        version = torch_npu.utils.get_cann_version(module=module)
        return f"Only run on {module} {base_version} or later, current version is {version}."

    return skip_when(reason)


def SkipIfNoLapack(test: Any = None) -> Any:
    """Works with and without parentheses."""
    decorate = skip_when(lambda: None if torch._C.has_lapack else "PyTorch has no LAPACK")
    return decorate if test is None else decorate(test)


def SkipIfNotRegistered(op_name: str, message: str) -> Decorator:
    """`op_name` is such as "npu::npu_gelu", and may leave out the namespace."""

    def reason() -> str | None:
        operators = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
        found = any(op_name in (name, name.partition("::")[2]) for name in operators)
        if not found and hasattr(torch.ops.npu, name := op_name.removeprefix("npu::")):
            _C.record_gap(f"torch_npu.{name}")  # A card would run the test.
        return None if found else message or f"{op_name} is not registered"

    return skip_when(reason)


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng([torch_npu.npu.current_device()], device_type="npu"):
        yield


def iter_indices(tensor: torch.Tensor) -> Iterable[int | tuple[int, ...]]:
    if tensor.dim() < 2:
        return range(tensor.numel() if tensor.dim() else 0)
    return itertools.product(*map(range, tensor.shape))


def get_cycles_per_ms() -> float:
    not_implemented("get_cycles_per_ms, since it has no card clock")


class Baseline:
    """Figures by name, in a JSON file."""

    def __init__(self, baselineFile: str) -> None:
        self._file = Path(baselineFile)
        self._figures = json.loads(self._file.read_text()) if self._file.exists() else {}

    def get_baseline(self, resourceId: str) -> Any:
        return self._figures.get(resourceId)

    def set_baseline(self, resourceId: str, baseline: object) -> None:
        self._figures[resourceId] = baseline

    def save_baseline(self) -> None:
        write_whole(self._file, json.dumps(self._figures).encode())
