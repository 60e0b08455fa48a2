"""`FlopsCounter`: the work of the npu's matrix products, convolutions and fused attention."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Arguments = dict[str, Any]
Formula = Callable[[Arguments, Any], int]


def _product(left: str) -> Formula:
    return lambda a, result: int(2 * result.numel() * a[left].size(-1))


def _convolution(a: Arguments, result: torch.Tensor) -> int:
    positions = a["input"] if a["transposed"] else result
    return int(2 * positions.numel() * a["weight"].shape[1:].numel())


def _convolution_backward(a: Arguments, results: object) -> int:
    return int(sum(a["output_mask"][:2])) * _convolution(a, a["grad_output"])


def _lengths(ends: Any) -> list[int]:
    return [int(end - start) for start, end in itertools.pairwise([0, *ends])]


def _attention(a: Arguments, results: object, passes: int) -> int:
    """As on the card, a multiplication and its addition count once here, and masks save nothing."""
    query, key, value = a["query"], a["key"], a["value"]
    layout = a.get("input_layout", "BNSD").upper()
    # For each query and key there is a row of the query, and one of the result.
    per_key = query.numel() + query.numel() * value.size(-1) // max(key.size(-1), 1)
    if layout != "TND":
        return int(passes * per_key * key.size(layout.index("S")))
    lengths = zip(_lengths(a["actual_seq_qlen"]), _lengths(a["actual_seq_kvlen"]), strict=True)
    return int(passes * per_key // max(len(query), 1) * sum(q * k for q, k in lengths))


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(["mm", "bmm", "matmul"], _product("self")),
    "addmm": _product("mat1"),
    "baddbmm": _product("batch1"),
    "linear": _product("input"),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "npu_mm_all_reduce_base": _product("x1"),
    "npu_all_gather_base_mm": lambda a, results: _product("self")(a, results[0]),
    "npu_mm_reduce_scatter_base": lambda a, result: int(2 * a["self"].numel() * result.size(-1)),
    **dict.fromkeys(
        [
            "scaled_dot_product_attention",
            "_scaled_dot_product_flash_attention_for_cpu",
            *(f"npu_fusion_attention{version}" for version in ("", "_v2", "_v3")),
        ],
        functools.partial(_attention, passes=1),
    ),
    **dict.fromkeys(
        [
            "_scaled_dot_product_flash_attention_for_cpu_backward",
            *(f"npu_fusion_attention_grad{version}" for version in ("", "_v2", "_v3")),
        ],
        functools.partial(_attention, passes=2),
    ),
}


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.enabled = self.paused = False
        self.recorded = self.traversed = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        # Inference mode leaves these whole, and only their steps have formulas.
        if name.startswith(("conv", "einsum")) and name not in _FORMULAS:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if name in _FORMULAS and args[0].device.type == "npu":
            names = (argument.name for argument in func._schema.arguments)
            flops = _FORMULAS[name](dict(zip(names, args, strict=False)) | kwargs, result)
            self.traversed += flops
            self.recorded += 0 if self.paused else flops
        return result


_counting = _Counting()


class FlopsCounter:
    """All counters share one count, of the thread that started it."""

    def start(self) -> None:
        if not _counting.enabled:
            _counting.__enter__()
        _counting.enabled = True

    def stop(self) -> None:
        """Also forgets the counts."""
        if _counting.enabled:
            _counting.__exit__(None, None, None)
        _counting.enabled = _counting.paused = False
        _counting.recorded = _counting.traversed = 0

    def pause(self) -> None:
        """For recomputation, which is the card's work but not the model's."""
        _counting.paused = True

    def resume(self) -> None:
        _counting.paused = False

    def get_flops(self) -> list[int]:
        """Without what ran during pauses, and with it."""
        return [_counting.recorded, _counting.traversed]
