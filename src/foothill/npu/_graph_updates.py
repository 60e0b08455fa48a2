"""`auto_dispatch_capture`: attention takes its lengths from the host, which a capture would freeze.

So each such call becomes a task group behind an external event, and `update` replaces and frees it.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, int64, ops
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import streams

Kwargs = dict[str, Any]


@dataclasses.dataclass
class Record:
    """Handlers know these names."""

    event: streams.ExternalEvent
    handle: _C.TaskGroup
    op_cache_entry: Any
    args: list[Any]
    kwargs: Kwargs


class NpuGraphOpHandler:
    """How one operator is captured and updated."""

    # For each overload: ("arg", position, key) or ("kwarg", name, key), for the keys of an update.
    UPDATE_SPECS: ClassVar[dict[str, list[tuple[str, Any, str]]]] = {}

    @classmethod
    def should_handle(cls, func: Any, args: Sequence[Any], kwargs: Kwargs) -> bool:
        return True

    @classmethod
    def prepare_capture(
        cls, func: Any, args: Sequence[Any], kwargs: Kwargs
    ) -> tuple[Any, Sequence[Any], Kwargs]:
        return func, args, kwargs

    @classmethod
    def postprocess_result(cls, result: Any, kwargs: Kwargs) -> Any:
        return result

    @classmethod
    def get_update_specs(cls, op_name: str) -> list[tuple[str, Any, str]]:
        return cls.UPDATE_SPECS.get(op_name, [])

    @classmethod
    def update_args(cls, dispatch_record: Record, update_input: Mapping[str, Any]) -> None:
        for kind, place, key in cls.get_update_specs(dispatch_record.op_cache_entry.__name__):
            if key in update_input and kind == "kwarg":
                dispatch_record.kwargs[place] = update_input[key]
            elif key in update_input and place < len(dispatch_record.args):
                dispatch_record.args[place] = update_input[key]

    @classmethod
    def record_wrap_kwarg(cls, key: str, value: Any, tensor_param_names: Sequence[str]) -> Any:
        return _as_kept(value)


Handler = type[NpuGraphOpHandler]
_HANDLERS: dict[str, Handler] = {}


def register_npu_graph_handler(op_names: str | Sequence[str]) -> Callable[[Handler], Handler]:
    """A decorator for the handler of overloads such as "my_attention.out"."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update(
            dict.fromkeys([op_names] if isinstance(op_names, str) else op_names, handler)
        )
        return handler

    return register


@register_npu_graph_handler(
    [
        f"npu_fused_infer_attention_score{version}.{form}"
        for version in ("", "_v2")
        for form in ("default", "out")
    ]
)
class _FusedAttention(NpuGraphOpHandler):
    """An update must write where the captured call did, so that takes the out form."""

    @classmethod
    def prepare_capture(
        cls, func: Any, args: Sequence[Any], kwargs: Kwargs
    ) -> tuple[Any, Sequence[Any], Kwargs]:
        packet = func.overloadpacket
        if func is packet.out:
            return func, args, kwargs
        output, logs = empty_attention_results(packet.__name__, args, kwargs)
        return packet.out, args, kwargs | {"attention_out": output, "softmax_lse": logs}


@register_npu_graph_handler(["_npu_paged_attention.default", "npu_multi_head_latent_attention.out"])
class _PagedAttention(NpuGraphOpHandler):
    """ATB's attentions take their lengths by position."""

    UPDATE_SPECS: ClassVar = {
        "_npu_paged_attention.default": [("arg", 7, "context_lens")],
        "npu_multi_head_latent_attention.out": [("arg", 5, "context_lens")],
    }


def empty_attention_results(name: str, args: Sequence[Any], kwargs: Kwargs) -> Any:
    """For a call of that version of `npu_fused_infer_attention_score`."""
    infer = getattr(ops.npu, f"_{name}_infer_output").default
    names = {argument.name for argument in infer._schema.arguments}
    query, _, value = args[:3]
    return infer(query, value, **{k: v for k, v in kwargs.items() if k in names})


@register_npu_graph_handler(
    [f"npu_fusion_attention{way}_v3.{form}" for way in ("", "_grad") for form in ("default", "out")]
)
class _TrainingAttention(NpuGraphOpHandler):
    """Only packed sequences have lengths. The gradient takes its own by keyword."""

    UPDATE_SPECS: ClassVar[dict[str, list[tuple[str, Any, str]]]] = {
        "npu_fusion_attention_v3.out": [
            ("arg", 14, "actual_seq_qlen"),
            ("arg", 15, "actual_seq_kvlen"),
        ]
    }

    @classmethod
    def should_handle(cls, func: Any, args: Sequence[Any], kwargs: Kwargs) -> bool:
        return bool(_by_name(func, args, kwargs)["input_layout"] != "BNSD")

    @classmethod
    def prepare_capture(
        cls, func: Any, args: Sequence[Any], kwargs: Kwargs
    ) -> tuple[Any, Sequence[Any], Kwargs]:
        packet, given = func.overloadpacket, _by_name(func, args, kwargs)
        if func is packet.out:
            return func, args, kwargs
        infer = getattr(ops.npu, f"_{packet.__name__}_infer_output").default
        results = [*infer(*(given.get(argument.name) for argument in infer._schema.arguments))]
        if packet is ops.npu.npu_fusion_attention_v3:
            query = given["query"]
            results += [query.new_empty(0), *(query.new_empty(1, dtype=int64) for _ in range(2))]
        names = [argument.name for argument in packet.out._schema.arguments if argument.is_out]
        return packet.out, args, kwargs | dict(zip(names, results, strict=True))


def _by_name(func: Any, args: Sequence[Any], kwargs: Kwargs) -> Kwargs:
    names = (argument.name for argument in func._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def _as_kept(value: Any) -> Any:
    def keep(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return leaf.clone() if leaf.is_cpu else _C.weak_alias(leaf)

    return tree_map(keep, value)


@functools.cache
def _update_stream(device: int) -> streams.Stream:
    return streams.Stream(device)


class UpdatableCalls(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph_dispatch_records: list[Record] = []
        self._device = 0

    @classmethod
    def is_infra_mode(cls) -> bool:
        """Or Dynamo would refuse to run compiled code under it."""
        return True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        handler = _HANDLERS.get(func.__name__)
        if handler is None or not handler.should_handle(func, args, kwargs):
            return func(*args, **kwargs)
        stream, event = streams.current_stream(), streams.ExternalEvent()
        self._device = stream.device_index
        func, args, kwargs = handler.prepare_capture(func, args, kwargs)
        event.wait(stream)
        _C.begin_task_group(stream)
        try:
            result = func(*args, **kwargs)
        finally:
            handle = _C.end_task_group(stream)
        kept = {key: handler.record_wrap_kwarg(key, it, [*kwargs]) for key, it in kwargs.items()}
        self.graph_dispatch_records.append(Record(event, handle, func, _as_kept([*args]), kept))
        return handler.postprocess_result(result, kwargs)

    def update(self, inputs: Sequence[Mapping[str, Any]]) -> None:
        records = self.graph_dispatch_records
        if len(inputs) not in (1, len(records)):
            raise RuntimeError(
                f"NPUGraph.update: cpu_update_input needs one entry, or one for each of the "
                f"{len(records)} calls to update, but has {len(inputs)}" + pta_error(ErrCode.PARAM)
            )
        stream = _update_stream(self._device)
        with streams.stream(stream):
            for index, record in enumerate(records):
                changes = inputs[index % len(inputs)]
                # As on the card, only what the captured call passed can change.
                record.kwargs |= {key: it for key, it in changes.items() if key in record.kwargs}
                _HANDLERS[record.op_cache_entry.__name__].update_args(record, changes)
                _C.begin_task_update(stream, record.handle)
                try:
                    record.op_cache_entry(*record.args, **record.kwargs)
                except BaseException:
                    _C.abandon_task_update(stream)
                    raise
                _C.end_task_update(stream)
                record.event.record(stream)
