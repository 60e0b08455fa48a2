import math

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from support import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_mul(dtype, approximate):
    x = rand(3, 70, dtype=dtype)
    gate, linear = exact(x).chunk(2, -1)
    expected = F.gelu(gate, approximate=approximate) * linear
    assert_close(torch_npu.npu_gelu_mul(x, approximate=approximate), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize(("dim", "groups"), [(-1, None), (-1, [2, 0, 7]), (1, [2]), (0, [9, 9])])
def test_clipped_swiglu(isa, dtype, interleaved, dim, groups):
    x = rand(4, 6, 602, dtype=dtype)
    x[0, 0, 0] = x[0, 1, -1] = math.nan
    rows = exact(x).reshape(x.shape[:dim].numel(), -1)
    a, b = (rows[:, ::2], rows[:, 1::2]) if interleaved else rows.chunk(2, 1)
    a = a.clamp(max=1.25)
    expected = a * torch.sigmoid(0.7 * a) * (b.clamp(-1.25, 1.25) + 0.5)
    expected[sum(groups or [len(rows)]) :] = 0
    y = torch_npu.npu_clipped_swiglu(
        x,
        group_index=groups and torch.tensor(groups).npu(),
        dim=dim,
        alpha=0.7,
        limit=1.25,
        bias=0.5,
        interleaved=interleaved,
    )
    assert_close(y, expected.view_as(x.chunk(2, dim)[0]))
