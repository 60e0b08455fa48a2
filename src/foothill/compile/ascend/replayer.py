"""Runs a traced graph by replaying it, with one capture for each shape of its inputs."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from foothill import _C
from foothill.compile.ascend.options import NpugraphExConfig
from foothill.npu import graphs, streams


@functools.cache
def _capture_stream(device: torch.device) -> streams.Stream:
    """One for all graphs, since a pool's blocks stay with their stream."""
    return streams.Stream(device)


def _storage_of(tensor: Tensor) -> int:
    """Not its address, since asking for that would cost a weight its packed copy."""
    return int(tensor.untyped_storage()._cdata)


def _span(tensor: Tensor) -> Tensor:
    """All elements from the first to the last, so that any strides can be copied."""
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.as_strided([reach + 1 if tensor.numel() else 0], [1])


@dataclasses.dataclass
class _Capture:
    graph: graphs.NPUGraph
    copied_inputs: dict[int, Tensor]
    outputs: list[Any]
    structure: Any
    aliased_inputs: dict[int, int]  # For each storage that results share with an input, its place.


class Replayer:
    """Parameters, and inputs that the graph writes, are used where they are. Others are copied."""

    def __init__(self, run: Callable[..., Any], options: NpugraphExConfig) -> None:
        self._run = run
        self._options = options
        self._pool = options.use_graph_pool.value
        if self._pool is None and options.reuse_graph_pool_in_same_fx:
            self._pool = graphs.graph_pool_handle()
        self._captures: dict[Hashable, _Capture] = {}
        self._written: set[int] = set()
        self.is_eager = False

    def __call__(self, *args: Any) -> Any:
        capture = self.prepare(args)
        return self._run(*args) if capture is None else self.replay(capture, args)

    def prepare(self, args: Sequence[Any]) -> _Capture | None:
        """None if the call must run eagerly. It changes no tensor."""
        if self.is_eager or streams.is_current_stream_capturing():
            return None
        if (sorted_inputs := _C.sort_replay_inputs(tuple(args), self._written)) is None:
            return None
        key, copied = sorted_inputs
        if key in self._captures and not self._options.force_recapture:
            return self._captures[key]
        self.is_eager = len(self._captures.keys() - {key}) >= self._options.capture_limit.value
        if self.is_eager:
            return None
        capture = self._capture(args, {i: args[i] for i in copied})
        if newly := {i for i, x in capture.copied_inputs.items() if capture.graph.writes(x)}:
            self._written |= newly
            return self.prepare(args)
        self._captures[key] = capture
        return capture

    def _capture(self, args: Sequence[Any], copied: dict[int, Tensor]) -> _Capture:
        if self._options.clone_input:
            copied = {
                i: torch.empty_like(_span(x)).as_strided(x.shape, x.stride())
                for i, x in copied.items()
            }
        device = next(
            (x.device for x in args if isinstance(x, Tensor)), streams.current_stream().device
        )
        graph = graphs.NPUGraph()
        with streams.stream(_capture_stream(device)):
            graph.capture_begin(self._pool, self._options.capture_error_mode.value)
            try:
                results = self._run(*(copied.get(i, x) for i, x in enumerate(args)))
            except BaseException:
                graph.reset()
                raise
            graph.capture_end()
        outputs, structure = tree_flatten(results)
        shared = {_storage_of(y) for y in outputs if isinstance(y, Tensor)}
        inputs = {i: copied.get(i, x) for i, x in enumerate(args) if isinstance(x, Tensor)}
        aliased = {_storage_of(x): i for i, x in inputs.items() if _storage_of(x) in shared}
        return _Capture(graph, copied, outputs, structure, aliased)

    def replay(self, capture: _Capture, args: Sequence[Any]) -> Any:
        for index, place in capture.copied_inputs.items():
            if not place.is_set_to(args[index]):
                _span(place).copy_(_span(args[index]))
        capture.graph.replay()
        return tree_unflatten(self._results(capture, args), capture.structure)

    def _results(self, capture: _Capture, args: Sequence[Any]) -> list[Any]:
        """Results that shared a storage, with an input or with each other, still do."""
        bases = {}
        for storage, index in capture.aliased_inputs.items():
            place = capture.copied_inputs.get(index, args[index])
            bases[storage] = args[index], args[index].storage_offset() - place.storage_offset()

        def result(y: Any) -> Any:
            if not isinstance(y, Tensor):
                return y
            if _storage_of(y) not in bases:
                if not self._options.clone_output:
                    return y.detach()
                whole = y.as_strided([y.untyped_storage().nbytes() // y.itemsize], [1], 0)
                bases[_storage_of(y)] = whole.clone(), 0
            base, shift = bases[_storage_of(y)]
            if base.dtype != y.dtype:
                return y.clone()
            return base.detach().as_strided(y.shape, y.stride(), y.storage_offset() + shift)

        return [result(y) for y in capture.outputs]
