"""torch_npu's small helpers, against NumPy and stock PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_npu
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from support import findings, use_chip

SHAPE = (2, 3, 4)

# Each helper's arguments after the tensor, and what it means.
MEANINGS = {
    "npu_slice": (([0, 1, 1], [1, 2, 2]), lambda x: x[:1, 1:, 1:3]),
    "npu_indexing": (([0, 0], [2, 9], [1, 2]), lambda x: x[:, ::2]),
    "npu_transpose": (([2, 0, 1],), lambda x: x.permute(2, 0, 1)),
    "npu_broadcast": (([2, *SHAPE],), lambda x: torch.stack([x, x])),
    "npu_sort_v2": ((-1, True), lambda x: x.sort(descending=True).values),
    "npu_confusion_transpose": (([1, 0], [6, 4], False), lambda x: x.reshape(6, 4).t()),
    "npu_pad": (([0, 1, 2, 0, 1, 3],), lambda x: F.pad(x, (1, 3, 2, 0, 0, 1))),
    "npu_mish": ((), lambda x: x * F.softplus(x).tanh()),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_values_and_gradients(name):
    arguments, meaning = MEANINGS[name]
    x = torch.randn(SHAPE, requires_grad=True)
    ours = x.detach().npu().requires_grad_()
    actual, expected = getattr(torch_npu, name)(ours, *arguments), meaning(x)
    assert actual.is_contiguous() and actual._base is not ours
    torch.testing.assert_close(actual.cpu(), expected)
    actual.square().sum().backward()
    expected.square().sum().backward()
    torch.testing.assert_close(ours.grad.cpu(), x.grad)


@pytest.mark.parametrize("name", list(MEANINGS)[:5])
def test_out_forms(name):
    arguments, meaning = MEANINGS[name]
    x, out = torch.randn(SHAPE), torch.empty(0, device="npu")
    getattr(torch_npu, name)(x.npu(), *arguments, out=out)
    assert torch.equal(out.cpu(), meaning(x))


@given(basic_indices(SHAPE, allow_newaxis=True))
def test_indexing_is_numpys(subscript):
    entries = subscript if isinstance(subscript, tuple) else (subscript,)
    slices = [
        it if isinstance(it, slice) else slice(it if isinstance(it, int) else 0, 0)
        for it in entries
    ]

    def mask(flags):
        return sum(flag << i for i, flag in enumerate(flags))

    x = np.arange(24).reshape(SHAPE)
    actual = torch_npu.npu_indexing(
        torch.from_numpy(x).npu(),
        [it.start or 0 for it in slices],
        [it.stop or 0 for it in slices],
        [it.step or 1 for it in slices],
        mask(it.start is None for it in slices),
        mask(it.stop is None for it in slices),
        mask(it is ... for it in entries),
        mask(it is None for it in entries),
        mask(isinstance(it, int) for it in entries),
    )
    np.testing.assert_array_equal(actual.cpu().numpy(), x[subscript], strict=True)


def test_confusion_transpose_can_transpose_first():
    x = torch.randn(SHAPE)
    actual = torch_npu.npu_confusion_transpose(x.npu(), [1, 0, 2], [3, 8], True)
    assert torch.equal(actual.cpu(), x.transpose(0, 1).reshape(3, 8))


def test_one_hot():
    classes = torch.tensor([2, 5, 0], dtype=torch.int32).npu()
    actual = torch_npu.npu_one_hot(classes, depth=3)
    assert (actual.dtype, actual.tolist()) == (torch.float32, [[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    assert torch_npu.npu_one_hot(classes, 0, 1, 0.5, -1).tolist() == [[-1, -1, 0.5]]


def test_one_hot_on_950_takes_the_type_of_its_values():
    use_chip("950")
    classes = torch.tensor([2, 4, 0])
    actual = torch_npu.npu_one_hot(classes.npu(), depth=-1)
    torch.testing.assert_close(actual.cpu(), F.one_hot(classes))
    actual = torch_npu.npu_one_hot(classes.npu(), -1, 6, 1.0, 0.0)
    torch.testing.assert_close(actual.cpu(), F.one_hot(classes, 6).float())


def test_missing_paddings_are_zero():
    x = torch.randn(SHAPE)
    assert torch.equal(torch_npu.npu_pad(x.npu(), [1, 2, 3]).cpu(), F.pad(x, (0, 0, 3, 0, 1, 2)))


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_have_int32_indices(name):
    x = torch.randn(SHAPE)
    values, indices = getattr(torch_npu, f"npu_{name}")(x.npu(), 1, True)
    expected = getattr(x, name)(1, True)
    torch.testing.assert_close((values.cpu(), indices.cpu()), (expected[0], expected[1].int()))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, math.inf])
def test_renorm_backward(p):
    x, grad = torch.randn(SHAPE), torch.randn(SHAPE)
    x[:, 0], x[0, 1, 0] = 0, 0
    x[:, 2] *= 0.001
    (expected,) = torch.autograd.grad(x.requires_grad_().renorm(p, 1, 0.5), x, grad)
    actual = torch_npu.npu_renorm_backward(grad.npu(), x.detach().npu(), p, -2, 0.5)
    torch.testing.assert_close(actual.cpu(), expected)


def test_mish_backward():
    x, grad = torch.randn(9, requires_grad=True), torch.randn(9)
    actual = torch_npu.npu_mish_backward(grad.npu(), x.detach().npu())
    torch.testing.assert_close(actual.cpu(), torch.autograd.grad(F.mish(x), x, grad)[0])


def test_batch_norm_reduce_sums_in_float32():
    x = torch.randn(SHAPE).mul(300).half()
    sums = [it.cpu() for it in torch_npu.batch_norm_reduce(x.npu(), 1e-5)]
    torch.testing.assert_close(sums, [x.double().pow(k).sum((0, 2)).float() for k in (1, 2)])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("npu_slice", ([0], [1]), "an entry for each of the 3"),
        ("npu_slice", ([0, 2, 0], [1, 2, 1]), "must lie within"),
        ("npu_indexing", ([0], [1], [0]), "stride cannot be 0"),
        ("npu_indexing", ([0] * 4, [1] * 4, [1] * 4), "4 dimensions are indexed"),
        ("npu_indexing", ([0, 0], [1, 1], [1, 1], 0, 0, 3), "one bit set"),
        ("npu_pad", ([0, 0, 0, 0, 0, -1],), "cannot be negative"),
        ("npu_one_hot", (-1, -1), "depth cannot be negative"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(RuntimeError, match=f"{name}: .*{message}"):
        getattr(torch_npu, name)(torch.ones(SHAPE).npu(), *arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_linear_and_its_gradients(dtype):
    values = [torch.randn(sizes).to(dtype) for sizes in ((5, 7), (3, 7), (3,))]
    actual = [value.npu().requires_grad_() for value in values]
    exact = [value.double().requires_grad_() for value in values]
    gradient = torch.randn(5, 3).to(dtype)
    y, expected = torch_npu.npu_linear(*actual), torch.nn.functional.linear(*exact)
    y.backward(gradient.npu())
    expected.backward(gradient.double())
    explicit = torch_npu.npu_linear_backward(gradient.npu(), *actual[:2])
    results = [y, *(leaf.grad for leaf in actual), *explicit]
    references = [expected, *(leaf.grad for leaf in exact + exact[:2])]
    for result, reference in zip(results, references, strict=True):
        torch.testing.assert_close(result.cpu(), reference.to(dtype))


def test_linear_takes_integers_and_only_matrices():
    x, weight = torch.randint(9, (2, 4, 6), dtype=torch.int32)
    assert torch.equal(torch_npu.npu_linear(x.npu(), weight.npu()).cpu(), x @ weight.T)
    with pytest.raises(RuntimeError, match=r"\[M, K\] and \[N, K\], but have shapes \[1, 4, 6\]"):
        torch_npu.npu_linear(x[None].npu(), weight.npu())


def test_float32_products_are_reported_under_their_own_names():
    use_chip("310P")
    x = torch.ones(2, 2, device="npu", requires_grad=True)
    with findings() as found:
        torch_npu.npu_bmmV2(torch_npu.npu_linear(x, x), x, []).backward(x)
    reported = {(finding.kind.value, finding.operator) for finding in found}
    assert reported == {("precision", "npu_linear"), ("precision", "npu_bmmV2")}
