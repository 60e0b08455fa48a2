"""What the second and third versions of npu_fusion_attention add to the first."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_same_with_gradients,
    attention,
    compressed_mask,
    ints,
    outside_band,
    pack,
    to_layout,
)
from support import capture, findings, use_chip
from torch.testing import assert_close

second, third = torch_npu.npu_fusion_attention_v2, torch_npu.npu_fusion_attention_v3


@pytest.mark.parametrize("layout", ["BSH", "SBH", "BSND", "BNSD"])
def test_rope_inputs_add_to_the_scores(layout):
    def ours(*tensors):
        q, k, v, q_rope, k_rope = (to_layout(t, layout) for t in tensors)
        return second(q, k, v, 4, layout, query_rope=q_rope, key_rope=k_rope, scale=0.3)[0]

    def exact(q, k, v, q_rope, k_rope):
        bias = 0.3 * q_rope @ k_rope.repeat_interleave(2, 1).mT
        return to_layout(attention(q, k, v, 0.3, bias=bias)[0], layout)

    use_chip("950")
    sizes = [(4, 5, 16), (2, 7, 16), (2, 7, 16), (4, 5, 8), (2, 7, 8)]
    assert_same_with_gradients(ours, exact, [torch.randn(2, *each) for each in sizes])


@pytest.mark.parametrize(
    ("pse_type", "shape"), [(0, (2, 2, 70, 300)), (1, (1, 2, 70, 300)), (2, (2,)), (3, (2, 2))]
)
def test_kinds_of_pse(pse_type, shape):
    def ours(q, k, v, pse):
        options = {"pse_type": pse_type, "q_start_idx": [9], "kv_start_idx": [2], "scale": 0.3}
        return second(q, k, v, 2, "BNSD", pse=pse, **options)[0]

    def exact(q, k, v, pse):
        distance = (torch.arange(70)[:, None] + 9 - torch.arange(300) - 2).abs().double()
        if pse_type >= 2:
            pse = -pse[..., None, None] * (distance if pse_type == 2 else distance.sqrt())
        return attention(q, k, v, 0.3, bias=0.3 * pse if pse_type == 1 else pse)[0]

    tensors = [torch.randn(2, 2, n, 8) for n in (70, 300, 300)]
    assert_same_with_gradients(ours, exact, [*tensors, torch.rand(shape)])


def packed_exact(q, k, v, ends, slopes=None):
    outputs = []
    for begin, end in zip([0, *ends], ends, strict=False):
        distance = (torch.arange(end - begin)[:, None] - torch.arange(end - begin)).abs()
        bias = None if slopes is None else -slopes[:, None, None] * distance
        later = outside_band(end - begin, end - begin, -end, 0)
        parts = (t[begin:end].transpose(0, 1) for t in (q, k, v))
        outputs.append(attention(*parts, 1, bias=bias, excluded=later)[0])
    return pack(outputs)


def packed_third(q, k, v, ends, mask):
    lengths = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends}
    return third(q, k, v, 2, "TND", atten_mask=mask, sparse_mode=2, **lengths)[0]


def test_alibi_starts_afresh_in_each_packed_sequence():
    def ours(q, k, v, slopes):
        options = {"actual_seq_qlen": [3, 9], "actual_seq_kvlen": [3, 9], "sparse_mode": 2}
        mask = compressed_mask()
        return second(q, k, v, 2, "TND", pse=slopes, pse_type=2, atten_mask=mask, **options)[0]

    tensors = [*torch.randn(3, 9, 2, 8), torch.rand(2)]
    assert_same_with_gradients(ours, lambda q, k, v, s: packed_exact(q, k, v, [3, 9], s), tensors)


@pytest.mark.parametrize("compiled", [False, True])
def test_lengths_in_tensors(compiled):
    run = torch.compile(packed_third, backend="aot_eager") if compiled else packed_third
    for ends in ([3, 9], [7, 9]):
        assert_same_with_gradients(
            lambda *tensors, ends=ends: run(*tensors, ints(ends), compressed_mask()),
            lambda *tensors, ends=ends: packed_exact(*tensors, ends),
            torch.randn(3, 9, 2, 8),
        )


@pytest.mark.parametrize(
    ("operator", "how"),
    [(second, "eager"), (second, "compiled"), (third, "compiled"), (third, "captured")],
)
def test_each_run_drops_anew_and_backward_follows(operator, how):
    """With equal scores and the identity for values, the output shows what was kept."""

    def forward(v):
        return operator(zeros, zeros, v, 1, "BNSD", keep_prob=0.5)[0]

    def step():
        output = run(v)
        return output, torch.autograd.grad(output.sum(), v)[0]

    zeros = torch.zeros(1, 1, 16, 16, device="npu")
    v = torch.eye(16, device="npu")[None, None].requires_grad_()
    run = torch.compile(forward, backend="aot_eager") if how == "compiled" else forward
    graph, captured = capture(step) if how == "captured" else (None, None)
    patterns = []
    for _ in range(2):
        output, gradient = (graph.replay() or captured) if graph else step()
        assert_close(gradient[0, 0, :, 0], output[0, 0].sum(0))
        patterns.append(output.cpu() > 0)
    assert not patterns[0].equal(patterns[1])


def test_the_first_pattern_after_a_seed_is_that_seeds_mask(isa):
    """There are more scores than one stream of the hash has, and a row crosses into the next."""
    queries, keys = 11000, 100
    q, k = (torch.zeros(1, 1, n, keys, device="npu") for n in (queries, keys))
    torch.npu.manual_seed(7)
    output = third(q, k, torch.eye(keys, device="npu")[None, None], 1, "BNSD", keep_prob=0.75)[0]
    mask = torch_npu._npu_dropout_gen_mask(q, [queries, keys], p=0.25, seed=7, offset=0).cpu()
    bits = (mask[:, None] >> torch.arange(8) & 1).flatten()[: queries * keys]
    assert bits.bool().equal(output.flatten().cpu() > 0)


def test_a_graph_takes_new_lengths_for_forward_and_backward():
    def step():
        output = packed_third(*leaves, torch.tensor([3, 9]), mask)
        return output, *torch.autograd.grad(output.square().sum(), leaves)

    tensors = torch.randn(3, 9, 2, 8)
    leaves = [t.npu().requires_grad_() for t in tensors]
    mask = compressed_mask()
    with findings() as found:
        graph, results = capture(step, auto_dispatch_capture=True)
        for ends in ([3, 9], [5, 6, 9]):
            lengths = torch.tensor(ends)
            graph.replay()
            graph.update([{"actual_seq_qlen": lengths, "actual_seq_kvlen": lengths}])
            wide = [t.double().requires_grad_() for t in tensors]
            exact = packed_exact(*wide, ends)
            expected = [exact, *torch.autograd.grad(exact.square().sum(), wide)]
            assert_close([t.cpu().double() for t in results], expected, rtol=1e-4, atol=1e-4)
    assert not [finding for finding in found if finding.kind.value != "sync"]


def in_hifloat8(values):
    """The codes, and the values that they stand for."""
    codes = torch_npu.npu_dtype_cast(values.float().npu(), torch_npu.hifloat8)
    back = torch_npu.npu_dtype_cast(codes, torch.float32, torch_npu.hifloat8)
    return codes, back.cpu().double()


@pytest.mark.parametrize("layout", ["BSND", "BNSD"])
def test_attention_in_hifloat8(layout):
    def quantised(heads, rows, block):
        codes, values = in_hifloat8(torch.randn(1, heads, rows, 8))
        scales = torch.rand(1, heads, -(-rows // block), 1) + 0.5
        values = values * scales.repeat_interleave(block, 2)[:, :, :rows]
        return to_layout(codes, layout), scales.npu(), values

    def assert_near(actual, exact):
        """Besides bfloat16's rounding, float32 may round a few terms to the other HiFloat8."""
        error = actual.cpu().double() - to_layout(exact, layout)
        assert error.norm() < 2**-8 * exact.norm()

    use_chip("950")
    options = {"p_scale": torch.tensor([3.0]).npu(), "query_dtype": torch_npu.hifloat8}
    codes, scales, (q, k, v) = zip(
        *map(quantised, (2, 1, 1), (200, 600, 600), (128, 256, 512)), strict=True
    )
    named = dict(zip(("d_scale_q", "d_scale_k", "d_scale_v"), scales, strict=True))
    output = torch_npu.npu_quant_fusion_attention(*codes, 2, layout, scale=0.3, **named, **options)[
        0
    ]
    _, largest, total = attention(q, k, v, 0.3)
    assert_near(output, in_hifloat8(3 * (0.3 * q @ k.mT - largest).exp())[1] / 3 @ v / total)

    codes, scales, (q, k, v, dy) = zip(
        *map(quantised, (2, 1, 1, 2), [600] * 4, [512] * 4), strict=True
    )
    output, largest, total = attention(q, k, v, 0.3)
    saved = {
        "attention_in": to_layout(output, layout),
        "softmax_max": largest,
        "softmax_sum": total,
    }
    options |= {name: tensor.float().npu() for name, tensor in saved.items()}
    gradients = torch_npu.npu_quant_fusion_attention_backward(
        *codes, 2, layout, *scales, ds_scale=torch.tensor([5.0]).npu(), scale_value=0.3, **options
    )
    p = (0.3 * q @ k.mT).softmax(-1)
    ds = in_hifloat8(5 * p * (dy @ v.mT - (dy * output).sum(-1, keepdim=True)))[1] / 5 * 0.3
    assert_near(gradients[0], ds @ k)
    assert_near(gradients[1], (ds.mT @ q).sum(1, keepdim=True))
    assert_near(gradients[2], (in_hifloat8(3 * p)[1].mT / 3 @ dy).sum(1, keepdim=True))
