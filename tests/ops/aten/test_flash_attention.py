"""scaled_dot_product_attention against float64 on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from support import FLOATS
from torch.testing import assert_close

FLASH = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def results(tensors, mask, device, dtype, **options):
    *leaves, cotangent = (tensor.to(device, dtype).requires_grad_() for tensor in tensors)
    if mask is not None:
        mask = mask.to(device, dtype if mask.is_floating_point() else None)
    output = F.scaled_dot_product_attention(*leaves, mask, enable_gqa=True, **options)
    assert "FlashAttention" in output.grad_fn.name()
    return output, *torch.autograd.grad(output, leaves, cotangent)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "mask_sizes", "options"),
    [
        (100, 530, 4, None, {}),
        (110, 110, 2, None, {"is_causal": True}),
        (5, 9, 4, None, {"is_causal": True, "scale": 0.1}),
        (1, 33, 1, (2, 1, 1, 33), {}),
        (7, 20, 4, (7, 20), {}),
        (7, 20, 2, (1, 4, 7, 1), {}),
    ],
)
def test_output_and_gradients(dtype, queries, keys, key_heads, mask_sizes, options):
    sizes = [(queries, 4), (keys, key_heads), (keys, key_heads), (queries, 4)]
    tensors = [torch.randn(2, *size, 24).to(dtype).transpose(1, 2) for size in sizes]
    masks = [torch.randn(mask_sizes).to(dtype), torch.rand(mask_sizes) > 0.4] if mask_sizes else []
    eps = torch.finfo(dtype).eps
    for mask in masks or [None]:
        output, *gradients = results(tensors, mask, "npu", dtype, **options)
        expected, *expected_gradients = results(tensors, mask, "cpu", torch.float64, **options)
        assert_close(output.cpu().double(), expected, rtol=eps / 2, atol=1e-5)
        for ours, theirs in zip(gradients, expected_gradients, strict=True):
            # Backward starts from the rounded output.
            assert_close(ours.cpu().double(), theirs, rtol=eps, atol=max(2 * eps, 1e-5))


def test_results_are_laid_out_as_the_cpus():
    q = torch.randn(2, 5, 3, 8).transpose(1, 2)
    for ours, theirs in zip(FLASH(*[q.npu()] * 3), FLASH(q, q, q), strict=True):
        assert_close(ours.cpu(), theirs, check_stride=True)


def test_a_nan_score_spoils_only_its_query():
    q, k = torch.randn(1, 1, 9, 8, device="npu"), torch.randn(1, 1, 600, 8, device="npu")
    q[0, 0, 4, 2] = torch.nan
    spoiled = F.scaled_dot_product_attention(q, k, k)[0, 0].isnan()
    assert spoiled[4].all()
    assert spoiled.sum() == 8
