import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import use_chip


def heads_of(rows, length, heads):
    return rows.unflatten(0, (-1, length)).unflatten(2, (heads, -1)).transpose(1, 2)


def rows_of(heads):
    return heads.transpose(1, 2).flatten(2).flatten(0, 1)


@pytest.mark.parametrize(
    ("dtype", "heads", "p", "given", "biased"),
    [
        (torch.float, 2, 0.25, True, True),
        (torch.float, 2, 0.25, False, False),
        (torch.half, 16, 0.0, False, True),
    ],
)
def test_multi_head_attention(dtype, heads, p, given, biased):
    use_chip("A2", lenient=dtype != torch.half)
    width, scores = heads * 16, (2, heads, 16, 32)
    rows = [rand(2 * length, width, dtype=dtype, grad=True) for length in (16, 32, 32)]
    weights = [(rand(width, width, dtype=dtype) / width**0.5).requires_grad_() for _ in range(4)]
    biases = [rand(width, dtype=dtype, grad=True) if biased else None for _ in range(4)]
    mask = rand(2, 1, 16, 32, dtype=dtype)
    bits = [torch_npu.npu_dropout_gen_mask(scores, p) if given else None]

    def operator(*t):
        results = torch_npu.npu_multi_head_attention(
            *t[:6], mask, *t[6:], bits[0], heads, 16, 32, 16, p, biased
        )
        assert not given or torch.equal(results[1], bits[0])
        bits[0] = results[1]
        return results[0]

    def reference(*t):
        q, k, v = (
            heads_of(F.linear(t[i], t[3 + i], t[7 + i]), len(t[i]) // 2, heads) for i in range(3)
        )
        kept = (bits[0].cpu()[:, None] >> torch.arange(8) & 1).view(scores)
        assert kept.double().mean().item() == pytest.approx(1 - p, abs=0.05)
        softmax = (q @ k.mT / 4 + exact(mask)).softmax(-1)
        return F.linear(rows_of(softmax * kept / (1 - p) @ v), t[6], t[10])

    leaves = [*rows, *weights, *biases]
    twins = [exact(leaf) for leaf in leaves]
    y, expected, dy = operator(*leaves), reference(*twins), rand(32, width, dtype=dtype)
    y.backward(dy)
    expected.backward(exact(dy))
    assert_close(y, expected, roundings=6)
    # The bias of the keys has no gradient but its terms' roundings.
    for leaf, twin in zip(leaves, twins, strict=True):
        if leaf is not None:
            assert_close(leaf.grad, twin.grad, roundings=12)


@pytest.mark.parametrize("keep", [1.0, 0.75])
def test_fused_attention_score(keep):
    use_chip("910A")
    qkv = [rand(2, 3, 16, 8, dtype=torch.half, grad=True) for _ in range(3)]
    mask, dy = rand(2, 1, 16, 16, dtype=torch.half), rand(32, 24, dtype=torch.half)
    torch.manual_seed(1)
    y, softmax, kept = torch_npu.npu_fused_attention_score_fwd(*qkv, mask, 0.3, keep)
    torch.manual_seed(1)
    assert torch.equal(torch_npu.npu_fused_attention_score(*qkv, mask, 0.3, keep), y)
    assert kept.cpu().double().mean().item() == pytest.approx(keep, abs=0.05)

    q, k, v = twins = [exact(leaf) for leaf in qkv]
    weights = (q @ k.mT * 0.3 + exact(mask)).softmax(-1)
    expected = rows_of(weights * kept.cpu().view_as(weights) / keep @ v)
    assert_close(softmax, weights)
    assert_close(y, expected, roundings=2)
    by_autograd = torch.autograd.grad(y, qkv, dy)
    as_rows = torch_npu.npu_fused_attention_score_grad(dy, softmax, *qkv, kept, 0.3, keep)
    for i, gradient in enumerate(torch.autograd.grad(expected, twins, exact(dy))):
        assert_close(by_autograd[i], gradient, roundings=4)
        assert torch_npu.get_npu_format(as_rows[i]) == 29
        assert_close(as_rows[i], rows_of(gradient), roundings=4)


def test_layernorm_and_projections():
    def reference(x, wq, wk, wv, gamma, beta, bq, bk, bv, length, heads, eps):
        norm = F.layer_norm(x, [24], gamma, beta, eps)
        projected = [norm @ wq + bq, norm @ wk, norm @ wv + bv]
        layers = [heads_of(rows, length, heads) for rows in projected]
        return norm, *layers, x.mean(1), x.var(1, correction=0)

    def operator(*arguments):
        return tuple(torch_npu.npu_fused_attention_layernorm_qkv_fwd(*arguments))

    matrices = [rand(10, 24), *(rand(24, 24) for _ in range(3))]
    vectors = [rand(24), rand(24), rand(24), None, rand(24)]
    compare(operator, reference, [*matrices, *vectors, 5, 3, 1e-3])


def test_gradients_of_the_projections():
    x, kernels, biases = rand(10, 24), rand(3, 24, 24), rand(3, 24)
    incoming, residual = rand(3, 10, 24), rand(10, 24)
    leaves = [exact(tensor).requires_grad_() for tensor in (x, kernels, biases)]
    projected = leaves[0] @ leaves[1] + leaves[2][:, None]
    dx, dkernels, dbiases = torch.autograd.grad(projected, leaves, exact(incoming))
    results = torch_npu.npu_fused_attention_qkv_grad(*incoming, *kernels, x, residual)
    for result, value in zip(results, [dx + exact(residual), *dkernels, *dbiases], strict=True):
        assert_close(result, value)
