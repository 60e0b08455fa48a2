"""The attention operators under opcheck, torch.compile and torch.export."""

import pytest
import torch
import torch_npu
from attention_support import compressed_mask
from support import opcheck
from torch.testing import assert_close

fusion = torch_npu.npu_fusion_attention


def tensors(*sizes, count=3, dtype=torch.float32, grad=False):
    return [torch.randn(sizes, device="npu", dtype=dtype, requires_grad=grad) for _ in range(count)]


def test_opcheck_of_training_attention():
    (pse,), (sink,) = tensors(2, 2, 5, 5, count=1, grad=True), tensors(2, count=1, grad=True)
    options = {"pse": pse, "sink": sink, "atten_mask": torch.eye(5).bool().npu()}
    options |= {"keep_prob": 0.8, "seed": 3}
    inputs = tensors(2, 5, 16, grad=True)
    opcheck(fusion.default, (*inputs, 2, "BSH"), options)

    inputs, options = tensors(7, 2, 8), {"actual_seq_qlen": [3, 7], "actual_seq_kvlen": [4, 7]}
    output, largest, total, *_ = fusion(*inputs, 2, "TND", **options)
    options |= {"attention_in": output, "softmax_max": largest, "softmax_sum": total}
    gradient = torch_npu.npu_fusion_attention_grad.default
    opcheck(gradient, (*inputs, output.clone(), 2, "TND"), options)


@pytest.mark.parametrize(
    "name",
    [
        "npu_prompt_flash_attention",
        "npu_incre_flash_attention",
        "npu_fused_infer_attention_score",
        "npu_fused_infer_attention_score_v2",
    ],
)
def test_opcheck_of_inference_attention(name):
    op = getattr(torch_npu, name)
    (q,), (k, v) = tensors(2, 1, 16, count=1), tensors(2, 5, 16, count=2)
    inputs = q.half(), k.half(), v.half()
    options = {"actual_seq_kvlen" if name.endswith("v2") else "actual_seq_lengths": [1, 1]}
    opcheck(op.default, inputs, options)
    # PyTorch 2.10 has no tag for out forms, and so cannot compile them.
    if "out" in op.overloads() and hasattr(torch.Tag, "out"):
        options |= {"attention_out": torch.empty_like(inputs[0]), "softmax_lse": q.new_empty(0)}
        opcheck(op.out, inputs, options)


def test_meta_tensors_get_the_same_refusal():
    q = torch.empty(2, 2, 5, 8, device="meta")
    with pytest.raises(RuntimeError, match="atten_mask must have shape"):
        fusion(q, q, q, 2, "BNSD", atten_mask=q.new_empty(2, 1, 1, 5, dtype=torch.bool))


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
