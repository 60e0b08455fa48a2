"""The backend `npugraphs`: forward and backward as replays, whose results last for one step."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from foothill import _C
from foothill.compile import graphs
from foothill.compile.ascend.options import NpugraphExConfig
from foothill.compile.ascend.replayer import Replayer

_OVERWRITTEN = (
    "accessing tensor output of NPUGraphs that has been overwritten by a subsequent run. Clone it "
    "before the next call of a compiled function."
)


class _Step:
    """One begins with each call of a compiled function, unless a backward is still to come."""

    def __init__(self) -> None:
        self.results: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.awaits_backward = False
        self.marks = 0
        self._number: tuple[int, int] | None = None

    def take_overwritten(self) -> list[torch.UntypedStorage]:
        from torch._dynamo.mutation_guard import GenerationTracker

        # A program that marks its steps is trusted to mark them all.
        number = self.marks, 0 if self.marks else GenerationTracker.generation
        if number == self._number or (self.awaits_backward and not self.marks):
            return []
        self._number = number
        old, self.results = [*self.results], weakref.WeakSet()
        return old


_step = _Step()


def mark_step_begin() -> None:
    _step.marks += 1


class Backend:
    compiler_name = "npugraphs"

    def __call__(self, gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch._aot_autograd.utils import make_boxed_func

        if not graphs.uses_npu(gm):
            return gm.forward
        return aot_autograd(
            inference_compiler=lambda gm, _: make_boxed_func(_Pass(gm, "inference").__call__),
            fw_compiler=lambda gm, _: make_boxed_func(_Pass(gm, "forward").__call__),
            bw_compiler=lambda gm, _: make_boxed_func(_Pass(gm, "backward").__call__),
        )(gm, example_inputs)

    @staticmethod
    def reset() -> None:
        global _step
        _step = _Step()


class _Pass:
    def __init__(self, gm: GraphModule, role: str) -> None:
        options = NpugraphExConfig()
        options.clone_output = True
        self._run: Callable[..., Any] = gm.forward
        self._replayer = Replayer(gm.forward, options)
        self._role = role

    def __call__(self, *args: Any) -> Any:
        try:
            capture = _C.muted(lambda: self._replayer.prepare(args))
        except RuntimeError:  # As on the card, what cannot be captured runs eagerly.
            capture, self._replayer.is_eager = None, True
        if self._role == "backward":
            _step.awaits_backward = False
        if capture is None:
            return self._run(*args)
        results = self._replayer.replay(capture, args)
        if self._role != "backward":
            inputs = {x.untyped_storage() for x in args if isinstance(x, torch.Tensor)}
            outputs = {y.untyped_storage() for y in results if isinstance(y, torch.Tensor)}
            for storage in set(_step.take_overwritten()) - outputs:
                _C.make_unreadable(storage, _OVERWRITTEN)
            _step.results |= outputs - inputs
            _step.awaits_backward |= self._role == "forward"
        return results
