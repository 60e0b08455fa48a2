"""What the second and third versions of npu_fusion_attention add to the first."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import attention, compressed_mask, outside_band, pack, to_layout
from support import capture, findings, use_chip
from torch.testing import assert_close

second, third = torch_npu.npu_fusion_attention_v2, torch_npu.npu_fusion_attention_v3


def assert_same_with_gradients(ours, exact, tensors):
    """Two functions of the tensors: one on the device, and one in float64."""
    results = []
    for function, move in [(ours, torch.Tensor.npu), (exact, torch.Tensor.double)]:
        leaves = [move(t).requires_grad_() for t in tensors]
        output = function(*leaves)
        dy = move(torch.arange(output.numel()).sin().view(output.shape))
        results.append(
            [t.cpu().double() for t in (output, *torch.autograd.grad(output, leaves, dy))]
        )
    assert_close(*results, rtol=1e-4, atol=1e-4)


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


def packed_third(q, k, v, ends, **options):
    lengths = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends}
    return third(
        q, k, v, 2, "TND", atten_mask=compressed_mask(), sparse_mode=2, **lengths, **options
    )[0]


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
    compressed_mask()
    for ends in ([3, 9], [7, 9]):
        assert_same_with_gradients(
            lambda *tensors, ends=ends: run(*tensors, torch.tensor(ends, dtype=torch.int32)),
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


def test_a_graph_takes_new_lengths_for_forward_and_backward():
    def step():
        output = packed_third(*leaves, torch.tensor([3, 9]))
        return output, *torch.autograd.grad(output.square().sum(), leaves)

    tensors = torch.randn(3, 9, 2, 8)
    leaves = [t.npu().requires_grad_() for t in tensors]
    compressed_mask()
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
