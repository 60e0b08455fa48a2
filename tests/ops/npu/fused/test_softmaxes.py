import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("masked", [True, False])
def test_masked_softmax_with_rel_pos_bias(dtype, masked):
    def reference(x, mask, bias, scale):
        return (x * scale + (mask if masked else 0) + bias).softmax(-1)

    x, mask, bias = (rand(*s, 5, 7, dtype=dtype) for s in [(2, 4, 3), (1, 4, 1), (3,)])
    inputs = [x, mask if masked else None, bias, 0.3]
    compare(torch_npu.npu_masked_softmax_with_rel_pos_bias, reference, inputs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_attn_softmax_and_its_gradient_in_place(dtype):
    scores, values, dy = (rand(2, *shape, dtype=dtype) for shape in [(5, 7), (7, 4), (5, 4)])
    leaf = exact(scores).requires_grad_()
    (leaf.softmax(-1) @ exact(values)).backward(exact(dy))
    assert torch_npu.npu_attn_softmax_(scores) is scores
    assert_close(scores, leaf.softmax(-1))
    assert torch_npu.npu_attn_softmax_backward_(scores, dy, values) is scores
    assert_close(scores, leaf.grad, roundings=2)


@pytest.mark.parametrize("keeps_logits", [True, False])
def test_vocabulary_parallel_cross_entropy_over_two_shards(keeps_logits):
    # In quarters, so that float16 holds every logit exactly.
    x, weight = (torch.randint(-3, 4, (rows, 8)).half().npu() / 4 for rows in (11, 256))
    target = torch.tensor([0, 127, 128, 255, *torch.randint(256, (7,))])
    dloss = rand(11)
    leaves = [exact(x).requires_grad_(), exact(weight).requires_grad_()]
    expected = F.cross_entropy(leaves[0] @ leaves[1].T, target, reduction="none")
    expected.backward(exact(dloss))

    weights = weight.chunk(2)
    shards = [
        torch_npu.npu_fused_linear_online_max_sum(
            x, part, target.int().npu(), 128 * rank, 128 * rank + 127, keeps_logits
        )
        for rank, part in enumerate(weights)
    ]
    largest = torch.maximum(shards[0][0], shards[1][0])
    total = sum(shard[1] * (shard[0] - largest).exp() for shard in shards)
    predicted = torch.where(target.npu() < 128, *(s[2] + s[0] - largest for s in shards))
    elsewhere = [*(target >= 128).tolist(), *[True] * 5]
    assert int.from_bytes(shards[0][3].tolist(), "little") == sum(
        flag << row for row, flag in enumerate(elsewhere)
    )
    assert not shards[0][2][target >= 128].any()

    gradients = []
    for part, (*_, mask, local, logits) in zip(weights, shards, strict=True):
        loss, softmax = torch_npu.npu_fused_cross_entropy_loss_with_max_sum(
            largest, total, predicted, vocab_parallel_logits=logits
        )
        assert (softmax is not None) == keeps_logits
        assert_close(loss, expected)
        gradients.append(
            torch_npu.npu_fused_linear_cross_entropy_loss_with_max_sum_backward(
                dloss, x, part, mask, local, 0.0, largest, total, softmax
            )
        )
    dx, dweight = zip(*gradients, strict=True)
    assert_close(sum(dx), leaves[0].grad, roundings=2)
    assert_close(torch.cat(dweight), leaves[1].grad)


def test_a_target_beyond_the_shards_weight_is_refused():
    x, weight = rand(2, 8, dtype=torch.half), rand(4, 8, dtype=torch.half)
    with pytest.raises(RuntimeError, match="from 0 to 3, but entry 1 is 4"):
        torch_npu.npu_fused_linear_online_max_sum(x, weight, torch.tensor([4, 8]).npu(), 4, 8)
