"""Runs a graph forward and backward on fake tensors, to learn what the chip's rules say of it."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensorMode, fake_tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from foothill import _C

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Passes:
    forward: _C.Rehearsal
    backward: _C.Rehearsal


def rehearse(graph: Callable[..., Any], args: Sequence[Any]) -> Passes | None:
    """None if either pass raises, as it does for a refusal in strict mode.

    It has a thread to itself, out of sight of the caller's modes, hooks and profiler.
    """
    outcome: list[Passes] = []
    device, grad, inference = (
        _C.current_device(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
    )
    autocasts = {
        kind: torch.get_autocast_dtype(kind)
        for kind in ("npu", "cpu")
        if torch.is_autocast_enabled(kind)
    }

    def run() -> None:
        try:
            for kind, dtype in autocasts.items():
                torch.set_autocast_enabled(kind, True)
                torch.set_autocast_dtype(kind, dtype)
            torch.accelerator.set_device_index(device)
            with torch.inference_mode(inference), torch.set_grad_enabled(grad):
                outcome.append(_run_passes(graph, args))
        except Exception:
            _log.debug("A graph's rehearsal raised, so it will run uncompiled", exc_info=True)
        finally:
            torch.clear_autocast_cache()

    thread = threading.Thread(target=run, name="foothill-rehearsal")

    # FakeTensorMode logs each error of a Meta kernel, which the real run is about to raise.
    def from_other_threads(record: logging.LogRecord) -> bool:
        return record.thread != thread.ident

    fake_tensor.log.addFilter(from_other_threads)
    try:
        thread.start()
        thread.join()
    finally:
        fake_tensor.log.removeFilter(from_other_threads)
    return outcome[0] if outcome else None


def _run_passes(graph: Callable[..., Any], args: Sequence[Any]) -> Passes:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    passes = Passes(_C.Rehearsal(), _C.Rehearsal())
    # The environment is for sizes that depend on values.
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    fakes = _C.muted(lambda: tree_map_only(torch.Tensor, mode.from_tensor, args))
    with mode:
        inputs = [torch.autograd.graph.get_gradient_edge(x) for x in _needing_gradients(fakes)]
        outputs = _needing_gradients(passes.forward.record(lambda: graph(*fakes)))
        if inputs and outputs and torch.is_grad_enabled():
            for kind in ("npu", "cpu"):
                torch.set_autocast_enabled(kind, False)
            seeds = _C.muted(lambda: [torch.empty_like(output) for output in outputs])
            passes.backward.record(
                functools.partial(torch.autograd.grad, outputs, inputs, seeds, allow_unused=True)
            )
    return passes


def _needing_gradients(values: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.requires_grad]
