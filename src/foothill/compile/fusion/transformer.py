"""Fuses the steps between a transformer's products, as Llama and its followers write them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from foothill.compile.fusion.calls import (
    are_numbers,
    example,
    has_shape,
    is_npu_tensor,
    match,
    name_of,
    sole_user,
)
from foothill.compile.fusion.rewriter import Rewriter

_FLOATS = torch.float32, torch.float16, torch.bfloat16
_ALL = slice(None)


def fuse_transformer_steps(graph: Rewriter) -> None:
    for names, fuse in (
        ("rsqrt", _fuse_rms_norm),
        ("add", _fuse_rotary),
        ("silu", _fuse_swiglu),
        ("scaled_dot_product_attention", _fuse_attention),
    ):
        for call in graph.calls_of(names):
            fuse(graph, call)


def _fuse_rms_norm(graph: Rewriter, rsqrt: Node) -> None:
    """weight * (h * rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(dtype), for h = x.float()."""
    root = match(rsqrt, "rsqrt", "input")
    shifted = root and match(root.input, "add", "input other")
    mean = shifted and match(shifted.input, "mean", "input dim", keepdim=False)
    square = mean and match(mean.input, "pow", "input exponent")
    if not (root and shifted and mean and square and are_numbers(shifted.other, square.exponent)):
        return
    wide, scaled = square.input, sole_user(rsqrt)
    if not (scaled and _other_factor(scaled, rsqrt) and wide in scaled.all_input_nodes):
        return
    is_mean_square = square.exponent == 2 and mean.dim == -1 and mean.keepdim is True
    if not (is_mean_square and _are_alike(wide, scaled, dtype=torch.float32)):
        return
    calls = [mean.input, shifted.input, root.input, rsqrt, scaled]
    if (user := sole_user(scaled)) and _is_cast(user) and user.args[0] is scaled:
        calls.append(user)
    last = sole_user(calls[-1])
    weight = last and _other_factor(last, calls[-1])
    # Best with the widening too, but others may read that.
    starts: list[tuple[Any, list[Node]]] = [(wide.args[0], [wide])] if _is_cast(wide) else []
    for x, casts in [*starts, (wide, [])]:
        if last and weight and _are_alike(x, calls[-1], weight, last) and example(x).dim():
            fits = has_shape(weight, example(x).shape[-1:])
            op = torch.ops.foothill.fused_rms_norm.default
            if fits and graph.replace([*casts, *calls, last], op, x, weight, float(shifted.other)):
                return


def _fuse_rotary(graph: Rewriter, total: Node) -> None:
    """x * cos + cat((-x[..., half:], x[..., :half]), -1) * sin."""
    terms = match(total, "add", "input other")
    straight = terms and match(terms.input, "mul", "input other")
    crossed = terms and match(terms.other, "mul", "input other")
    turned = crossed and match(crossed.input, "cat", "tensors", dim=0)
    if not (terms and straight and crossed and turned and turned.dim == -1):
        return
    x, cos, sin = straight.input, straight.other, crossed.other
    if len(turned.tensors) != 2 or not _are_alike(x, cos, sin, total) or not example(cos).dim():
        return
    negated, first = turned.tensors
    second: Any = negated.args[0] if match(negated, "neg", "input") else None
    size = example(x).shape[-1] if example(x).dim() else None
    if (
        type(size) is int
        and size % 2 == 0
        and _indexed(first, (..., slice(size // 2))) is x
        and _indexed(second, (..., slice(size // 2, None))) is x
        and has_shape(total, example(x).shape)
        and has_shape(sin, (*example(cos).shape[:-1], size))
        and has_shape(cos, example(sin).shape)
    ):
        calls = [terms.input, first, second, negated, crossed.input, terms.other, total]
        graph.replace(calls, torch.ops.foothill.fused_rotary.default, x, cos, sin)


def _fuse_swiglu(graph: Rewriter, silu: Node) -> None:
    a, product = match(silu, "silu", "input", inplace=False), sole_user(silu)
    other = product and _other_factor(product, silu)
    if not (a and product and other and _are_alike(a.input, other, product)):
        return
    if a.inplace is False and has_shape(other, example(silu).shape):
        graph.replace([silu, product], torch.ops.foothill.fused_swiglu.default, a.input, other)


def _fuse_attention(graph: Rewriter, call: Node) -> None:
    """It takes in the copies round it: repeated key heads, and the return to tokens' order."""
    optional = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}
    a = match(call, name_of(call), "query key value", **optional, enable_gqa=False)
    if not (a and _are_alike(a.query, a.key, a.value, call) and example(a.query).dim() == 4):
        return
    is_plain = a.dropout_p == 0 and (a.scale is None or are_numbers(a.scale))
    if not (is_plain and (a.is_causal is False or (a.is_causal is True and not a.attn_mask))):
        return
    batch, heads, _, features = example(a.query).shape
    _, key_heads, keys, _ = example(a.key).shape if example(a.key).dim() == 4 else [None] * 4
    shape = batch, key_heads if a.enable_gqa is True else heads, keys, features
    if keys is None or not (has_shape(a.key, shape) and has_shape(a.value, shape)):
        return
    if not has_shape(call, example(a.query).shape):
        return
    (key, key_copies), (value, value_copies) = _unrepeated(a.key), _unrepeated(a.value)
    if not has_shape(key, example(value).shape):
        key, value, key_copies, value_copies = a.key, a.value, [], []
    after = _back_to_tokens(call)
    if calls := [*key_copies, *value_copies, *after]:
        scale = None if a.scale is None else float(a.scale)
        arguments = a.query, key, value, a.attn_mask, a.is_causal, scale, bool(after)
        graph.replace([*calls, call], torch.ops.foothill.fused_attention.default, *arguments)


def _unrepeated(heads: Node) -> tuple[Node, list[Node]]:
    """x and the calls, if this is x[:, :, None].expand(...).reshape(...) of repeated heads."""
    expanded = heads.args[0] if name_of(heads) == "reshape" else None
    if isinstance(expanded, Node) and name_of(expanded) == "expand":
        spread: Any = expanded.args[0]
        x = _indexed(spread, (_ALL, _ALL, None, _ALL, _ALL))
        if x and example(x).dim() == 4 and example(expanded).dim() == 5:
            batch, count, tokens, features = example(x).shape
            times = example(expanded).shape[2]
            if has_shape(expanded, (batch, count, times, tokens, features)) and has_shape(
                heads, (batch, count * times, tokens, features)
            ):
                return x, [spread, expanded, heads]
    return heads, []


def _back_to_tokens(attention: Node) -> list[Node]:
    """The calls of .transpose(1, 2).contiguous(), after any reshape that changes nothing."""
    calls, user = [], sole_user(attention)
    if user and name_of(user) == "reshape" and has_shape(user, example(attention).shape):
        calls, user = [user], sole_user(user)
    a = match(user, "transpose", "input dim0 dim1")
    dense = user and sole_user(user)
    if user and a and (a.dim0, a.dim1) == (1, 2) and dense and match(dense, "contiguous", "input"):
        return [*calls, user, dense]
    return []


def _other_factor(product: Node, factor: Node) -> Node | None:
    a = match(product, "mul", "input other")
    other = a and (a.other if a.input is factor else a.input)
    return other if isinstance(other, Node) and other is not factor else None


def _indexed(value: Any, index: Sequence[object]) -> Node | None:
    """x, if the value is x[index]."""
    a = match(value, "getitem", "input index")
    return a.input if a and a.index == index else None


def _is_cast(value: Any) -> bool:
    return name_of(value) in ("to", "float", "type_as") and "memory_format" not in value.kwargs


def _are_alike(first: Any, *others: Any, dtype: torch.dtype | None = None) -> bool:
    """Whether all are npu tensors of one dtype that the kernels take."""
    if not all(map(is_npu_tensor, (first, *others))):
        return False
    dtypes = {example(each).dtype for each in (first, *others)}
    return len(dtypes) == 1 and dtypes <= ({dtype} if dtype else set(_FLOATS))
