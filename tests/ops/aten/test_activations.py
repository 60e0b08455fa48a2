"""SiLU and GELU, beside PyTorch's CPU kernels and float64."""

import functools

import pytest
import torch
import torch.nn.functional as F
from ops.aten.cpu_peer import FLOATS, SPECIAL, assert_as_accurate, assert_like_the_cpu

aten = torch.ops.aten

FORMS = {"silu": ("silu", {}), "gelu": ("gelu", {}), "tanh": ("gelu", {"approximate": "tanh"})}
VIEWS = {
    "half": lambda x: x.chunk(2, -1)[1],
    "transposed": lambda x: x.transpose(0, 1),
    "channels_last": lambda x: x.permute(0, 3, 1, 2),
    "stepped": lambda x: x[..., ::2],
    "expanded": lambda x: x[:, :1].expand(-1, 5, -1, -1),
    "scalar": lambda x: x[1, 1, 1, 1],
    "empty": lambda x: x[:0],
}


@pytest.fixture(params=FORMS)
def form(request):
    """Gives the operator with a suffix."""
    torch.npu.use_compatible_impl(True)
    name, options = FORMS[request.param]
    return lambda suffix="": functools.partial(getattr(aten, name + suffix), **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_as_accurate_as_the_cpu(form, dtype):
    x, g = 3 * torch.randn(2, 50_001, dtype=dtype)
    assert_as_accurate(form(), x)
    assert_as_accurate(form("_backward"), g, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(form, dtype, isa):
    x = torch.tensor([*SPECIAL, 200, -200, 6e4, -6e4] * 5, dtype=dtype)
    # In float32, PyTorch's exact GELU of infinity is NaN or infinity, as the strides have it.
    expected = form()(x.double()), form("_backward")(torch.ones_like(x).double(), x.double())
    results = form()(x.npu()), form("_backward")(torch.ones_like(x).npu(), x.npu())
    for result, value in zip(results, expected, strict=True):
        torch.testing.assert_close(result.cpu(), value.to(dtype), equal_nan=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(form, view):
    def in_place(x):
        form("_")(view(x))
        return x

    x, g = torch.randn(2, 2, 3, 4, 70)
    assert_like_the_cpu(lambda x: form()(view(x)), x)
    assert_like_the_cpu(lambda g, x: form("_backward")(view(g), view(x)), g, x)
    assert_like_the_cpu(in_place, x)
    assert F.gelu(view(x.npu())).stride() == F.gelu(view(x), approximate="tanh").stride()


def test_gradients_broadcast(form):
    x = torch.randn(3, 20)
    assert_like_the_cpu(form("_backward"), torch.randn(20), x)
    assert_like_the_cpu(form("_backward"), torch.randn(2, 20), x)


def test_an_unknown_form_of_gelu_is_refused():
    assert_like_the_cpu(functools.partial(F.gelu, approximate="fast"), torch.randn(3))
