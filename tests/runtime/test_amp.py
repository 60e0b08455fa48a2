import pytest
import torch
from torch.nn import functional as F


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_each_policy(low):
    x = torch.rand(2, 4, 4, device="npu")
    half = x.to(low)
    with torch.autocast("npu", dtype=low):
        lowered = [
            x @ x,
            torch.bmm(x, half),
            F.linear(x, x[0]),
            F.conv1d(x, x),
            F.prelu(x, x[0, 0]),
        ]
        widened = [half.exp(), F.group_norm(half, 2), half.pow(2), half.softmax(0), half.sum()]
        widened += [
            torch.ops.aten.norm.Scalar(half),
            torch.ops.aten.norm.ScalarOpt_dim(half, 2, [0]),
        ]
        widened += [torch.dot(x[0, 0], half[0, 0]), torch.addcmul(half, half, x)]
        untouched = [half.sum(dtype=low), half.relu(), torch.atan2(half, half), half.var()]
        assert x.long().sum().dtype == torch.int64
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
    assert [tensor.dtype for tensor in lowered + untouched] == [low] * len(lowered + untouched)
    assert [tensor.dtype for tensor in widened] == [torch.float32] * len(widened)


def test_lists_are_ascends_and_not_cudas():
    half = torch.rand(1, 1, 4, 4, device="npu").half()
    with torch.npu.amp.autocast():
        assert F.interpolate(half, scale_factor=2.0).dtype == torch.float16
        assert F.rms_norm(half, [4]).dtype == torch.float16


def test_binary_cross_entropy_is_refused():
    x = torch.rand(3, device="npu")
    with torch.npu.amp.autocast(), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(x, x)


def test_gradients_reach_float32_weights_through_recurrent_layers():
    lstm = torch.nn.LSTM(4, 4).npu()
    with torch.npu.amp.autocast():
        output = lstm(torch.randn(3, 2, 4, device="npu"))[0]
    output.float().sum().backward()
    assert output.dtype == torch.float16
    assert lstm.weight_ih_l0.grad.dtype == torch.float32
    assert lstm.weight_ih_l0.grad.abs().sum() > 0


@pytest.mark.parametrize(("dynamic", "scales"), [(True, [8, 4, 4, 8]), (False, [8, 8, 8, 8])])
def test_scaler_skips_overflowed_steps(dynamic, scales):
    weight = torch.zeros(1, device="npu", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    scaler = torch.npu.amp.GradScaler(8.0, 2.0, 0.5, 2, dynamic)
    seen = []
    for gradient in (1, torch.inf, 2, 4):
        optimizer.zero_grad()
        scaler.scale(weight * gradient).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append(scaler.get_scale())
    assert seen == scales
    assert weight.item() == -7
