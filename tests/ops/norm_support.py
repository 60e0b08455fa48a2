"""What the batch norm, group norm and variance tests share."""

import torch

# One rounding of the result, and a little for the float32 arithmetic before it.
RELATIVE = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def exact(value):
    """The same value as PyTorch's CPU kernels should get it to serve as a reference."""
    if not isinstance(value, torch.Tensor):
        return value
    dtype = torch.complex128 if value.is_complex() else torch.float64
    return value.detach().cpu().to(dtype, copy=True).requires_grad_(value.requires_grad)


def rand(*shape, dtype=torch.float32, mean=0.0, grad=False):
    return (torch.randn(shape, dtype=torch.float64) + mean).to(dtype).npu().requires_grad_(grad)


def assert_close(actual, expected, dtype=None, *, roundings=0):
    """`roundings` counts the intermediate values that the operator must keep in `dtype`."""
    assert actual.device.type == "npu"
    assert actual.dtype == (dtype or actual.dtype)
    relative = RELATIVE[actual.dtype.to_real()]
    finite = expected.detach().abs().nan_to_num(0, 0, 0)
    scale = max(finite.max().item(), 1) if finite.numel() else 1
    absolute = scale * (min(relative, 1e-6) + roundings * relative)
    torch.testing.assert_close(
        exact(actual), expected, rtol=relative, atol=absolute, equal_nan=True
    )


def relayout(tensor, layout):
    """The same values with other strides."""
    if layout == "channels_last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "sliced":
        return torch.stack([tensor, tensor], -1)[..., 1]
    return tensor
