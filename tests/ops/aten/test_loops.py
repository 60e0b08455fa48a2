"""The own kernels for small calls, on strided operands, beside the CPU and float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.aten.cpu_peer import FLOATS, assert_as_accurate, assert_like_the_cpu

EXACT = {"rtol": 0, "atol": 0}
VIEWS = [
    lambda x: x,
    lambda x: x[:1],
    lambda x: x[0, :, :1],
    lambda x: x[..., :1].expand(x.shape),
    lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    lambda x: torch.stack([x, x], -1)[..., 1],
]
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 70))
EXACT_CALLS = [
    torch.add,
    torch.mul,
    torch.div,
    lambda a, b: a.sub_(b),
    lambda a, b: (-a, b.pow(2), b.pow(1)),
    lambda a, b: (a.copy_(b), b.contiguous(), b.half()),
    lambda a, b: torch.cat([a, b], -1),
    lambda a, b: torch.cat([a, b, a]),
    lambda a, b: (a.clone().fill_(0.1), b.clone().zero_()),
]
ROUNDED_CALLS = {
    "sqrt": lambda a, b, c: a.abs().sqrt(),
    "rsqrt": lambda a, b, c: a.abs().clamp_min(2**-10).rsqrt(),
    "cube": lambda a, b, c: a.pow(3),
    "alpha": lambda a, b, c: a.add(b, alpha=0.25),
    "lerp": lambda a, b, c: a.lerp(b, 0.125),
    "far lerp": lambda a, b, c: a.lerp(b, 0.875),
    "addcmul": lambda a, b, c: a.addcmul(b, c, value=0.5),
    "addcdiv": lambda a, b, c: a.addcdiv(b, c.abs() + 1, value=-0.5),
    "row sums": lambda a, b, c: a.sum(-1),
    "column means": lambda a, b, c: a.mean(0, keepdim=True),
    "middle sums": lambda a, b, c: a.view(10, 3, 10, -1).sum((1, 2)),
}


@settings(max_examples=200)
@given(*map(st.sampled_from, (EXACT_CALLS, VIEWS, VIEWS, FLOATS)), SHAPES)
def test_exact_results_and_errors_are_the_cpus(call, first, second, dtype, shape):
    a, b = torch.randn(2, *shape, dtype=dtype)
    assert_like_the_cpu(lambda a, b: call(first(a), second(b)), a, b, **EXACT)


@pytest.mark.parametrize("call", EXACT_CALLS)
def test_threads_share_strided_rows(call, isa):
    a, b = torch.randn(2, 7, 101, 131, dtype=torch.bfloat16)
    assert_like_the_cpu(lambda a, b: call(VIEWS[4](a), VIEWS[5](b)), a, b, **EXACT)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ROUNDED_CALLS)
def test_rounded_results_are_as_accurate_as_the_cpus(name, dtype):
    assert_as_accurate(ROUNDED_CALLS[name], *torch.randn(3, 300, 1001, dtype=dtype))


def test_rows_are_selected_or_refused_as_on_the_cpu():
    for rows in ([2, 0, 2], [3], [-1], []):
        index = torch.tensor(rows, dtype=torch.int64)
        assert_like_the_cpu(lambda x, i: x.index_select(0, i), torch.randn(3, 5), index)
