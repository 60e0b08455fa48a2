"""Convolution of every kind against float64 on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import FLOATS
from torch.testing import assert_close


def results(function, tensors, device, dtype):
    """The output, and its gradients for a cotangent of small integers."""
    leaves = [tensor.to(device, dtype).requires_grad_() for tensor in tensors]
    output = function(*leaves)
    cotangent = torch.randint(-3, 4, output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, leaves, cotangent.to(output))


def assert_correctly_rounded(function, tensors, dtype):
    """Integers sum exactly in float32, so rounding once leaves no freedom."""
    expected = results(function, tensors, "cpu", torch.float64)
    actual = results(function, tensors, "npu", dtype)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours.cpu(), theirs.to(dtype), rtol=0, atol=0)
    return actual


def integers(*sizes):
    return torch.randint(-7, 8, sizes)


@pytest.mark.parametrize("depthwise", [False, True])
@settings(max_examples=200)
@given(st.data(), st.integers(1, 3), st.booleans(), st.sampled_from(FLOATS))
def test_any_geometry(depthwise, data, rank, transposed, dtype):
    def draw(low, high, count=rank):
        return [data.draw(st.integers(low, high)) for _ in range(count)]

    batch, groups = draw(1, 3, 2)
    ins, outs = draw(1, 7, 2)
    if depthwise:
        groups, ins, outs = data.draw(st.integers(2, 20)), 1, 1
    size, kernel = draw(1, [40, 12, 6][rank - 1]), draw(1, 3)
    options = {"stride": draw(1, 3), "padding": draw(0, 2), "dilation": draw(1, 2)}
    axes = list(zip(size, kernel, *options.values(), strict=True))
    if transposed:
        assume(all((n - 1) * s + d * (k - 1) >= 2 * p for n, k, s, p, d in axes))
        options["output_padding"] = [draw(0, max(s, d) - 1, 1)[0] for _, _, s, _, d in axes]
    else:
        assume(all(n + 2 * p > d * (k - 1) for n, k, _, p, d in axes))

    function = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    channels = (groups * ins, outs) if transposed else (groups * outs, ins)
    tensors = [integers(batch, groups * ins, *size), integers(*channels, *kernel)]
    tensors += [integers(groups * outs)] * data.draw(st.booleans())
    assert_correctly_rounded(lambda *t: function(*t, groups=groups, **options), tensors, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("padding", [(0, 0), (2, 1), (7, 5)])
def test_large_transposed_images_with_output_padding(dtype, padding):
    options = {"padding": padding, "dilation": (3, 2), "output_padding": (2, 1)}
    tensors = [integers(2, 9, 41, 50), integers(9, 11, 3, 2), integers(11)]
    assert_correctly_rounded(lambda *t: F.conv_transpose2d(*t, **options), tensors, dtype)


@pytest.mark.parametrize("size", [6, 40])
@pytest.mark.parametrize("scales", [(2.0**-130, 2.0**60), (2.0**60, 2.0**-130), (2.0**-65,) * 2])
def test_bfloat16_keeps_subnormal_numbers(size, scales):
    tensors = [integers(2, 5, size, size) * scales[0], integers(8, 5, 3, 3) * scales[1]]
    assert_correctly_rounded(lambda *t: F.conv2d(*t, padding=1), tensors, torch.bfloat16)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [1, 16])
def test_channels_last_input_gives_contiguous_results(dtype, groups):
    x = integers(2, 16, 9, 9).contiguous(memory_format=torch.channels_last)
    tensors = [x, integers(16, 16 // groups, 3, 3), integers(16)]
    y, dx, *_ = assert_correctly_rounded(lambda *t: F.conv2d(*t, groups=groups), tensors, dtype)
    assert y.is_contiguous()
    assert dx.is_contiguous()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: F.conv2d(x[:, ::2, 1:], w[:, ::2].mT, padding="same"),
        lambda x, w: F.conv2d(x[0], w),
        lambda x, w: F.conv2d(x[:0], w),
        lambda x, w: torch._convolution(x, w, None, [2], [1], [1], False, [0], 1, *[False] * 4),
    ],
    ids=["strided", "unbatched", "empty", "traced"],
)
def test_other_ways_to_call(function):
    assert_correctly_rounded(function, [integers(2, 4, 6, 7), integers(5, 4, 3, 3)], torch.half)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: F.conv2d(x[:, :3], w),
        lambda x, w: F.conv2d(x[:, :, :2], w),
        lambda x, w: F.conv2d(x, w.half()),
        lambda x, w: F.conv2d(x, w, x[0, 0, 0]),
        lambda x, w: F.conv2d(x, w, stride=0),
        lambda x, w: F.conv2d(x, w, padding=-1),
        lambda x, w: F.conv2d(x, w, groups=3),
        lambda x, w: F.conv_transpose2d(x, w, output_padding=1),
    ],
)
def test_errors_are_pytorchs(call):
    x, w = torch.randn(2, 4, 6, 7), torch.randn(4, 4, 3, 3)
    with pytest.raises(RuntimeError) as on_cpu:
        call(x, w)
    with pytest.raises(RuntimeError) as on_npu:
        call(x.npu(), w.npu())
    assert str(on_npu.value) == str(on_cpu.value)
