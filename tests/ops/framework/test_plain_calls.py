"""The quick way into an operator must look like PyTorch's general one, which overloads take."""

import numpy as np
import pytest
import torch
import torch_npu
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

NORM = torch_npu.npu_rms_norm


@pytest.fixture
def x():
    return torch.randn(3, 16, device="npu")


@pytest.mark.parametrize("epsilon", [0.5, 2, np.float64(0.5), True], ids=repr)
def test_arguments_convert_as_usual(x, epsilon):
    expected = NORM.default(x, x[0], float(epsilon))
    for results in (NORM(x, x[0], epsilon), NORM(epsilon=epsilon, gamma=x[0], self=x)):
        assert type(results) is tuple
        assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [[2, 3, 16], (2, 3, 16), torch.Size([2, 3, 16])], ids=repr)
def test_lists_of_integers(x, sizes):
    assert torch_npu.npu_broadcast(x, sizes).shape == (2, 3, 16)


@pytest.mark.parametrize("dtype", [torch.half, 5, torch_npu.float16], ids=repr)
def test_a_dtype_counts_as_its_number(x, dtype):
    assert_close(torch_npu.npu_dtype_cast(x, dtype), x.half(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: NORM(x),
        lambda x: NORM(x, x[0], 0.5, 1),
        lambda x: NORM(x, x[0], gamma=x[0]),
        lambda x: NORM(x, x[0], eps=0.5),
        lambda x: NORM(x, x[0], "0.5"),
        lambda x: torch_npu.npu_swiglu(x, 1 << 70),
        lambda x: NORM(x, x[0], torch.half),
        lambda x: torch_npu.npu_broadcast(x, [3, "16"]),
        lambda x: torch_npu.npu_fused_infer_attention_score(x, x, x, None),
    ],
)
def test_mistakes_get_pytorchs_message(x, call):
    with pytest.raises(RuntimeError, match=r"npu::npu_\w+\(Tensor"):
        call(x)


def test_overrides_see_the_call(x):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Subclass(torch.Tensor):
        pass

    gamma = x[0]
    with Mode():
        NORM(x, gamma)
    assert seen == [NORM]
    assert type(NORM(x.as_subclass(Subclass), gamma)[0]) is Subclass


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_knows_the_operator(x):
    def normalise(x):
        return torch_npu.npu_rms_norm(x, x[0])[0]

    assert_close(torch.jit.script(normalise)(x), normalise(x))
