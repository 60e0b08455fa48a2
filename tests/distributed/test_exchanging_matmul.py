"""Products that are fused with an all-to-all, and narrow floats in any collective, against float64.

Every rank draws the same operands for all ranks, and passes its own.
"""

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from support import findings, use_chip
from torch.utils._pytree import tree_map_only

E4M3, E8M0, HALF = torch.float8_e4m3fn, torch_npu.float8_e8m0fnu, torch.float16
M, K, N = 4, 64, 6


def run(name, *args, **kwargs):
    """Calls an operator with this rank's part of each tensor, and its group for `...`."""
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank())
    args = [hcom if each is ... else each for each in args]
    args, kwargs = tree_map_only(torch.Tensor, lambda t: t[dist.get_rank()].npu(), (args, kwargs))
    return getattr(torch_npu, name)(*args, **kwargs)


def assert_near(actual, expected):
    eps = max(2 * torch.finfo(actual.dtype).eps, 1e-5)
    tolerance = eps * expected.abs().max().item()
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=tolerance)


def microscaled(*sizes, axis):
    """float8 codes, their MX scales, and the values of both."""
    codes = torch.randn(sizes).to(E4M3)
    blocks = list(sizes)
    blocks[axis] //= 32
    exponents = torch.randint(125, 129, blocks)
    exact = codes.double() * (exponents - 127.0).exp2().repeat_interleave(32, axis)
    return codes, exponents.unflatten(axis, (-1, 2)).movedim(axis + 1, -1).byte(), exact


def narrow_floats_in_tensor_parallelism(rank, size):
    x1, x2 = torch.randn(size, M, K).to(E4M3), torch.randn(size, K, N).to(E4M3)
    s1, s2 = torch.randn(size, 2, 2), torch.randn(size, 2, 2)
    left = x1.double() * s1.repeat_interleave(2, 1).repeat_interleave(32, 2)
    right = x2.double() * s2.repeat_interleave(32, 1).repeat_interleave(4, 2)[..., :N]
    blocks = (x1, s1, left), (x2, s2, right), {"group_sizes": [2, 4, 32]}
    mx = microscaled(size, M, K, axis=2), microscaled(size, K, N, axis=1), {}
    for (x1, s1, left), (x2, s2, right), options in (blocks, mx):
        options["y_dtype"] = torch.float32
        total = (left @ right).sum(0)
        y = run(
            "npu_mm_all_reduce_base", x1, x2, ..., pertoken_scale=s1, dequant_scale=s2, **options
        )
        assert_near(y, total)
        options |= {"x1_scale": s1, "x2_scale": s2}
        y, _ = run("npu_quant_mm_reduce_scatter", x1, x2, ..., size, **options)
        assert_near(y, total.chunk(size)[rank])
        y, gathered, _ = run("npu_all_gather_quant_mm", x1, x2, ..., size, **options)
        assert_near(y, left.flatten(0, 1) @ right[rank])
        assert torch.equal(gathered.cpu().float(), x1.flatten(0, 1).float())

    x1, x2 = torch.randint(-9, 9, (size, M, K)).char(), torch.randint(-9, 9, (size, K, N)).char()
    scale = torch.rand(size, N).bfloat16()
    with findings() as found:
        transport = {"comm_quant_scale_1": scale, "comm_quant_scale_2": scale}
        y = run("npu_mm_all_reduce_base", x1, x2, ..., dequant_scale=scale, **transport)
    assert_near(y, (x1.double() @ x2.double() * scale[:, None]).sum(0))
    assert [finding.kind.value for finding in found] == ["precision"]


def rows_for_columns(rank, size):
    def joined(x):
        return torch.cat(list(x.chunk(size, 1)[rank]), 1)

    def stacked(y):
        return y.chunk(size, 2)[rank].flatten(0, 1)

    x1, wide, bias = (torch.randn(size, *shape).half() for shape in [(M, K), (size * K, N), (N,)])
    y, rows = run("npu_all_to_all_matmul", x1, wide, ..., size, bias)
    assert torch.equal(rows.cpu(), joined(x1))
    assert_near(y, joined(x1).double() @ wide[rank].double() + bias[rank])
    y = run("npu_matmul_all_to_all", x1, wide[:, :K], ..., size, bias)
    assert_near(y, stacked(x1.double() @ wide[:, :K].double() + bias[:, None]))

    x2, rows, columns = wide.to(E4M3), torch.randn(size, M), torch.randn(size, N)
    y, _ = run(
        "npu_all_to_all_quant_matmul", x1, x2, ..., size, x2_scale=columns, x1_quant_dtype=E4M3
    )
    scale = joined(x1).float().abs().amax(1, keepdim=True) / 448
    assert_near(
        y, (joined(x1) / scale).to(E4M3).double() * scale @ x2[rank].double() * columns[rank]
    )
    x1, x2 = x1.to(E4M3), x2[:, :K]
    y = run("npu_quant_matmul_all_to_all", x1, x2, ..., size, bias, rows, columns)
    sums = x1.double() @ x2.double() * rows[..., None] * columns[:, None]
    assert_near(y, stacked(sums + bias[:, None]))

    (x1, s1, left), (x2, s2, right) = (
        microscaled(size, M, K, axis=2),
        microscaled(size, size * K, N, axis=1),
    )
    options = {"x1_scale": s1, "x2_scale": s2, "x1_quant_mode": 6, "x2_quant_mode": 6}
    y, _ = run(
        "npu_all_to_all_quant_matmul",
        x1,
        x2,
        ...,
        size,
        x1_scale_dtype=E8M0,
        x2_scale_dtype=E8M0,
        **options,
    )
    assert_near(y, joined(left) @ right[rank])


def experts_there_and_back(rank, size):
    counts = torch.tensor(
        [[3, 0, 1, 2], [1, 2, 2, 1]]
    )  # Each rank's rows for each of four experts.
    experts = torch.stack([torch.arange(4).repeat_interleave(row) for row in counts])
    sent, received = counts[rank].tolist(), counts[:, 2 * rank : 2 * rank + 2].flatten().tolist()

    def arrivals(x, at):
        return torch.cat([x[experts == expert] for expert in (2 * at, 2 * at + 1)])

    def expected(x, weight):
        return (x.double()[:, :, None] @ weight.double().flatten(0, 1)[experts])[:, :, 0]

    def for_each_rank(x):
        return torch.stack([arrivals(x, at) for at in range(size)])

    x, weight = torch.randn(size, 6, K).half(), torch.randn(size, 2, N, K).half()
    options = {
        "mm_x": x,
        "mm_weight": weight[:, 0],
        "trans_gmm_weight": True,
        "trans_mm_weight": True,
    }
    y, shared, rows = run(
        "npu_alltoallv_gmm", x, weight, ..., size, sent, received, permute_out_flag=True, **options
    )
    assert torch.equal(rows.cpu(), arrivals(x, rank))
    assert_near(y, arrivals(expected(x, weight.mT), rank))
    assert_near(shared, x[rank].double() @ weight[rank, 0].double().t())
    y, _ = run("npu_gmm_alltoallv", for_each_rank(x), weight, ..., size, received, sent, **options)
    assert_near(y, expected(x, weight.mT)[rank])
    with pytest.raises(RuntimeError, match=r"recv_counts is \[3, 3, 0, 0\], but the ranks sent"):
        run("npu_alltoallv_gmm", x, weight, ..., size, sent, [3, 3, 0, 0], **options)

    (x, s1, left), (weight, s2, right) = (
        microscaled(size, 6, K, axis=2),
        microscaled(size, 2, K, N, axis=2),
    )
    modes = {f"{name}_quant_mode": 6 for name in ("gmm_x", "gmm_weight", "mm_x", "mm_weight")}
    options = {"mm_x": x, "mm_weight": weight[:, 1], "mm_x_scale": s1, "mm_weight_scale": s2[:, 1]}
    y, shared, _ = run(
        "npu_alltoallv_quant_gmm",
        x,
        weight,
        s1,
        s2,
        ...,
        size,
        sent,
        received,
        HALF,
        mm_y_dtype=HALF,
        **options,
        **modes,
    )
    assert_near(y, arrivals(expected(left, right), rank))
    assert_near(shared, left[rank] @ right[rank, 1])

    # In HiFloat8, 8 is 1 and 136 is -1.
    x, weight = torch.randint(2, (size, 6, K)), torch.randint(2, (size, 2, K, N))
    s1, s2 = torch.randn(size, 2), torch.randn(size, 1)
    options = {
        f"gmm_{name}_{key}": value
        for name in ("x", "weight")
        for key, value in [("quant_mode", 1), ("dtype", torch_npu.hifloat8)]
    }
    codes = (for_each_rank(8 + 128 * x).byte(), (8 + 128 * weight).byte())
    y, _ = run(
        "npu_quant_gmm_alltoallv", *codes, s1, s2, ..., size, received, sent, HALF, **options
    )
    assert_near(y, expected(1 - 2 * x, (1 - 2 * weight) * (s1 * s2)[..., None, None])[rank])


@on_ranks(2)
def test_two_ranks(rank, size):
    use_chip("950")
    narrow_floats_in_tensor_parallelism(rank, size)
    rows_for_columns(rank, size)
    experts_there_and_back(rank, size)
