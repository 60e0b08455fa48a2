"""`kernel[grid](...)` on npu tensors: one launch, like any operator's."""

import functools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch.utils._pytree import tree_map
from triton.runtime.jit import JITFunction, TensorWrapper

from foothill import _C
from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.formats.format import get_npu_format
from foothill.triton import builder, lockstep, program, shortcuts, source, writes
from foothill.triton.blocks import Array, constant, plain
from foothill.triton.memory import Memory, OutOfBounds

_ELEMENTS = {
    **{getattr(torch, dtype.name): dtype for dtype in (tl.int8, tl.int16, tl.int32, tl.int64)},
    **{getattr(torch, dtype.name): dtype for dtype in (tl.uint8, tl.uint16, tl.uint32, tl.uint64)},
    **{torch.float16: tl.float16, torch.bfloat16: tl.bfloat16, torch.bool: tl.int1},
    **{torch.float32: tl.float32, torch.float64: tl.float64},
    **{torch.float8_e4m3fn: tl.float8e4nv, torch.float8_e5m2: tl.float8e5},
}


builder.keep_dtypes()
shortcuts.install()


class CompiledKernel:
    """What a launch or a warm-up gives, and programs keep to launch again."""

    def __init__(self, kernel: JITFunction) -> None:
        self._kernel = kernel
        self.name = kernel.__name__

    @property
    def src(self) -> Any:
        kinds = {p.name: "constexpr" if p.is_constexpr else "" for p in self._kernel.params}
        return SimpleNamespace(fn=self._kernel, signature=kinds)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(_launch, self._kernel, grid)


@dataclass(frozen=True)
class _Pointer:
    """Stands for a tensor, which a graph must not keep alive."""

    name: str
    index: int
    element: tl.dtype


def _launch(kernel: JITFunction, grid: Any, /, *args: Any, **kwargs: Any) -> None:
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    # The compiler's options, such as num_warps and multibuffer, are all in lower case.
    given = {k: v for k, v in kwargs.items() if k in kernel.arg_names or not k.islower()}
    try:
        bound = kernel.signature.bind(*args, **given)
    except TypeError as error:
        raise TypeError(f"{kernel.__name__}: {error}") from None
    bound.apply_defaults()
    sizes = [int(size) for size in (grid(bound.arguments) if callable(grid) else grid)]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ValueError(f"{kernel.__name__}: the grid must be 1 to 3 sizes, but got {sizes}")

    tensors: list[torch.Tensor] = []
    accesses = ""

    def convert(parameter: Any, value: Any) -> Any:
        nonlocal accesses
        if not isinstance(value, torch.Tensor | TensorWrapper):
            return _scalar(parameter, value)
        tensors.append(_reachable(kernel, parameter.name, value))
        accesses += "w" if parameter.name in writes.written_parameters(kernel.fn) else "r"
        return _Pointer(parameter.name, len(tensors) - 1, _ELEMENTS.get(value.dtype, value.dtype))

    values = [
        _map(functools.partial(convert, parameter), value)
        for parameter, value in zip(kernel.params, bound.arguments.values(), strict=True)
    ]
    debug = bool(kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug)
    run = functools.partial(_run, kernel.fn, [*sizes, 1, 1][:3], values, debug)
    _C.launch_generated(run, kernel.__name__, accesses, *tensors)


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    return tree_map(function, value) if isinstance(value, tuple | list) else function(value)


def _scalar(parameter: Any, value: Any) -> Any:
    if parameter.is_constexpr or not isinstance(value, bool | int | float):
        return plain(value)
    if declared := parameter.annotation_type:
        return constant(value, tl.str_to_ty(declared, None))
    if isinstance(value, float):
        return constant(value, tl.float32)
    if isinstance(value, bool):
        return constant(value, tl.int1)
    narrow = -(2**31) <= value < 2**31
    return constant(value, tl.int32 if narrow else tl.int64 if value < 2**63 else tl.uint64)


def _reachable(kernel: JITFunction, name: str, value: Any) -> torch.Tensor:
    tensor: torch.Tensor = value.base if isinstance(value, TensorWrapper) else value
    if not isinstance(value.dtype, tl.dtype) and value.dtype not in _ELEMENTS:
        raise TypeError(f"{kernel.__name__}: {name} is {value.dtype}, which Triton does not have")
    if tensor.device.type != "npu":
        if tensor.numel() and not tensor.is_pinned():
            raise ValueError(
                f"{kernel.__name__}: {name} cannot be accessed from Triton: it must be on the npu "
                f"or pinned, but is on {tensor.device}" + pta_error(ErrCode.VALUE)
            )
    elif _C.meets_formats((tensor,)) and (form := get_npu_format(tensor).name) not in _PLAIN:
        not_implemented(f"Triton kernels on {form} tensors, whose bytes a card orders otherwise")
    return tensor


_PLAIN = "ND", "NCHW", "NHWC", "NCDHW", "NDHWC"


def _run(
    function: Any, grid: Sequence[int], values: Sequence[Any], debug: bool, *tensors: torch.Tensor
) -> None:
    memory = Memory()

    def point(value: Any) -> Any:
        if not isinstance(value, _Pointer):
            return value
        pointer = memory.add_tensor(value.name, tensors[value.index])
        return constant(pointer, tl.pointer_type(value.element))

    arguments = [_map(point, value) for value in values]
    current = program.Program(builder.Builder(memory, debug))
    current.builder.set_grid_dim(*grid)
    body = source.translate(function)

    def run_programs(ids: tuple[Array, ...]) -> None:
        current.builder.ids = ids
        with shortcuts.running(len(ids[0])), np.errstate(all="ignore"):
            body(current, *arguments)

    try:
        lockstep.run(grid, memory, run_programs)
    except OutOfBounds as error:
        place = f"{_line_of(error)}, in program {tuple(ids.item() for ids in current.builder.ids)}"
        failure = IndexError(f"{function.__name__}: {error} ({place})")
        raise failure.with_traceback(error.__traceback__) from None


def _line_of(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    *_, (frame, line) = (each for each in frames if source.PROGRAM in each[0].f_code.co_varnames)
    return f"{frame.f_code.co_filename}:{line}"
