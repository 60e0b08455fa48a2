"""Graph capture. The graphs themselves are in csrc/runtime/streams."""

import contextlib
import gc
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _graph_updates, devices, memory, streams
from foothill.npu._graph_updates import NpuGraphOpHandler, register_npu_graph_handler
from foothill.npu.streams import checked_stream, is_current_stream_capturing

__all__ = [
    "NPUGraph",
    "NpuGraphOpHandler",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "is_current_stream_capturing",
    "make_graphed_callables",
    "register_npu_graph_handler",
    "super_kernel_scope_begin",
    "super_kernel_scope_end",
]

Pool = tuple[int, int]


class NPUGraph(_C.Graph):
    def __init__(self) -> None:
        super().__init__()
        self.auto_dispatch_capture = False
        self.graph_dispatch_mode = _graph_updates.UpdatableCalls()

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        super().capture_begin(pool, capture_error_mode)

    def reset(self) -> None:
        super().reset()
        self.graph_dispatch_mode.graph_dispatch_records.clear()

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Gives the attention calls new arguments: one mapping for each, or one for all."""
        if not self.auto_dispatch_capture:
            raise RuntimeError(
                "NPUGraph.update: the graph must have been captured with auto_dispatch_capture=True"
                + pta_error(ErrCode.PARAM)
            )
        self.graph_dispatch_mode.update(cpu_update_input)

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Every replay draws from its generators as they are then, registered or not."""

    def enable_debug_mode(self) -> None:
        """Any graph can be dumped."""

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        super().debug_dump(os.fsencode(debug_path))

    def super_kernel_optimize(
        self,
        optimize_options: dict[str, Any] | None = None,
        debug_options: dict[str, Any] | None = None,
    ) -> None:
        """It only tunes a card's speed."""
        for options in (optimize_options, debug_options):
            if not isinstance(options, dict | None):
                raise RuntimeError(
                    f"super_kernel_optimize: options must be a dict or None, but got {options!r}"
                    + pta_error(ErrCode.PARAM)
                )


class graph:
    """A context that captures its work into `npu_graph`, on a side stream."""

    default_capture_stream: ClassVar[torch.Stream | None] = None

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | None = None,
        stream: torch.Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        usual = graph.default_capture_stream
        if usual is None or usual.device_index != devices.current_device():
            graph.default_capture_stream = streams.Stream()
        self.npu_graph = npu_graph
        self.pool = pool
        self.capture_stream = graph.default_capture_stream if stream is None else stream
        self.stream_ctx = streams.stream(self.capture_stream)
        self.capture_error_mode = capture_error_mode
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        devices.synchronize()
        if os.environ.get("TORCH_NPUGRAPH_GC") == "1":
            gc.collect()
        memory.empty_cache()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.stream_ctx)
            if self.npu_graph.auto_dispatch_capture:
                stack.enter_context(self.npu_graph.graph_dispatch_mode)
            self.npu_graph.capture_begin(self.pool, self.capture_error_mode)
            self._entered = stack.pop_all()

    def __exit__(self, *exception: object) -> None:
        with self._entered:
            self.npu_graph.capture_end()


def graph_pool_handle() -> Pool:
    return _C.new_pool_handle()


def graph_task_group_begin(stream: torch.Stream) -> None:
    _C.begin_task_group(checked_stream("graph_task_group_begin", stream))


def graph_task_group_end(stream: torch.Stream) -> _C.TaskGroup:
    return _C.end_task_group(checked_stream("graph_task_group_end", stream))


def graph_task_update_begin(stream: torch.Stream, handle: _C.TaskGroup) -> None:
    _C.begin_task_update(checked_stream("graph_task_update_begin", stream), handle)


def graph_task_update_end(stream: torch.Stream) -> None:
    _C.end_task_update(checked_stream("graph_task_update_end", stream))


def super_kernel_scope_begin(scope_name: str | None = None) -> None:
    """It only tunes a card's speed."""
    if scope_name is not None and not scope_name.strip():
        raise RuntimeError(
            f"a super kernel's scope_name must not be blank, but got {scope_name!r}"
            + pta_error(ErrCode.PARAM)
        )


super_kernel_scope_end = super_kernel_scope_begin


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
) -> Any:
    """Functions or modules whose forward and backward are replays, or a tuple of them."""
    from foothill.npu import _graphed_callables

    many = isinstance(callables, tuple)
    pairs = zip(callables, sample_args, strict=True) if many else [(callables, sample_args)]
    graphed = _graphed_callables.make(pairs, num_warmup_iters, allow_unused_input, pool)
    return graphed if many else graphed[0]
