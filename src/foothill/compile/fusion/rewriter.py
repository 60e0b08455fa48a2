"""A copy of Dynamo's graph, which passes change only in ways that keep the program's meaning."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from foothill import _C
from foothill.compile import graphs
from foothill.compile.fusion.calls import example, is_npu_tensor, name_of, written_by
from foothill.compile.fusion.replaced import ReplacedCall, symbols_in

# Stands for the storage of any input, since Dynamo does not guard on which of them share one.
_ANY_INPUT = 0


class Rewriter:
    def __init__(self, gm: GraphModule) -> None:
        self._root = gm
        self.graph = copy.deepcopy(gm.graph)
        self.replaced: list[ReplacedCall] = []
        inputs = [*map(example, self.graph.find_nodes(op="placeholder"))]
        self.symbols = {
            x.node.expr: place for place, x in enumerate(inputs) if isinstance(x, torch.SymInt)
        }
        attributes = map(example, self.graph.find_nodes(op="get_attr"))
        self._inputs = {_storage_of(x) for x in (*inputs, *attributes)}

    @staticmethod
    def can_trust(gm: GraphModule) -> bool:
        """Whether the nodes' examples are what they were when each call was made."""
        packets = (getattr(torch.ops.aten, name_of(node) or "?", None) for node in gm.graph.nodes)
        return torch.autograd.forward_ad._current_level < 0 and not any(
            torch.Tag.inplace_view in getattr(packet, overload).tags
            for packet in set(packets)
            if isinstance(packet, torch._ops.OpOverloadPacket)
            for overload in packet.overloads()
        )

    def calls_of(self, names: str) -> Iterator[Node]:
        """In the graph's order, without those that are replaced meanwhile."""
        wanted = names.split()
        found = [node for node in self.graph.nodes if name_of(node) in wanted]
        return (node for node in found if not node._erased)

    def replace(
        self,
        calls: Iterable[Node],
        op: OpOverload,
        *args: Any,
        results: Sequence[Node] | None = None,
    ) -> Node | None:
        """Puts `op(*args)` in place of the calls, or gives None if that is unsafe.

        `op` gives new tensors with the values and strides of `results`, by default of the last
        call. The calls may include earlier replacements.
        """
        ordered = sorted(set(calls))
        outputs = ordered[-1:] if results is None else results
        operands: list[Node] = []
        map_arg(args, operands.append)
        after = max([ordered[0], *operands])
        if not self._can_replace(ordered, outputs, after):
            return None
        with self.graph.inserting_after(after):
            fused = self.graph.call_function(op, args)
        fused.stack_trace = ordered[0].stack_trace
        for index, output in enumerate(outputs):
            result = fused
            if len(op._schema.returns) > 1:
                with self.graph.inserting_after(fused):
                    result = self.graph.call_function(operator.getitem, (fused, index))
            result.meta["example_value"] = example(output)
            output.replace_all_uses_with(result, lambda user: user not in ordered)
        self._erase(ordered)
        return fused

    def bypass(self, call: Node, value: Node) -> None:
        """Removes a call that gives `value` itself and changes nothing."""
        if self._is_rehearsable(call):
            self.replaced.append(ReplacedCall.of(call))
            call.replace_all_uses_with(value)
            self.graph.erase_node(call)

    def finish(self) -> Callable[..., Any]:
        for node in filter(_is_fused, self.graph.nodes):
            node.target = _C.plain_call(node.target.name(), node.target)
        forward: Callable[..., Any] = graphs.with_source_lines(self._root, self.graph).forward
        return forward

    def _erase(self, calls: list[Node]) -> None:
        self.replaced += [ReplacedCall.of(call) for call in calls if not _is_fused(call)]
        for call in reversed(calls):
            self.graph.erase_node(call)

    def _can_replace(self, calls: list[Node], outputs: Sequence[Node], after: Node) -> bool:
        inside = set(calls)
        inputs = {node for call in calls for node in call.all_input_nodes} - inside
        for call in calls:
            users = call.users.keys() - inside
            if users and (call not in outputs or min(users) <= after):
                return False
        if not all(map(self._is_rehearsable, calls)):
            return False
        read = self._storages(inputs)
        if read & self._storages(outputs):
            return False
        node = calls[0]
        while node <= calls[-1]:
            written = written_by(node)
            if written is None or read & self._storages(written):
                return False
            node = node.next
        return True

    def _is_rehearsable(self, call: Node) -> bool:
        if not is_npu_tensor(call) or example(call).requires_grad:
            return False
        return all(
            (is_npu_tensor(node) and example(node).device == example(call).device)
            or isinstance(example(node), torch.SymInt)
            for node in call.all_input_nodes
        ) and all(symbols_in(example(it)) <= self.symbols.keys() for it in call.all_input_nodes)

    def _storages(self, nodes: Iterable[Node]) -> set[int]:
        storages = {_storage_of(example(node)) for node in nodes}
        return {_ANY_INPUT if it in self._inputs else it for it in storages if it is not None}


def _is_fused(node: Node) -> bool:
    return name_of(node).startswith("foothill::")


def _storage_of(value: Any) -> int | None:
    return int(value.untyped_storage()._cdata) if is_npu_tensor(value) else None
