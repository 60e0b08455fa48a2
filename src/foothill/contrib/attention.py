"""BERT's and fairseq's attention, on the older fused operators."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foothill import _C
from foothill.contrib._messages import deprecated, require
from foothill.contrib.dropout import NpuCachedDropout
from foothill.formats.format import Format, get_npu_format

_HEAD_SIZE = 64
_BERT_WIDTHS = {768, 1024}
_has_passed = False  # The real package checks only the first call of a process.


class MatmulApply(torch.autograd.Function):
    """`a @ b.mT`, whose gradients come from `npu_bmmV2`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a @ b.mT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = (each.to(grad.dtype) for each in ctx.saved_tensors)
        return torch.ops.npu.npu_bmmV2(grad, b, []), torch.ops.npu.npu_bmmV2(grad.mT, a, [])


def matmul_transpose(tensor1: Tensor, tensor2: Tensor) -> Tensor:
    return cast(Tensor, MatmulApply.apply(tensor1, tensor2))


def fuse_add_softmax_dropout(
    training: bool,
    dropout: Callable[[Tensor], Tensor],
    attn_mask: Tensor,
    attn_scores: Tensor,
    attn_head_size: float,
    p: float = 0.5,
    dim: int = -1,
) -> Tensor:
    """Dropout of `softmax(attn_mask + attn_scores / sqrt(attn_head_size))`.

    Shapes that the fused operator takes use `training` and `p`. Others call `dropout`.
    """
    batch, heads, length, _ = attn_scores.shape
    scale, is_last = attn_head_size**-0.5, dim in (-1, 3)
    if not is_last:
        _C.apply_rule("contrib_fixed_axes", "fuse_add_softmax_dropout", "")
    if is_last and length in (128, 256, 384, 512) and batch * heads % 32 == 0:
        fused = torch.ops.npu.npu_dropout_with_add_softmax
        return cast(Tensor, fused(attn_scores, attn_mask, scale, p if training else 0.0, -1)[2])
    return dropout(attn_mask.add(attn_scores, alpha=scale).softmax(dim))


def _check_first_call(name: str, x: Tensor, mask: Tensor, *parameters: Tensor) -> None:
    global _has_passed
    if _has_passed:
        return
    formats = [get_npu_format(each) for each in (x, mask, *parameters)]
    has_formats = formats == [Format.FRACTAL_NZ] * 5 + [Format.ND] * (len(formats) - 5)
    if not has_formats:
        _C.apply_rule("contrib_attention_formats", name, ", ".join(each.name for each in formats))
    widths = {*x.shape[1:], *(len(kernel) for kernel in parameters[:3])}
    has_shapes = x.ndim == 2 and len(x) % 32 == 0 and widths <= _BERT_WIDTHS
    has_shapes &= mask.shape[1:] == (1, mask.size(-1), mask.size(-1))
    if not has_shapes:
        _C.apply_rule("contrib_attention_shapes", name, f"{list(x.shape)} and {list(mask.shape)}")
    _has_passed = has_formats and has_shapes


def _attend(
    x: Tensor, mask: Tensor, parameters: tuple[Tensor, ...], scale: float, keep: float
) -> Tensor:
    heads = [
        torch.addmm(bias, x, kernel)
        .view(len(mask), len(x) // len(mask), -1, _HEAD_SIZE)
        .transpose(1, 2)
        for kernel, bias in zip(parameters[:3], parameters[3:], strict=True)
    ]
    return cast(Tensor, torch.ops.npu.npu_fused_attention_score(*heads, mask.detach(), scale, keep))


def npu_fused_attention(
    hidden_states: Tensor,
    attention_mask: Tensor,
    query_kernel: Tensor,
    key_kernel: Tensor,
    value_kernel: Tensor,
    query_bias: Tensor,
    key_bias: Tensor,
    value_bias: Tensor,
    scale: float = 1,
    keep_prob: float = 0,
) -> Tensor:
    """Self-attention of [batch * length, width] rows, with [in, out] kernels and heads of 64."""
    parameters = query_kernel, key_kernel, value_kernel, query_bias, key_bias, value_bias
    _check_first_call("npu_fused_attention", hidden_states, attention_mask, *parameters)
    return _attend(hidden_states, attention_mask, parameters, scale, keep_prob)


def npu_fused_attention_with_layernorm(
    hidden_states: Tensor,
    attention_mask: Tensor,
    query_kernel: Tensor,
    key_kernel: Tensor,
    value_kernel: Tensor,
    query_bias: Tensor,
    key_bias: Tensor,
    value_bias: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: float = 1,
    keep_prob: float = 0,
) -> tuple[Tensor, Tensor]:
    """`npu_fused_attention` of the rows' layer norm, and that norm."""
    name = "npu_fused_attention_with_layernorm"
    deprecated(name, "torch.nn.LayerNorm followed by torch_npu.npu_fusion_attention")
    parameters = query_kernel, key_kernel, value_kernel, query_bias, key_bias, value_bias
    _check_first_call(name, hidden_states, attention_mask, *parameters, gamma, beta)
    norm = F.layer_norm(hidden_states, hidden_states.shape[1:], gamma, beta)
    return _attend(norm, attention_mask, parameters, scale, keep_prob), norm


class _MHAConfig:
    use_fussion_mha = False

    @classmethod
    def set_fussion(cls) -> None:
        cls.use_fussion_mha = True


class MultiheadAttention(nn.Module):
    """fairseq's layer on `npu_multi_head_attention`, for [batch * length, width] rows.

    As on the card, it returns (None, None) until `_MHAConfig.set_fussion()` is called, adds
    `key_padding_mask` to the scores, and ignores fairseq's other options. The report says so.
    """

    __module__ = "torch_npu.contrib.module.multihead_attention"

    # For `transpose_for_scores`. The caller sets them.
    batch_size: int
    squence_length: int
    num_attention_heads: int
    attention_head_size: int

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        kdim: int | None = None,
        vdim: int | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        self_attention: bool = False,
        encoder_decoder_attention: bool = False,
        q_noise: float = 0.0,
        qn_block_size: int = 8,
    ) -> None:
        super().__init__()
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        widths = embed_dim, self.kdim, self.vdim
        self.qkv_same_dim = len(set(widths)) == 1

        def check(holds: bool, rule: str, got: object) -> None:
            require(holds, "MultiheadAttention", rule, got)

        check(
            embed_dim % num_heads == 0,
            "embed_dim must be divisible by num_heads",
            (embed_dim, num_heads),
        )
        check(self.qkv_same_dim or not self_attention, "self-attention needs equal widths", widths)
        if q_noise > 0:
            in_blocks = math.gcd(*widths) % qn_block_size == 0
            check(in_blocks, f"the widths must be multiples of {qn_block_size}", widths)
        if add_bias_kv or add_zero_attn or q_noise > 0:
            _C.apply_rule("contrib_attention_options", "MultiheadAttention", "")

        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.scaling = self.head_dim**-0.5
        self.dropout_prob = dropout
        self.dropout_module = NpuCachedDropout(dropout, type(self).__name__)
        self.add_zero_attn = add_zero_attn
        self.self_attention = self_attention
        self.encoder_decoder_attention = encoder_decoder_attention
        self.onnx_trace = self.tpu = False
        self.k_proj, self.v_proj, self.q_proj, self.out_proj = (
            nn.Linear(width, embed_dim, bias)
            for width in (self.kdim, self.vdim, embed_dim, embed_dim)
        )
        self.bias_k, self.bias_v = (
            nn.Parameter(torch.empty(1, 1, embed_dim)) if add_bias_kv else None for _ in range(2)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in self.k_proj, self.v_proj, self.q_proj:
            nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5 if self.qkv_same_dim else 1)
        nn.init.xavier_uniform_(self.out_proj.weight)
        if self.out_proj.bias is not None:
            nn.init.zeros_(self.out_proj.bias)
        for extra in self.bias_k, self.bias_v:
            if extra is not None:
                nn.init.xavier_normal_(extra)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bsz: int,
        tgt_len: int,
        s_len: int,
        key_padding_mask: Tensor | None = None,
        incremental_state: dict[str, Any] | None = None,
        need_weights: bool = True,
        static_kv: bool = False,
        attn_mask: Tensor | None = None,
        before_softmax: bool = False,
        need_head_weights: bool = False,
    ) -> tuple[Tensor | None, None]:
        if not _MHAConfig.use_fussion_mha:
            _C.apply_rule("contrib_attention_is_off", "MultiheadAttention", "")
            return None, None
        if (
            attn_mask is not None
            or incremental_state is not None
            or before_softmax
            or need_head_weights
        ):
            _C.apply_rule("contrib_attention_options", "MultiheadAttention", "")
        return self.multi_attn(query, key, value, key_padding_mask, bsz, tgt_len), None

    def multi_attn(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        bsz: int,
        tgt_len: int,
    ) -> Tensor:
        src_len = len(key) // bsz
        scores = bsz, self.num_heads, tgt_len, src_len
        if key_padding_mask is not None and key_padding_mask.numel() == math.prod(scores):
            key_padding_mask = key_padding_mask.reshape(scores)
        kept = self.dropout_module([scores, query.dtype, query.device])
        layers = self.q_proj, self.k_proj, self.v_proj, self.out_proj
        # The manual's example keeps float32 parameters, and gives float16 rows.
        *weights, out_weight = (layer.weight.to(query.dtype) for layer in layers)
        results = torch.ops.npu.npu_multi_head_attention(
            *(query, key, value, *weights, key_padding_mask, out_weight),
            *(None if layer.bias is None else layer.bias.to(query.dtype) for layer in layers),
            *(kept, self.num_heads, self.head_dim, src_len, tgt_len, self.dropout_prob, True),
        )
        return cast(Tensor, results[0])

    def transpose_for_scores(self, x: Tensor) -> Tensor:
        heads = self.num_attention_heads, self.attention_head_size
        return x.reshape(self.batch_size, self.squence_length, *heads).transpose(1, 2).contiguous()

    def apply_sparse_mask(
        self, attn_weights: Tensor, tgt_len: int, src_len: int, bsz: int
    ) -> Tensor:
        """A hook for subclasses."""
        return attn_weights

    def prepare_for_onnx_export_(self) -> None:
        self.onnx_trace = True

    def prepare_for_tpu_(self, **kwargs: Any) -> None:
        self.tpu = True

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Splits a checkpoint's joint `in_proj_weight` and `in_proj_bias` in three."""
        prefix = f"{name}." if name else ""
        for part in "weight", "bias":
            for key in [key for key in state_dict if key.endswith(f"{prefix}in_proj_{part}")]:
                for letter, third in zip("qkv", state_dict.pop(key).chunk(3), strict=True):
                    state_dict[f"{prefix}{letter}_proj.{part}"] = third
