import math

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.norm_support import rand
from ops.npu.fused.common import compare, dtypes, leading_sizes, strided
from support import use_chip


def masked_softmax(x, mask, scale=1, fixed_triu_mask=False):
    hidden = mask.bool() | (torch.ones(x.shape[-2:]).triu(1).bool() & fixed_triu_mask)
    return (x * scale).masked_fill(hidden, -10000).softmax(-1)


def cross_entropy(x, target, weight=None, reduction="mean", ignore_index=-100, smoothing=0.0):
    options = {"reduction": reduction, "ignore_index": ignore_index, "label_smoothing": smoothing}
    loss = F.cross_entropy(x, target.long(), weight, **options)
    return loss.view(-1), x.log_softmax(1), x.new_empty(0), x.new_empty(0)


@settings(max_examples=20)
@given(st.data(), leading_sizes(0, 2), dtypes, st.sampled_from([1, 0.125, -2.0]), st.booleans())
def test_scaled_masked_softmax(data, leading, dtype, scale, triangle):
    use_chip("A2", lenient=triangle)
    shape = [*leading, 32, 64]
    x, dy = (data.draw(strided(shape, dtype, grad=grad)) for grad in (True, False))
    mask = torch.rand([data.draw(st.sampled_from([1, size])) for size in shape]) < 0.4
    inputs = [x, mask.npu(), scale, triangle]
    compare(torch_npu.npu_scaled_masked_softmax, masked_softmax, inputs, [dy], roundings=2)


def test_a_fully_masked_row_is_uniform_and_has_no_gradient():
    x = rand(1, 1, 32, 32, grad=True)
    y = torch_npu.npu_scaled_masked_softmax(x, torch.ones_like(x, dtype=torch.bool))
    y.backward(torch.randn_like(y))
    assert y.eq(1 / 32).all()
    assert x.grad.eq(0).all()


@settings(max_examples=40)
@given(st.data(), dtypes, st.sampled_from(["mean", "sum", "none"]), st.sampled_from([0.0, 0.2]))
def test_cross_entropy_loss(data, dtype, reduction, smoothing):
    rows, classes = data.draw(st.integers(1, 9)), data.draw(st.integers(2, 40))
    x = data.draw(strided([rows, classes], dtype))
    ignore_index = data.draw(st.sampled_from([-100, 0]))
    target = torch.randint(1, classes, (rows,))
    target[1::3] = ignore_index
    weight = data.draw(st.sampled_from([None, 1 - torch.rand(classes).npu()]))
    plain = smoothing == 0 and (reduction != "mean" or (weight is None and ignore_index == -100))
    use_chip("A2", lenient=not plain)
    inputs = [x, target.npu(), weight, reduction, ignore_index, smoothing]
    gradient = rand(rows if reduction == "none" else 1, dtype=dtype)
    # The gradient starts from the rounded log-probabilities, which are as low as -8.
    results = compare(
        torch_npu.npu_cross_entropy_loss, cross_entropy, inputs, [gradient], roundings=4
    )
    assert {result.dtype for result in results} == {dtype}


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_forbidden_classes_and_ignored_rows_add_nothing(reduction):
    x = rand(3, 5)
    x[:, 0] = -math.inf
    inputs = [x.requires_grad_(), torch.tensor([1, -100, 4]).npu(), None, reduction]
    gradient = rand(3 if reduction == "none" else 1)
    compare(torch_npu.npu_cross_entropy_loss, cross_entropy, inputs, [gradient])


def test_zloss_has_the_shape_of_the_loss_on_request():
    x, target = rand(3, 5), torch.tensor([1, 0, 4]).npu()
    _, _, zloss, lse = torch_npu.npu_cross_entropy_loss(x, target, None, "none", return_zloss=True)
    assert (zloss.tolist(), lse.tolist()) == ([0, 0, 0], [])


def test_the_gradient_has_the_dtype_of_grad_loss():
    log_prob, target = torch.randn(3, 5).log_softmax(1).half(), torch.tensor([1, 0, 4])
    dx = torch_npu.npu_cross_entropy_loss_backward(
        torch.ones(1).npu(), log_prob.npu(), target.npu(), reduction="sum"
    )
    torch.testing.assert_close(dx.cpu(), log_prob.float().exp() - torch.eye(5)[target])
