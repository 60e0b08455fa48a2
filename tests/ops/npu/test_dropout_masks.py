import pytest
import torch
import torch_npu
from ops.norm_support import assert_close, exact, rand
from support import FLOATS, use_chip


def bits_of(mask, shape):
    flags = mask.cpu()[:, None] >> torch.arange(8) & 1
    return flags.flatten()[: torch.Size(shape).numel()].view(shape)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("in_bits", [True, False])
def test_dropout_follows_the_mask_that_it_returns(dtype, p, in_bits):
    x, dy = rand(99, 101, dtype=dtype).t().requires_grad_(), rand(101, 99, dtype=dtype)
    y, mask = (torch_npu._npu_dropout if in_bits else torch_npu._dropout_with_byte_mask)(x, p)
    assert (mask.dtype, mask.shape) == (torch.uint8, (1264,) if in_bits else x.shape)
    kept = (bits_of(mask, x.shape) if in_bits else mask.cpu()).double()
    assert kept.mean().item() == pytest.approx(1 - p, abs=0.03 * (0 < p < 1))
    y.backward(dy)
    for result, source in [(y, x), (x.grad, dy)]:
        assert_close(result, exact(source) * kept / ((1 - p) or 1), dtype)


def test_a_generated_mask_is_the_one_that_dropout_draws():
    x, dy = rand(5, 70, grad=True), rand(5, 70)
    torch.manual_seed(3)
    y, drawn = torch_npu._npu_dropout(x, 0.5)
    torch.manual_seed(3)
    mask = torch_npu.npu_dropout_gen_mask([5, 70], 0.5, dtype=torch.half, device="npu")
    assert torch.equal(mask, drawn)
    assert not torch.equal(torch_npu.npu_dropout_gen_mask([5, 70], 0.5), drawn)
    again, same = torch_npu.npu_dropout_do_mask(x, mask, 0.5)
    assert torch.equal(again, y)
    assert torch.equal(same, mask)
    again.backward(dy)
    assert_close(x.grad, exact(dy) * bits_of(mask, x.shape) * 2)


def test_a_seeded_mask_depends_only_on_its_arguments():
    def mask(seed, offset, p=0.25):
        return torch_npu._npu_dropout_gen_mask(rand(1), [99, 101], p, seed, offset).cpu()

    assert torch.equal(mask(1, 0), mask(1, 0))
    for other in (mask(2, 0), mask(1, 4)):
        kept_by_both = bits_of(other & mask(1, 0), [9999]).double().mean()
        assert kept_by_both.item() == pytest.approx(0.75**2, abs=0.03)
    assert bits_of(mask(1, 0, p=0.0), [9999]).all()
    assert not mask(1, 0, p=1.0).any()


def test_dropout_with_byte_mask():
    x = torch.ones(1000, device="npu")
    assert torch_npu.dropout_with_byte_mask(x, 0.5, False) is x
    assert set(torch_npu.dropout_with_byte_mask(x, 0.5, True).tolist()) == {0, 2}


@pytest.mark.parametrize("dim", [-1, 2])
def test_dropout_with_add_softmax(dim):
    use_chip("A2", lenient=True)
    x, addend, dy = (rand(2, 3, 5, 7, grad=grad) for grad in (True, True, False))
    mask, softmax, y = torch_npu.npu_dropout_with_add_softmax(x, addend, 0.5, 0.25, dim)
    assert mask.shape == (256,)
    assert 0 < mask.sum() < 210
    leaves = [exact(x), exact(addend)]
    expected = (0.5 * leaves[0] + leaves[1]).softmax(dim)
    dropped = expected * mask.cpu()[:210].view_as(x) / 0.75
    gradients = torch.autograd.grad(y, [x, addend], dy)
    wanted = torch.autograd.grad(dropped, leaves, exact(dy))
    for result, value in zip([softmax, y, *gradients], [expected, dropped, *wanted], strict=True):
        assert_close(result, value)
