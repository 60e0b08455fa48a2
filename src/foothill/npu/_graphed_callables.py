"""`make_graphed_callables`: a forward and a backward graph, joined by an autograd function."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor, empty_like, is_autocast_cache_enabled, is_autocast_enabled
from torch.autograd import Function, grad
from torch.autograd.function import once_differentiable
from torch.nn import Module
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from foothill.errors import ErrCode, pta_error
from foothill.npu import devices, streams
from foothill.npu.graphs import NPUGraph, Pool, graph, graph_pool_handle


def make(
    pairs: Iterable[tuple[Any, Any]], warm_ups: int, allow_unused: bool, pool: Pool | None
) -> tuple[Any, ...]:
    if is_autocast_enabled("npu") and is_autocast_cache_enabled():
        raise _misuse("autocast's cache cannot be captured: pass cache_enabled=False")
    each = [_Graphed(function, args, allow_unused) for function, args in pairs]
    devices.synchronize()
    with streams.stream(streams.Stream()):
        for graphed in each:
            for _ in range(warm_ups):
                graphed.warm_up()
    devices.synchronize()
    # They share a pool, so they are captured in the order in which they will run.
    pool = graph_pool_handle() if pool is None else pool
    for graphed in each:
        graphed.capture_forward(pool)
    for graphed in reversed(each):
        graphed.capture_backward(pool)
    return tuple(graphed.installed() for graphed in each)


def _misuse(reason: str) -> RuntimeError:
    return RuntimeError(f"make_graphed_callables: {reason}" + pta_error(ErrCode.PARAM))


class _Graphed:
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], allow_unused: bool
    ) -> None:
        self.function, self.args, self.allow_unused = function, args, allow_unused
        self.given = tree_leaves(args)
        if not all(isinstance(leaf, Tensor) for leaf in self.given):
            raise _misuse("sample_args must hold only tensors")
        self.parameters: list[Tensor] = []
        if isinstance(function, Module):
            if function._forward_hooks or function._forward_pre_hooks or function._backward_hooks:
                raise _misuse("a module must have no hooks yet: add them afterwards")
            if any(buffer.requires_grad for buffer in function.buffers()):
                raise _misuse("only parameters may require gradients, and not buffers")
            self.parameters = list(function.parameters())
        self.inputs = [*self.given, *self.parameters]
        self.forward_graph, self.backward_graph = NPUGraph(), NPUGraph()

    def warm_up(self) -> None:
        outputs = tree_leaves(self.function(*self.args))
        self._differentiate(outputs, [empty_like(y).zero_() for y in outputs if y.requires_grad])

    def capture_forward(self, pool: Pool) -> None:
        with graph(self.forward_graph, pool):
            self.outputs, self.structure = tree_flatten(self.function(*self.args))

    def capture_backward(self, pool: Pool) -> None:
        self.cotangents = [empty_like(y) if y.requires_grad else None for y in self.outputs]
        with graph(self.backward_graph, pool):
            found = self._differentiate(self.outputs, [g for g in self.cotangents if g is not None])
        gradients = iter(found)
        self.gradients = [next(gradients, None) if x.requires_grad else None for x in self.inputs]
        self.outputs = [y.detach() for y in self.outputs]

    def _differentiate(self, outputs: list[Tensor], cotangents: list[Tensor]) -> Sequence[Any]:
        if not cotangents:
            return ()
        ends, leaves = ([x for x in each if x.requires_grad] for each in (outputs, self.inputs))
        return grad(ends, leaves, cotangents, allow_unused=self.allow_unused)

    def __call__(self, *args: Any) -> Any:
        given = tree_leaves(args)
        if len(given) != len(self.given):
            raise _misuse(f"it was captured with {len(self.given)} tensors, but got {len(given)}")
        return tree_unflatten(_Replay.apply(self, *given, *self.parameters), self.structure)

    def installed(self) -> Any:
        module = self.function
        if not isinstance(module, Module):
            return self
        eager, training = module.forward, module.training

        def forward(*args: Any) -> Any:
            return self(*args) if module.training == training else eager(*args)

        module.forward = forward
        return module


def _fill(places: Sequence[Tensor | None], values: Sequence[Tensor]) -> None:
    for place, value in zip(places, values, strict=False):
        if place is not None and not place.is_set_to(value):
            place.copy_(value)


class _Replay(Function):
    @staticmethod
    def forward(context: Any, graphed: _Graphed, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.graphed = graphed
        _fill(graphed.given, inputs)
        graphed.forward_graph.replay()
        return tuple(y.detach() for y in graphed.outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        graphed = context.graphed
        _fill(graphed.cotangents, cotangents)
        graphed.backward_graph.replay()
        return None, *(g if g is None else g.detach() for g in graphed.gradients)
