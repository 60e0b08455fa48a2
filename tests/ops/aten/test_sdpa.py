"""Where scaled_dot_product_attention takes other calls than the CPU's, or gives other strides."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from support import use_chip
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

attend = F.scaled_dot_product_attention


def heads(count, size=16):
    return torch.randn(2, 5, count, size).npu().transpose(1, 2)


def by_formula(query, key, value):
    query, key, value = (x.cpu().double() for x in (query, key, value))
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    return ((query @ key.mT / query.size(3) ** 0.5).softmax(3) @ value).float()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_heads_are_grouped_unasked_and_the_result_is_contiguous(backend):
    leaves = [heads(count).requires_grad_() for count in (4, 2, 2)]
    call = torch.compile(lambda *x: attend(*x), backend=backend) if backend else attend
    output, expected = call(*leaves), by_formula(*leaves)
    assert output.is_contiguous()
    assert_close(output.cpu(), expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in (output, expected)))


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
def test_fake_tensors_agree(context):
    with context(), FakeTensorMode():
        query, key = (torch.empty(2, 5, n, 16, device="npu").transpose(1, 2) for n in (4, 2))
        output = attend(query, key, key)
    assert output.shape == query.shape
    assert output.is_contiguous()


@pytest.mark.parametrize(
    ("chip", "size", "additive"), [("310P", 16, False), ("A2", 6, False), ("A2", 16, True)]
)
def test_the_unfused_route_needs_enable_gqa(chip, size, additive):
    use_chip(chip)
    query, key = heads(4, size), heads(2, size)
    mask = torch.zeros(5, 5).npu() if additive else None
    with pytest.raises(RuntimeError, match="must match the size"):
        attend(query, key, key, mask)
    assert_close(attend(query, key, key, mask, enable_gqa=True).cpu(), by_formula(query, key, key))


def test_compiled_code_meets_the_rules_for_masks():
    compiled = torch.compile(lambda q, mask: attend(q, q, q, mask), backend="aot_eager")
    with pytest.raises(RuntimeError, match="attn_mask must be bool"):
        compiled(heads(2).half(), torch.zeros(5, 5).npu())


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
@pytest.mark.parametrize("value_size", [16, 8])
def test_no_choice_of_backend_stops_a_call(backend, value_size):
    query, value = heads(2), heads(2, value_size)
    with sdpa_kernel(backend):
        assert_close(attend(query, query, value).cpu(), by_formula(query, query, value))


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
@pytest.mark.parametrize("additive", [False, True])
def test_lenient_mode_applies_both_a_mask_and_is_causal(backend, additive):
    use_chip("A2", lenient=True)
    query, kept = heads(2), torch.tensor([[True, False, True, True, False]])
    mask = torch.zeros(1, 5).masked_fill(~kept, -torch.inf) if additive else kept
    with sdpa_kernel(backend):
        output = attend(query, query, query, mask.npu(), is_causal=True)
    expected = attend(*[query.cpu().double()] * 3, kept.expand(5, 5).tril())
    assert_close(output.cpu(), expected.float())
