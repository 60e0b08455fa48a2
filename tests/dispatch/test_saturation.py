"""The overflow flag of a chip without infinities is set by new overflow, and by nothing else."""

import math

import pytest
import torch
from support import use_chip

from foothill import _C

# Each divides the first tensor by the second.
FORMS = {
    "new": lambda x, y: x / y,
    "in place": lambda x, y: x.div_(y),
    "by a number": lambda x, y: x.div_(y[0].item()),
    "out is the input": lambda x, y: torch.div(x, y, out=x),
    "out is a view of it": lambda x, y: torch.div(x, y, out=x.view(-1)),
    "out held infinities": lambda x, y: torch.div(x, y, out=torch.full_like(x, math.inf)),
    "strided": lambda x, y: x[::2].div_(y[::2]),
    "list": lambda x, y: torch._foreach_div_([x], [y])[0],
    "compound list": lambda x, y: torch._foreach_addcdiv_([x], [x.clone()], [y])[0],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("masked", [True, False])
def test_only_new_overflow_sets_the_flag(form, dtype, masked):
    use_chip("910A")
    largest = torch.finfo(dtype).max
    x = torch.tensor([-math.inf if masked else -largest, 1, 2, 3], dtype=dtype).npu()
    result = FORMS[form](x, torch.full_like(x, 0.5))
    assert _C.take_overflow_flag(0) is not masked
    assert result[0].item() == -largest


def test_a_cast_overflows_whatever_its_target_held():
    use_chip("910A")
    target = torch.full([2], math.inf, dtype=torch.float16).npu()
    target.copy_(torch.tensor([1e6, 1]).npu())
    assert target.tolist() == [65504, 1]
    assert _C.take_overflow_flag(0)


def test_training_with_a_mask_that_is_scaled_in_place():
    def train(scale):
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.randn(4, 4).npu())
        mask = torch.ones(4, 4, dtype=torch.bool).triu(1).npu()
        optimizer, scaler = torch.optim.SGD([weight], 0.1), torch.npu.amp.GradScaler(1024.0)
        for _ in range(3):
            optimizer.zero_grad()
            scores = scale(weight.masked_fill(mask, -math.inf))
            scaler.scale(scores.softmax(-1).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 1024
        return weight.tolist()

    use_chip("910A")
    assert train(lambda scores: scores.div_(8)) == train(lambda scores: scores / 8)
