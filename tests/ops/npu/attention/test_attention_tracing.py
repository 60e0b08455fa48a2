"""The attention operators under opcheck, torch.compile and torch.export."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import compressed_mask
from support import opcheck
from torch.testing import assert_close

fusion = torch_npu.npu_fusion_attention


def tensors(*sizes, grad=False):
    return [torch.randn(sizes, device="npu", requires_grad=grad) for _ in range(3)]


@pytest.mark.parametrize("masked", [False, True])
def test_opcheck_with_dropout(masked):
    bits = torch.randint(256, (13,), dtype=torch.uint8).npu()
    options = {"keep_prob": 0.8} | ({"dropout_mask": bits} if masked else {"seed": 3})
    opcheck(fusion.default, (*tensors(2, 5, 16, grad=True), 2, "BSH"), options)


@pytest.mark.parametrize("device", ["npu", "meta"])
def test_the_out_form_resizes_empty_results(device):
    q = torch.ones(2, 3, 16, dtype=torch.float16, device=device)
    outs = q.new_empty(0), q.new_empty(0, dtype=torch.float32)
    torch_npu.npu_fused_infer_attention_score.out(q, q, q, softmax_lse_flag=True, out=outs)
    assert [out.shape for out in outs] == [(2, 3, 16), (2, 1, 3, 1)]


class Causal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", compressed_mask())

    def forward(self, q, k, v):
        options = {"atten_mask": self.mask, "sparse_mode": 3}
        trained = fusion(q, k, v, 2, "BSH", **options)[0]
        halves = [x.detach().half() for x in (q, k, v)]
        return trained, torch_npu.npu_fused_infer_attention_score(*halves, **options)[0]


def test_one_compiled_graph_serves_every_length():
    compiled = torch.compile(Causal(), backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, length in [("default", 5), ("fail_on_recompile", 9)]:
        inputs = tensors(3, length, 16, grad=True)
        with torch.compiler.set_stance(stance):
            ours, expected = compiled(*inputs), Causal()(*inputs)
        assert_close(ours, expected, rtol=0, atol=0)
        assert_close(*(torch.autograd.grad(y[0].sum(), inputs) for y in (ours, expected)))


def test_export_keeps_the_length_free():
    length = {1: torch.export.Dim("length", min=2)}
    program = torch.export.export(Causal(), tuple(tensors(3, 5, 16)), dynamic_shapes=[length] * 3)
    inputs = tensors(3, 9, 16)
    assert_close(program.module()(*inputs), Causal()(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_dropout_draws_anew_and_backward_follows_it(backend):
    @torch.compile(backend=backend, fullgraph=True)
    def dropped(q, v):
        return fusion(q, q, v, 1, "BSH", keep_prob=0.5)[0]

    # With the identity for values, the output is the matrix of weights.
    q, v = torch.zeros(1, 16, 16, device="npu"), torch.eye(16, device="npu")[None].requires_grad_()
    first, second = dropped(q, v), dropped(q, v)
    assert not first.equal(second)
    dy = torch.randn_like(first)
    assert_close(torch.autograd.grad(first, v, dy)[0], first.mT @ dy)


@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
@pytest.mark.parametrize(
    "backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_a_gradient_by_hand_follows_compiled_dropout_or_raises(backend, inside):
    q, v = torch.zeros(1, 16, 16, device="npu"), torch.eye(16, device="npu")[None]
    dy = torch.randn_like(q)

    def backward(y, largest, total, _, seed, offset, numels):
        saved = {"attention_in": y, "softmax_max": largest, "softmax_sum": total}
        dropout = {"keep_prob": 0.5, "seed": seed, "offset": offset, "numels": numels}
        return y, torch_npu.npu_fusion_attention_grad(q, q, v, dy, 1, "BSH", **saved, **dropout)[2]

    @torch.compile(backend=backend, fullgraph=True)
    def compiled(**options):
        results = fusion(q, q, v, 1, "BSH", keep_prob=0.5, **options)
        return backward(*results) if inside else results

    def step(**options):
        return compiled(**options) if inside else backward(*compiled(**options))

    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="seed must be the one"):
        step()
    for seed in (3, 4):
        weights, grad_v = step(seed=seed, offset=seed + 5)
        assert_close(grad_v, weights.mT @ dy)
