"""Holds the calls that fused operators replaced to the chip's rules."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from foothill import _C
from foothill.compile import graphs
from foothill.compile.fusion.calls import example
from foothill.compile.rehearsal import rehearse

_REMEMBERED_SHAPES = 256


def symbols_in(value: Any) -> set[Any]:
    from torch.fx.experimental.symbolic_shapes import free_symbols

    return set(free_symbols(value))


@dataclasses.dataclass(frozen=True)
class _Integer:
    expression: Any

    def make(self, symbols: Mapping[Any, int]) -> int:
        return int(self.expression.xreplace(symbols))


@dataclasses.dataclass(frozen=True)
class _Tensor:
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: torch.dtype
    device: torch.device

    def make(self, symbols: Mapping[Any, int]) -> torch.Tensor:
        sizes, strides = _made((self.sizes, self.strides), symbols)
        return torch.empty_strided(sizes, strides, dtype=self.dtype, device=self.device)


def _described(value: Any) -> Any:
    """All that a rule can see of it. A fake tensor would keep the compiler's state alive."""
    if isinstance(value, torch.Tensor):
        sizes, strides = (tuple(map(_described, each)) for each in (value.shape, value.stride()))
        return _Tensor(sizes, strides, value.dtype, value.device)
    return _Integer(value.node.expr) if isinstance(value, torch.SymInt) else value


def _made(values: Any, symbols: Mapping[Any, int]) -> Any:
    return map_aggregate(
        values, lambda it: it.make(symbols) if isinstance(it, _Tensor | _Integer) else it
    )


@dataclasses.dataclass(frozen=True)
class ReplacedCall:
    """A model's layers make equal ones, so few need a rehearsal."""

    key: tuple[Any, str, str | None]
    function: Callable[..., Any] = dataclasses.field(compare=False)
    arguments: Any = dataclasses.field(compare=False)
    symbols: set[Any] = dataclasses.field(compare=False)

    @staticmethod
    def of(node: Node) -> "ReplacedCall":
        arguments = map_arg((node.args, node.kwargs), lambda it: _described(example(it)))
        return ReplacedCall(
            (node.target, repr(arguments), node.stack_trace),
            graphs.called_from_its_line(node),
            arguments,
            symbols_in([*map(example, node.all_input_nodes)]),
        )

    def rehearse(self, symbols: Mapping[Any, int]) -> _C.Rehearsal | None:
        def call() -> None:
            # A call is replaced only where autocast leaves it as it is.
            torch.set_autocast_enabled("npu", False)
            args, kwargs = _C.muted(lambda: _made(self.arguments, symbols))
            self.function(*args, **kwargs)

        passes = rehearse(call, ())
        return passes.forward if passes else None


class ReplacedCalls:
    def __init__(self, calls: Sequence[ReplacedCall], places: Mapping[Any, int]) -> None:
        """`places` says which of the graph's arguments gives each symbol its value."""
        self._counts = collections.Counter(calls)
        self._places = {symbol: places[symbol] for call in self._counts for symbol in call.symbols}
        self._findings = functools.lru_cache(_REMEMBERED_SHAPES)(self._rehearse)

    def meet_rules(self, args: Sequence[Any]) -> bool:
        """Reports their findings. If one is refused it reports nothing, and they must be made."""
        sizes = (args[place] for place in self._places.values())
        findings = self._findings((_C.chip_name(), _C.rule_settings()), *sizes)
        for rehearsal in findings or ():
            rehearsal.report()
        return findings is not None

    def _rehearse(self, settings: object, *sizes: int) -> list[_C.Rehearsal] | None:
        symbols = dict(zip(self._places, sizes, strict=True))
        findings = []
        for call, count in self._counts.items():
            if (rehearsal := call.rehearse(symbols)) is None:
                return None
            findings += [rehearsal] * count * rehearsal.has_findings()
        return findings
