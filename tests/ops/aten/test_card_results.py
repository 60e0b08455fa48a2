"""Scans, transforms, encodings and sorts that the card treats otherwise than the CPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import use_chip
from torch.testing import assert_close


def in_inference_mode(function):
    return torch.inference_mode()(function)


def compiled(function):
    torch._dynamo.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.fixture(params=[lambda function: function, in_inference_mode, compiled])
def run(request):
    return lambda function, x: request.param(function)(x.npu()).cpu()


@pytest.mark.parametrize(("chip", "dtype"), [("310P", np.int8), ("A2", np.int64)])
def test_only_the_aclnn_cumsum_widens_integers(run, chip, dtype):
    use_chip(chip)
    x = torch.tensor([100, 100, -7], dtype=torch.int8)
    assert_close(run(lambda x: x.cumsum(0), x), torch.from_numpy(x.numpy().cumsum(dtype=dtype)))
    assert run(lambda x: (x > 0).cumsum(0), x).dtype == torch.int64


def test_the_aclop_cumsum_gives_float32_for_float64():
    use_chip("910A")
    x = torch.ones(3, dtype=torch.float16, device="npu", requires_grad=True)
    result = x.cumsum(0, dtype=torch.float64)
    assert_close(result.cpu(), torch.tensor([1.0, 2, 3]))
    result.sum().backward()
    assert x.grad.tolist() == [3, 2, 1]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_one_hot_keeps_the_dtype(run, dtype):
    x = torch.tensor([2, 0], dtype=dtype)
    assert_close(run(lambda x: F.one_hot(x, 3), x), torch.eye(3, dtype=dtype)[x])


@pytest.mark.filterwarnings("ignore:stft with return_complex=False")
def test_stft_of_real_input_needs_no_return_complex():
    x, window = torch.randn(64, requires_grad=True), torch.hann_window(16)
    expected = torch.view_as_real(torch.stft(x, 16, window=window, return_complex=True))
    result = torch.stft(x.npu(), 16, window=window.npu())
    assert_close(result.cpu(), expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (result, expected)))


def test_sort_takes_a_private_format_unless_it_is_stable():
    torch.npu.config.allow_internal_format = True
    x = torch.randn(4, 16)
    blocked = torch_npu.npu_format_cast(x.npu(), 29)
    assert_close(blocked.sort().values.cpu(), x.sort().values)
    with pytest.raises(RuntimeError, match="ERR00007"):
        blocked.sort(stable=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.bool])
def test_randn_of_integers_is_a_cast(dtype):
    torch.manual_seed(0)
    expected = torch.randn(50).to(dtype)
    assert_close(torch.randn(50, dtype=dtype, device="npu").cpu(), expected)


def test_the_gradient_of_repeat_interleave_is_rounded_once():
    x = torch.ones(2, dtype=torch.bfloat16, device="npu", requires_grad=True)
    x.repeat_interleave(torch.tensor([512, 3], device="npu")).sum().backward()
    assert x.grad.tolist() == [512, 3]


@pytest.mark.parametrize("name", ["sum", "nansum", "mean", "amax", "amin", "logsumexp", "norm"])
def test_a_reduced_dim_out_of_range_is_a_runtime_error(name):
    for shape, dim, limits in [((2, 3), -3, r"\[-2, 1\]"), ((), 1, r"\[-1, 0\]")]:
        with pytest.raises(RuntimeError, match=f"(?s)out of range.*{limits}.*got {dim}.*ERR01001"):
            getattr(torch, name)(torch.ones(shape, device="npu"), dim=[0, dim])
