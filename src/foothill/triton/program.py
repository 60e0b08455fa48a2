"""What Python's constructs mean in a kernel. The functions that `source` makes call these."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.jit import JITFunction

from foothill.triton import libdevice, shortcuts, source
from foothill.triton.block_pointers import BlockPointer
from foothill.triton.blocks import agreed, array_of, plain, tensor_of
from foothill.triton.builtins import METHODS, REPLACED
from foothill.triton.reductions import BranchOnBlock

_NUMBERS = bool, int, float


class _Method(NamedTuple):
    function: Any
    owner: Any


class _Indexer(NamedTuple):
    tensor: tl.tensor
    program: "Program"

    def __getitem__(self, index: Any) -> Any:
        return self.tensor.__getitem__(index, _semantic=self.program)


class Program(TritonSemantic):
    """Constants are Python's own values, or `tl.constexpr` where Triton makes them."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = plain(function)
        if isinstance(function, _Method):
            function, args = function.function, (function.owner, *args)
        if isinstance(function, JITFunction):
            return source.translate(function.fn)(self, *args, **kwargs)
        if isinstance(function, triton.runtime.jit.JITCallable):  # A function of constants.
            return function(*args, **kwargs)
        if replacement := REPLACED.get(function):
            return replacement(*args, **kwargs, _semantic=self)
        if tl.core.is_builtin(function) or hasattr(function, "__triton_aggregate__"):
            return function(*args, **kwargs, _semantic=self)
        if getattr(function, "__module__", "") == "triton.language.extra.libdevice":
            return self.call(getattr(libdevice, function.__name__), *args, **kwargs)
        return function(*map(plain, args), **{name: plain(v) for name, v in kwargs.items()})

    def attribute(self, owner: Any, name: str) -> Any:
        if name == "value" and isinstance(owner, (tl.constexpr, *_NUMBERS)):
            return plain(owner)
        owner = plain(owner)
        if name in METHODS and isinstance(owner, (tl.tensor, BlockPointer, *_NUMBERS)):
            return _Method(METHODS[name], owner)
        if name == "T" and isinstance(owner, tl.tensor):
            return self.permute(owner, (1, 0))
        member = getattr(owner, name)
        is_method = isinstance(member, JITFunction) and isinstance(owner, tl.core.base_value)
        return _Method(member, owner) if is_method else member

    def indexer(self, owner: Any) -> Any:
        return _Indexer(owner, self) if isinstance(owner, tl.tensor) else plain(owner)

    plain = staticmethod(plain)

    def binary(self, name: str, left: Any, right: Any) -> Any:
        left, right = plain(left), plain(right)
        if isinstance(left, tl.tensor):
            owner, method, other = left, f"__{name}__", right
        elif isinstance(right, tl.tensor):
            owner, method, other = right, f"__r{name}__", left
        else:
            return getattr(operator, f"__{name}__")(left, right)
        return shortcuts.binary(
            name, left, right, self.builder, lambda: getattr(owner, method)(other, _semantic=self)
        )

    def unary(self, name: str, operand: Any) -> Any:
        if isinstance(operand, tl.tensor):
            return operand if name == "pos" else getattr(operand, f"__{name}__")(_semantic=self)
        return getattr(operator, f"__{name}__")(plain(operand))

    def logical(self, name: str, *operands: Callable[[], Any]) -> Any:
        """Only a constant cuts the evaluation short."""
        result = None
        for operand in operands:
            value = plain(operand())
            if not isinstance(value, tl.tensor):
                if bool(value) == (name == "or"):
                    return value
            elif result is None:
                result = value
            else:
                result = self.binary(name, self.cast(result, tl.int1), self.cast(value, tl.int1))
        return value if result is None else result

    def truth(self, condition: Any) -> bool:
        if not isinstance(condition, tl.tensor):
            return bool(plain(condition))
        if condition.numel.value != 1:
            raise BranchOnBlock(f"a condition must be a scalar, but got {condition}")
        return bool(agreed(array_of(condition).reshape(-1) != 0))

    def choose(self, condition: Any, then: Callable[[], Any], other: Callable[[], Any]) -> Any:
        value = then() if self.truth(condition) else other()
        return self.variable(value) if isinstance(condition, tl.tensor) else value

    def check(self, condition: Any, message: Any) -> None:
        tl.device_assert(condition, message, _semantic=self)

    def variable(self, value: Any) -> Any:
        value = plain(value)
        return self.to_tensor(value) if isinstance(value, _NUMBERS) else value

    def variables(self, values: Any) -> Any:
        return [self.variable(value) for value in values]

    # Triton's rules, where the card's differ.

    def arange(self, start: int, end: int, **layout: Any) -> tl.tensor:
        if not (isinstance(start, int) and isinstance(end, int) and start < end):
            raise ValueError(f"arange needs constants with start < end, but got {start} and {end}")
        tl.block_type(tl.int32, [end - start])  # Checks the size before the memory is taken.
        return tensor_of(np.arange(start, end)[None], tl.int32)

    def scalar_constant(self, value: Any, dtype: tl.dtype) -> tl.tensor:
        return tl.tensor(self.builder.constant(value, dtype), dtype)
