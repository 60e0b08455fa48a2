"""The three products that are fused with a collective, against float64."""

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from support import use_chip
from torch._subclasses import FakeTensorMode

M, K, N = 8, 256, 10


def hcom():
    return dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank())


def each_rank(*shape, dtype, scale=1.0):
    """Every rank's tensor in float64, and this rank's on the device. All draw the same."""
    shape = (dist.get_world_size(), *shape)
    values = (
        torch.randn(shape) * scale if dtype.is_floating_point else torch.randint(-128, 128, shape)
    )
    return values.to(dtype).double(), values[dist.get_rank()].to(dtype).npu()


def assert_near(actual, expected, dtype):
    """Each rank's share is rounded a few times, and may be as large as the largest result."""
    assert actual.dtype == dtype
    tolerance = 2 * torch.finfo(dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=tolerance)


@on_ranks(2, 4)
def test_floating_point(rank, size):
    for dtype in (torch.float16, torch.bfloat16):
        (a, x1), (b, x2) = each_rank(M, K, dtype=dtype), each_rank(N, K, dtype=dtype)
        (c, bias), (d, x3) = each_rank(N, dtype=dtype), each_rank(2, M // 2, N, dtype=dtype)
        b, x2 = b.mT, x2.t()
        total = (a @ b).sum(0)

        with torch.autocast("npu", torch.float16):
            assert_near(torch_npu.npu_mm_all_reduce_base(x1, x2, hcom()), total, dtype)
        result = torch_npu.npu_mm_all_reduce_base(x1.view(2, -1, K), x2, hcom(), bias=bias, x3=x3)
        assert_near(result, (total + c.sum(0)).view(2, -1, N) + d.sum(0), dtype)

        result = torch_npu.npu_mm_reduce_scatter_base(x1, x2, hcom(), size, bias=bias * 0)
        assert_near(result, total.chunk(size)[rank], dtype)

        result, gathered = torch_npu.npu_all_gather_base_mm(x1, x2, hcom(), size)
        assert_near(result, a.flatten(0, 1) @ b[rank], dtype)
        assert torch.equal(gathered.cpu().double(), a.flatten(0, 1))
    assert not torch_npu.npu_all_gather_base_mm(x1, x2, hcom(), size, gather_output=False)[
        1
    ].numel()


@on_ranks(2)
def test_quantised(rank, size):
    half = torch.float16
    (a, x1), (b, x2) = each_rank(M, K, dtype=torch.int8), each_rank(K, N, dtype=torch.int8)
    (r, rows), (c, bias) = each_rank(M, 1, dtype=torch.float32), each_rank(N, dtype=torch.int32)
    s, scale = each_rank(1, N, dtype=torch.float32, scale=1e-3)

    result = torch_npu.npu_mm_all_reduce_base(
        x1, x2, hcom(), bias=bias * 100, dequant_scale=scale, pertoken_scale=rows.flatten()
    )
    assert_near(result, ((a @ b + c[:, None] * 100) * s * r).sum(0), half)
    packed = torch.tensor([2.0**-10]).view(torch.int32).long().npu()
    result = torch_npu.npu_mm_all_reduce_base(
        x1, x2.t().contiguous().t(), hcom(), dequant_scale=packed
    )
    assert_near(result, (a @ b).sum(0) / 1024, half)

    scales = {"x1_scale": rows, "x2_scale": scale, "comm_mode": "aiv"}
    result = torch_npu.npu_mm_reduce_scatter_base(x1, x2, hcom(), size, **scales, output_dtype=half)
    assert_near(result, (a @ b * s * r).sum(0).chunk(size)[rank], half)
    result, _ = torch_npu.npu_all_gather_base_mm(x1, x2, hcom(), size, **scales)
    assert_near(result, (a @ b[rank] * s[rank] * r).flatten(0, 1), torch.bfloat16)

    use_chip("A2", lenient=True)
    result = torch_npu.npu_mm_all_reduce_base(
        x1[:, :0], x2[:0], hcom(), bias=bias, dequant_scale=scale
    )
    assert_near(result, (c[:, None] * s).sum(0).expand(M, N), half)
    use_chip("A2")

    a, x1 = each_rank(M, K, dtype=half)
    for group_size, shape in [(0, (1, 1)), (0, (1, N)), (96, (3, N))]:
        s, scale = each_rank(*shape, dtype=half, scale=0.01)
        o, offset = each_rank(*shape, dtype=half, scale=10)
        result = torch_npu.npu_mm_all_reduce_base(
            x1,
            x2,
            hcom(),
            antiquant_scale=scale,
            antiquant_offset=offset,
            antiquant_group_size=group_size,
        )
        groups = torch.arange(K) // (group_size or K)
        assert_near(result, (a @ ((b + o[:, groups]) * s[:, groups])).sum(0), half)


def test_shapes_without_a_group():
    with FakeTensorMode():
        x1, x2 = (torch.empty(shape, device="npu").half() for shape in [(M, K), (K, N)])
        results = [
            torch_npu.npu_mm_all_reduce_base(x1[None], x2, "any"),
            torch_npu.npu_mm_reduce_scatter_base(x1, x2, "any", 4),
            *torch_npu.npu_all_gather_base_mm(x1, x2, "any", 4),
        ]
    assert [each.shape for each in results] == [(1, M, N), (2, N), (4 * M, N), (4 * M, K)]


@on_ranks(2)
def test_errors_and_refusals(rank, size):
    x1, x2 = torch.ones(M, K).half().npu(), torch.ones(K, N).half().npu()
    reduce, scatter = torch_npu.npu_mm_all_reduce_base, torch_npu.npu_mm_reduce_scatter_base
    name = hcom()
    for call, message in [
        (lambda: reduce(x1, x2, "other"), "hcom 'other' names no group"),
        (lambda: reduce(x1, x2[1:], name), r"but got \[8, 256\] and \[255, 10\]"),
        (lambda: reduce(x1.float(), x2.float(), name), "x1 must be float16, bfloat16 or int8"),
        (lambda: reduce(x1, x2.char(), name), "x2 must be float16, but got int8"),
        (lambda: reduce(x1.char(), x2.char(), name), "int8 inputs need dequant_scale"),
        (lambda: reduce(x1, x2, name, reduce_op="max"), "reduce_op must be 'sum'"),
        (lambda: reduce(x1, x2, name, x3=x2), r"x3 must have shape \[8, 10\]"),
        (lambda: reduce(x1, x2, name, antiquant_offset=x2[0]), "need antiquant_scale"),
        (lambda: reduce(x1, x2.char(), name, antiquant_scale=x2), r"scale must be \[1, 10\]"),
        (lambda: reduce(x1, x2, name, comm_quant_scale_1=x2), "needs dequant_scale"),
        (lambda: reduce(x1[: 1 + rank], x2, name), "ranks disagree on the size"),
        (lambda: scatter(x1, x2, name, 4), "world_size is 4, but the group .* has 2 ranks"),
        (lambda: scatter(x1, x2, name, 16), "world_size must be at most 8, but got 16"),
        (lambda: scatter(x1, x2, name, 6), "must be 2, 4, 8, 16 or 32, but got world_size=6"),
        (lambda: scatter(x1[1:], x2, name, 2), r"must divide the rows of self \(7\)"),
        (lambda: scatter(x1[:, :5], x2[:5], name, 2), "size 0 of x2 must be from 256 to 65534"),
        (lambda: reduce(x1.clone().requires_grad_(), x2, name).sum().backward(), "not implemented"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    use_chip("A3")
    with pytest.raises(RuntimeError, match="does not support npu_mm_all_reduce_base"):
        reduce(x1, x2, name)
    use_chip("A2", lenient=True)
    assert scatter(x1[:, :5], x2[:5], name, 2, bias=x2[0]).unique().tolist() == [12]
