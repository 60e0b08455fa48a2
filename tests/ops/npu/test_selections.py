"""Gathers, scatters, fills and copies, and the small operators beside them."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
def test_gather_sparse_index(dtype):
    inputs = [rand(5, 3, 4, dtype=dtype, grad=True), torch.randint(5, (30, 20)).int().npu()]
    dy = rand(30, 20, 3, 4, dtype=dtype)
    compare(torch_npu.npu_gather_sparse_index, lambda x, i: x[i.long()], inputs, [dy])


@pytest.mark.parametrize("dtype", [torch.int64, torch.half])
def test_index_add(dtype):
    x, source, index = torch.randint(9, (5, 4)), torch.randint(9, (7, 4)), torch.randint(5, (7,))
    expected = x + 3 * F.one_hot(index, 5).T @ source
    arguments = [x.to(dtype).npu(), index.npu(), source.to(dtype).npu()]
    assert torch.equal(torch_npu._npu_index_add(*arguments, alpha=3).cpu().long(), expected)
    assert torch_npu._npu_index_add_(*arguments, alpha=3) is arguments[0]
    assert torch.equal(arguments[0].cpu().long(), expected)


def test_scatter():
    x, updates = torch.zeros(3, 2).npu(), torch.tensor([5.0, 7.0]).npu()
    indices = torch.tensor([2, 0]).int().npu()
    expected = [[0, 7], [0, 0], [5, 0]]
    assert torch_npu.npu_scatter(x, indices, updates, 0).tolist() == expected
    assert torch_npu.npu_scatter(x, indices[None], updates[None], -2).tolist() == expected
    assert torch.equal(torch_npu.npu_scatter(x, indices[:0], updates[:0], 0), x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((6,), 0), ((6, 7), 0), ((6, 7), -1), ((6, 7, 8), 1), ((6, 7, 8), 2)]
)
def test_masked_fill_range(shape, axis):
    x, values = torch.randn(shape), torch.randn(2)
    start, end = torch.randint(7, (2, 2, 3), dtype=torch.int32)
    by_row = len(shape) > 1 and axis % len(shape) == len(shape) - 1
    expected = x.clone()
    for place in itertools.product(*map(range, shape)):
        for i, j in itertools.product(range(2), range(3)):
            if start[i, j] <= place[axis] < end[i, j] and (place[0] == j or not by_row):
                expected[place] = values[i]
    y = torch_npu.npu_masked_fill_range(x.npu(), start.npu(), end.npu(), values.npu(), axis)
    assert torch.equal(y.cpu(), expected)


@pytest.mark.parametrize("count", [20, 300])
def test_random_choice_with_mask(count):
    def choose(*seeds):
        return [t.tolist() for t in torch_npu.npu_random_choice_with_mask(x.npu(), count, *seeds)]

    x = torch.rand(10, 20) < 0.5
    places, valid = choose(5, 1)
    chosen = min(count, int(x.sum()))
    assert valid == [True] * chosen + [False] * (count - chosen)
    assert len({(i, j) for i, j in places[:chosen] if x[i, j]}) == chosen
    assert places[chosen:] == [[0, 0]] * (count - chosen)
    assert choose(5, 1)[0] == places != choose(5, 2)[0]
    assert choose() != choose()


def test_copies_by_address():
    x = torch.arange(12.0).npu()
    assert torch_npu.npu_reshape(x, [2, 6]).tolist() == [[*range(6)], [*range(6, 12)]]
    assert torch_npu.npu_stride_copy(x, [2, 3], [1, 4], 1).tolist() == [[1, 5, 9], [2, 6, 10]]
    assert torch_npu.copy_memory_(x[1:5].view(2, 2), x).tolist() == [[0, 1], [2, 3]]
    torch_npu.npu_view_copy(x[6::2], -x[1:4], False)
    torch_npu.one_(x[7::4])
    assert x.tolist() == [0, 0, 1, 2, 3, 5, 0, 1, -1, 9, -2, 1]


def test_stride_add():
    x, other = rand(2, 40, 3, 3), rand(2, 64, 3, 3)
    expected = F.pad(exact(x), [0, 0, 0, 0, 0, 8])[:, 16:] + exact(other)[:, 32:]
    assert_close(torch_npu.npu_stride_add(x, other, 1, 2, 2), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_cross_entropy_with_logits(dtype):
    compare(
        torch_npu.npu_softmax_cross_entropy_with_logits,
        lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
        [rand(5, 7, dtype=dtype, grad=True), rand(5, 7, dtype=dtype).abs()],
        [rand(5, dtype=dtype)],
    )


def test_batch_norm_gather_stats_update():
    parts, running = [rand(2, 4, 5), rand(3, 4, 5)], [rand(4), rand(4).abs()]
    whole, expected = exact(torch.cat(parts)), [exact(values) for values in running]
    _, *statistics = torch.native_batch_norm(whole, None, None, *expected, True, 0.3, 1e-3)
    sums = map(
        torch.stack, zip(*(torch_npu.batch_norm_reduce(x, 1e-3) for x in parts), strict=True)
    )
    counts = torch.tensor([10.0, 15.0]).npu()
    results = torch_npu.batch_norm_gather_stats_update(parts[0], *sums, *running, 0.3, 1e-3, counts)
    for result, value in zip([*results, *running], statistics + expected, strict=True):
        assert_close(result, value)


@pytest.mark.parametrize(
    ("dtype", "plain"),
    [(torch.qint8, torch.int8), (torch.quint8, torch.uint8), (torch.qint32, torch.int32)],
)
def test_affine_quantisation(dtype, plain):
    x, scales, zeros = torch.randn(3, 4, 5) * 50, 2.0 ** -torch.arange(4), torch.arange(4) * 9
    result, limits = torch.empty(x.shape, dtype=plain).npu(), torch.iinfo(plain)
    expected = (x.double() / scales[:, None] + zeros[:, None]).round().clamp(limits.min, limits.max)
    torch_npu._quantize_per_channel_impl(
        x.npu(), scales.npu(), zeros.npu(), 1, dtype, result=result
    )
    assert torch.equal(result.cpu().double(), expected)
    torch_npu._quantize_per_tensor_impl(
        x[:, 2].npu(), scales[2].npu(), zeros[2].npu(), dtype, result=result[:, 0]
    )
    assert torch.equal(result[:, 0].cpu().double(), expected[:, 2])
