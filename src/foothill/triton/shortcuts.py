"""Remembers what Triton's type rules decide, since deciding costs ten times the arithmetic."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from foothill.triton import lockstep
from foothill.triton.blocks import Array, plain, with_rank


class _Thread(threading.local):
    programs = 0  # That are running in lockstep.


_thread = _Thread()
# The fields of the first object of each kind.
_blocks: dict[Any, dict[str, Any]] = {}
_tensors: dict[Any, dict[str, Any]] = {}


@contextlib.contextmanager
def running(programs: int) -> Iterator[None]:
    """Triton's classes behave as ever outside this, for its compiler."""
    _thread.programs = programs
    try:
        yield
    finally:
        _thread.programs = 0


def install() -> None:
    make_block, make_tensor = tl.block_type.__init__, tl.tensor.__init__

    def block(self: tl.block_type, element_ty: tl.dtype, shape: Any) -> None:
        key = _thread.programs and (element_ty.name, *map(plain, shape))
        if key in _blocks:
            vars(self).update(_blocks[key])
        else:
            make_block(self, element_ty, shape)
            if key:
                _blocks[key] = vars(self)
        lockstep.check_size(_thread.programs, self.numel)

    def tensor(self: tl.tensor, handle: Any, type: tl.dtype) -> None:
        key = _thread.programs and type.name
        if key in _tensors:
            vars(self).update(_tensors[key], handle=handle)
        else:
            make_tensor(self, handle, type)
            if key:
                _tensors[key] = vars(self) | {"handle": None}

    tl.block_type.__init__, tl.tensor.__init__ = block, tensor
    # On a card, a block may have any size.
    stock = triton._utils.is_power_of_two
    triton._utils.is_power_of_two = lambda size: _thread.programs or stock(size)


class Step(NamedTuple):
    """A binary operation of the builder."""

    operation: Callable[[Array, Array], Array]
    left: np.dtype[Any]
    right: np.dtype[Any]
    result: np.dtype[Any]


_steps: dict[Any, tuple[Step, tl.dtype]] = {}


def binary(name: str, left: Any, right: Any, builder: Any, by_the_rules: Callable[[], Any]) -> Any:
    """An operator that came to casts and one step does so again for operands of the same kinds."""
    key = name, _kind(left), _kind(right)
    if key in _steps and not builder.options.debug:
        step, dtype = _steps[key]
        try:
            a, b = _cast(left, step.left), _cast(right, step.right)
            rank = max(a.ndim, b.ndim)
            a, b = with_rank(a, rank), with_rank(b, rank)
            # The type comes first, since it may be too large.
            kind = dtype if rank == 1 else tl.block_type(dtype, [*map(max, a.shape, b.shape)][1:])
            result = step.operation(a, b).astype(step.result, copy=False)
        except (OverflowError, ValueError):  # The rules have the better message.
            return by_the_rules()
        return tl.tensor(TensorHandle(result, dtype), kind)
    steps: list[Step] = []
    builder.steps = steps
    result = by_the_rules()
    builder.steps = None
    swapped = isinstance(right, tl.tensor) and right.dtype.is_ptr()
    if len(steps) == 1 and None not in key and not swapped:
        _steps[key] = steps[0], result.dtype
    return result


def _kind(value: Any) -> Any:
    """None where the type of a result may depend on the value."""
    if isinstance(value, tl.tensor):
        return None if value.dtype.is_fp64() else value.dtype.name
    if type(value) is int:
        return int if -(2**31) <= value < 2**31 else None
    if type(value) is float:
        return float if value == 0 or 2**-126 <= abs(value) < 2**127 else None
    return None


def _cast(value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, tl.tensor):
        array: Array = value.handle.data.astype(dtype, copy=False)
        return array
    return np.array([value], dtype)
