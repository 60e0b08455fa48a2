"""Each case is an operator, its arguments and part of the error. A tuple stands for a tensor."""

import re

import pytest
import torch
import torch_npu
from support import findings, use_chip

f16, bf16 = torch.float16, torch.bfloat16
X, GAMMA = (4, 16), (16,)
Q, COS = (2, 3, 5, 64), (1, 1, 5, 64)
ROTATED = [(2, 5, 3, 64), (2, 5, 1, 64), (2, 5, 1, 64), (2, 5, 1, 64)]
SCORES, MASK = (1, 2, 32, 64), (32, 64, torch.bool)
LABELS = (4, torch.long)


def build(argument):
    if isinstance(argument, torch.Tensor):
        return argument.detach().npu().requires_grad_(argument.requires_grad)
    if not isinstance(argument, tuple):
        return argument
    has_dtype = argument and isinstance(argument[-1], torch.dtype)
    shape, dtype = (argument[:-1], argument[-1]) if has_dtype else (argument, torch.float32)
    return torch.ones(shape, dtype=dtype).npu()


def call(name, arguments):
    return getattr(torch_npu, name)(*map(build, arguments))


def learned(*shape):
    return torch.ones(shape, requires_grad=True)


BAD_INPUT = [
    ("npu_rms_norm", [learned(*X), None], "gamma must be a tensor, but got None"),
    ("npu_rms_norm", [None, GAMMA], "self must be a tensor, but got None"),
    ("npu_rms_norm", [X, (4,)], "last one or more sizes of the input, [4, 16], but got [4]"),
    ("npu_rms_norm", [X, ()], "last one or more sizes"),
    ("npu_rms_norm", [X, (1, *X)], "last one or more sizes"),
    ("npu_rms_norm", [(*X, torch.int32), GAMMA], "float16 or bfloat16, but got int32"),
    ("npu_rms_norm_backward", [(3, 16), X, GAMMA, (4, 1)], "dy must have shape [4, 16]"),
    ("npu_rms_norm_backward", [X, X, GAMMA, (3, 1)], "rstd must have one value for each"),
    ("npu_rms_norm_backward", [X, X, GAMMA, (4, 1, f16)], "rstd must be float32"),
    ("npu_add_rms_norm", [X, (1, 16), GAMMA], "x2 must have shape [4, 16]"),
    ("npu_add_rms_norm", [X, (*X, f16), GAMMA], "x2 must be float32"),
    ("npu_add_layer_norm", [X, X, GAMMA, (4,)], "beta must have shape [16]"),
    ("npu_add_layer_norm", [X, None, GAMMA, GAMMA], "x2 must be a tensor"),
    ("npu_add_layer_norm_backward", [X, X, X, (4, 1), (5, 1), GAMMA, None], "mean must have"),
    ("npu_add_layer_norm_backward", [X, X, X, (4, 1), (4, 1), GAMMA, GAMMA], "dsum_opt must"),
    ("npu_layer_norm_eval", [X, [4]], "normalized_shape must be the last"),
    ("npu_layer_norm_eval", [X, [16], None, (4,)], "bias must have shape [16]"),
    ("npu_rotary_mul", [Q, COS, COS, "quarter"], "should be half or interleave, but got quarter"),
    ("npu_rotary_mul", [(1, 1, 2, 3)] * 3, "must be a multiple of 2"),
    ("npu_rotary_mul", [Q, (1, 1, 5, 32), COS], "r1 must end in the input's head size"),
    ("npu_rotary_mul", [Q, COS, (1, 1, 4, 64)], "r2 must broadcast to [2, 3, 5, 64]"),
    ("npu_rotary_mul", [Q, COS, None], "r2 must be a tensor"),
    ("npu_rotary_mul", [Q, COS, COS, "half", (64, 32)], "rotate must have shape [64, 64]"),
    ("npu_rotary_mul_backward", [COS, Q, COS, COS], "grad must have shape"),
    ("npu_apply_rotary_pos_emb", [*ROTATED, "BSND", "x"], "half/quarter/interleave, but got x"),
    ("npu_apply_rotary_pos_emb", [*ROTATED, "TND"], "query must have 3 dimensions"),
    ("npu_apply_rotary_pos_emb", [ROTATED[0], (2, 4, 1, 64), *ROTATED[2:]], "key must have"),
    ("npu_apply_rotary_pos_emb", [ROTATED[0]] * 4, "cos must have shape [2, 5, 1, 64]"),
    ("npu_apply_rotary_pos_emb", [*ROTATED[:3], (1, 5, 1, 64)], "sin must have shape"),
    ("npu_apply_rotary_pos_emb", [(5, 1, 6)] * 4 + ["TND", "quarter"], "a multiple of 4"),
    ("npu_swiglu", [(4, 7)], "even size in dimension -1, but got shape [4, 7]"),
    ("npu_swiglu", [()], "at least 1 dimension"),
    ("npu_swiglu_backward", [X, X], "grad_output must have shape [4, 8]"),
    ("npu_geglu", [X, 2], "dim must be from -2 to 1, but got 2"),
    ("npu_geglu", [X, -1, 2], "approximate must be 0 (erf) or 1 (tanh), but got 2"),
    ("npu_geglu_grad", [(4, 8), X, X], "gelu must have shape [4, 8]"),
    ("npu_gelu", [(4, torch.long)], "but got int64"),
    ("npu_gelu_backward", [(3,), X], "must broadcast"),
    ("npu_fast_gelu_backward", [GAMMA, X], "grad must have shape"),
    ("npu_fast_gelu_backward", [None, X], "must be a tensor"),
    ("npu_silu_backward", [X, X, GAMMA], "x1 must have shape"),
    ("npu_scaled_masked_softmax", [SCORES, (32, 64)], "mask must be bool"),
    ("npu_scaled_masked_softmax", [SCORES, (3, *MASK)], "mask must broadcast"),
    ("npu_scaled_masked_softmax_backward", [X, SCORES, MASK, 1, False], "y_grad must have"),
    ("npu_cross_entropy_loss", [GAMMA, LABELS], "input must be [N, C]"),
    ("npu_cross_entropy_loss", [X, (4, torch.int32)], "target must be int64"),
    ("npu_cross_entropy_loss", [X, torch.tensor([0, 1, 16, 2])], "from 0 to 15, but got 16"),
    ("npu_cross_entropy_loss", [X, torch.tensor([0, 1, -1, 2])], "from 0 to 15, but got -1"),
    ("npu_cross_entropy_loss", [X, LABELS, (16, f16)], "weight must be float32"),
    ("npu_cross_entropy_loss", [X, LABELS, learned(16)], "weight cannot require a gradient"),
    ("npu_cross_entropy_loss", [X, LABELS, None, "max"], "mean, sum or none, but got max"),
    ("npu_cross_entropy_loss", [X, LABELS, None, "sum", 0, 1.0], "must be in [0, 1)"),
    ("npu_cross_entropy_loss", [X, LABELS, None, "sum", 0, 0.0, 0.1], "z-loss is not supported"),
    ("npu_cross_entropy_loss_backward", [(4,), X, LABELS], "grad_loss must have shape [1]"),
    ("npu_cross_entropy_loss_backward", [(1,), X, torch.full((4,), 99)], "but got 99"),
]

NINE = (1,) * 8 + (16,)
MANY = (40, 40, 40, 2)
CARD_LIMITS = [
    ("A2", "npu_rms_norm", [NINE, GAMMA], "at most 8 dimensions, but got 9"),
    ("A2", "npu_rms_norm", [X, (16, bf16)], "gamma must have the input's dtype, or be"),
    ("910A", "npu_rms_norm", [(*X, f16), GAMMA], "a float32 gamma"),
    ("910A", "npu_rms_norm", [(*X, bf16), (16, bf16)], "(?i)bfloat16"),
    ("310P", "npu_rms_norm", [(4, 7), (7,)], "at least 32 bytes"),
    ("A2", "npu_add_rms_norm", [(*X, f16), (*X, f16), GAMMA], "gamma must have the input's"),
    ("A2", "npu_add_rms_norm", [(0, 16), (0, 16), GAMMA], "must not be empty"),
    ("A2", "npu_gemma_rms_norm", [(*X, f16), GAMMA], "gamma must have the input's"),
    ("A2", "npu_gemma_rms_norm", [(0, 16), GAMMA], "must not be empty"),
    ("A2", "npu_gemma_rms_norm", [torch.ones(16, 4).T, GAMMA], "must be contiguous"),
    ("950", "npu_layer_norm_eval", [X, [16]], "aclop kernels"),
    ("950", "npu_rotary_mul", [X, X, X], "3 or 4 dimensions"),
    ("A2", "npu_rotary_mul", [(1, 1, 896)] * 3, "below 896"),
    ("A2", "npu_rotary_mul", [Q, (5, 64), (5, 64)], "B1SD or BNSD"),
    ("A2", "npu_rotary_mul", [Q, (1, 3, 5, 64), (1, 3, 5, 64)], "B1SD or BNSD"),
    ("A2", "npu_rotary_mul", [Q, COS, (2, 1, 5, 64)], "must both be"),
    ("A2", "npu_rotary_mul", [Q, Q, Q, "interleave"], "11SD for a BNSD input"),
    ("A2", "npu_rotary_mul", [(2, 1000, 2), (2, 1, 2), (2, 1, 2)], "below 1000"),
    ("A2", "npu_rotary_mul", [MANY, learned(*MANY), MANY], "at most 1024 if r1 or r2 needs"),
    ("A2", "npu_rotary_mul", [MANY, *[(1, 1, 40, 2)] * 2, "interleave"], "1000 with interleave"),
    ("910A", "npu_rotary_mul", [(1, 1, 1, 128)] * 3 + ["interleave"], "must be half"),
    ("910A", "npu_rotary_mul", [(33, 32, 1, 128), *[(1, 1, 1, 128)] * 2], "at most 1024 times"),
    ("A2", "npu_apply_rotary_pos_emb", [COS] * 4 + ["BNSD"], "layout must be BSND or TND"),
    ("A2", "npu_apply_rotary_pos_emb", [*ROTATED, "BSND", "quarter"], "must not be quarter"),
    ("A2", "npu_apply_rotary_pos_emb", [(1, 2, 1, 96)] * 4, "must be 64 or 128"),
    ("A2", "npu_apply_rotary_pos_emb", ROTATED[:2] + [(1, 5, 1, 64)] * 2, "must have the batch"),
    ("A2", "npu_apply_rotary_pos_emb", ROTATED[:2] + [(2, 5, 1, 32)] * 2, "and the head size of"),
    ("A2", "npu_apply_rotary_pos_emb", [(1, 0, 1, 64)] * 4, "must not be empty"),
    ("A2", "npu_apply_rotary_pos_emb", [*ROTATED[:3], (2, 5, 1, 64, f16)], "must have one dtype"),
    ("950", "npu_apply_rotary_pos_emb", [(1, 1, 1, 1026)] * 4, "at most 1024"),
    ("A2", "npu_geglu", [NINE], "at most 8 dimensions"),
    ("A2", "npu_gelu", [NINE], "at most 8 dimensions"),
    ("A2", "npu_silu_", [(4, bf16)], "float32 or float16, but got bfloat16"),
    ("950", "npu_silu", [X], "aclop kernels"),
    ("A2", "npu_scaled_masked_softmax", [SCORES, MASK, 1, True], "must be False"),
    ("A2", "npu_scaled_masked_softmax", [(33, 64), (64, torch.bool)], "multiples of 32"),
    ("A2", "npu_scaled_masked_softmax", [(32, 4128), (1, torch.bool)], "from 32 to 4096"),
    ("A2", "npu_cross_entropy_loss", [(0, 2), (0, torch.long)], "from 1 to 200000"),
    ("A2", "npu_cross_entropy_loss", [(200001, 2), (200001, torch.long)], "from 1 to 200000"),
    ("A2", "npu_cross_entropy_loss", [X, LABELS, torch.full(GAMMA, 2.0)], r"in \(0, 1\]"),
    ("A2", "npu_cross_entropy_loss", [X, LABELS, None, "sum", 16], "but got 16 for 16"),
    ("A2", "npu_cross_entropy_loss", [learned(*X), LABELS, GAMMA], "keep their defaults"),
    ("A2", "npu_cross_entropy_loss", [learned(*X), LABELS, None, "sum", 0, 0.1], "must be 0 when"),
]


@pytest.mark.parametrize(("name", "arguments", "message"), BAD_INPUT)
def test_bad_input_fails_even_in_lenient_mode(name, arguments, message):
    use_chip("A2", lenient=True)
    with pytest.raises(RuntimeError, match=f"{name}: .*{re.escape(message)}"):
        call(name, arguments)


@pytest.mark.parametrize(("chip", "name", "arguments", "message"), CARD_LIMITS)
def test_the_cards_limits_yield_to_lenient_mode(chip, name, arguments, message):
    use_chip(chip)
    with pytest.raises(RuntimeError, match=message):
        call(name, arguments)
    use_chip(chip, lenient=True)
    assert call(name, arguments) is not None


@pytest.mark.parametrize(
    ("chip", "name", "arguments"),
    [
        ("310P", "npu_swiglu", [(4, 64, f16)]),
        ("310P", "npu_rotary_mul", [(1, 2, 4, 80), *[(1, 1, 4, 80)] * 2]),
        ("910A", "npu_rotary_mul", [Q, COS, COS]),
        ("910A", "npu_rotary_mul", [(33, 32, 1, 16), *[(1, 1, 1, 16)] * 2]),
        ("310P", "npu_apply_rotary_pos_emb", [*ROTATED, "BSND", "interleave"]),
        ("A2", "fast_gelu", [(4, bf16)]),
    ],
)
def test_what_runs_on_cards_despite_the_manual_is_no_finding(chip, name, arguments):
    use_chip(chip)
    with findings() as found:
        call(name, arguments)
    assert not found


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_the_documented_rotary_tables_pass(mode):
    shared = [(1, 1, 5), (1, 3, 1), (2, 1, 1), (2, 1)]
    for leading in shared + [(2, 1, 5), (2, 3, 1), (2, 3, 5), (2, 3)] * (mode == "half"):
        x = (*Q[: len(leading)], 64)
        assert call("npu_rotary_mul", [x, (*leading, 64), (*leading, 64), mode]).shape == x


def test_error_codes():
    with pytest.raises(RuntimeError, match="ERR01001"):
        call("npu_rotary_mul", [Q, COS, COS, "other"])
    with pytest.raises(RuntimeError, match="ERR01003"):
        call("npu_geglu", [X, -3])
    with pytest.raises(RuntimeError, match="approximate must be none or tanh, but got erf"):
        torch_npu.npu_gelu(build(X), approximate="erf")
    use_chip("950")
    with pytest.raises(RuntimeError, match="quarter or interleave-half, but got other"):
        call("npu_rotary_mul", [Q, COS, COS, "other"])


def test_overlapping_rotation_changes_nothing():
    both, cos = build((2, 5, 2, 64)), build(ROTATED[2])
    with pytest.raises(RuntimeError, match=r"query is written in place.*overlap key"):
        torch_npu.npu_apply_rotary_pos_emb(both[:, :, :1], both[:, :, :1], cos, cos)
    with pytest.raises(RuntimeError, match="more than one element"):
        torch_npu.npu_apply_rotary_pos_emb(both, build(ROTATED[1]).expand_as(both), cos, cos)
    assert both.eq(1).all()
