"""`torchair.ops`' attention, whose lengths are tensors, so that one graph serves them all."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from foothill import _C
from foothill.npu._graph_updates import empty_attention_results

_LENGTHS = ["actual_seq_lengths", "actual_seq_lengths_kv", "actual_shared_prefix_len"]
_LENGTHS += ["actual_seq_qlen", "actual_seq_kvlen"]


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_fake(args[0]):
        return empty_attention_results(name, args, kwargs)
    tensors = {key: kwargs[key] for key in _LENGTHS if isinstance(kwargs.get(key), torch.Tensor)}
    # The card reads them on the device, so this is no synchronisation of the program's.
    lists = _C.muted(lambda: {key: lengths.tolist() for key, lengths in tensors.items()})
    return getattr(torch.ops.npu, name)(*args, **kwargs | lists)


def npu_fused_infer_attention_score(*args: Any, **kwargs: Any) -> Any:
    return _call("npu_fused_infer_attention_score", args, kwargs)


def npu_fused_infer_attention_score_v2(*args: Any, **kwargs: Any) -> Any:
    return _call("npu_fused_infer_attention_score_v2", args, kwargs)


torch.compiler.allow_in_graph([npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2])
