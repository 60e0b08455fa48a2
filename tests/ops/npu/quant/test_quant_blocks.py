import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.quant_support import (
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    assert_microscaled,
    assert_rounded,
    assert_row_quantized,
    exponents_for,
    integers,
    microscaled,
    round_to,
    run,
    values_of,
)
from support import use_chip


@pytest.fixture(autouse=True)
def on_a_950():
    use_chip("950")


def varied(*sizes):
    """Each row has a magnitude of its own."""
    return (torch.randn(sizes) * torch.logspace(-20, 20, sizes[-2])[:, None]).bfloat16()


def tile_maxima(x, rows, columns):
    """Each tile's, and that for each value."""
    maxima = F.max_pool2d(x.double().abs()[None], (rows, columns), ceil_mode=True)[0]
    repeated = maxima.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return maxima, repeated[..., : x.shape[-2], : x.shape[-1]]


@pytest.mark.parametrize("mode", ["rint", "round", "floor"])
@pytest.mark.parametrize(("axis", "algorithm"), [(0, 0), (-1, 0), (-1, 1)])
@pytest.mark.parametrize("kind", [E4M3, E5M2, E2M1, E1M2])
def test_mx_quant_and_back(kind, axis, algorithm, mode):
    x = varied(36, 70)
    options = {"axis": axis, "dst_type": kind, "scale_alg": algorithm, "round_mode": mode}
    y, scales = run(torch_npu.npu_dynamic_mx_quant, x, **options)
    assert_microscaled(y, scales, x, kind, axis=axis, algorithm=algorithm, mode=mode)

    back = run(torch_npu.npu_anti_mx_quant, y, scales, axis=axis, src_type=kind)
    by_block = scales.movedim(axis % 2, -2).flatten(-2).double()
    factors = (2 ** (by_block - 127)).repeat_interleave(32, 1)[:, : x.shape[axis]]
    assert torch.equal(back, (values_of(y, kind) * factors.movedim(1, axis)).bfloat16())


def test_dual_axis():
    x = varied(2, 36, 70)
    results = run(torch_npu.npu_dynamic_mx_quant_with_dual_axis, x)
    assert_microscaled(*results[:2], x, E2M1)
    assert_microscaled(*results[2:], x, E2M1, axis=-2)


@pytest.mark.parametrize("kind", [E5M2, E2M1])
def test_grouped_mx_quant(kind):
    x, ends = varied(150, 6), torch.tensor([70, 70, 80, 150], dtype=torch.int32)
    y, scales = run(torch_npu.npu_grouped_dynamic_mx_quant, x, ends, dst_type=kind)
    assert scales.shape == (6, 6, 2) and not scales[2].any()
    for rows, pairs in [((0, 70), (0, 2)), ((70, 80), (3, 4)), ((80, 150), (4, 6))]:
        part = slice(*rows)
        assert_microscaled(y[part], scales[slice(*pairs)], x[part], kind, axis=0)


@pytest.mark.parametrize(("kind", "algorithm"), [(E4M3, 1), (E2M1, 0)])
def test_one_scale_for_each_tile(kind, algorithm):
    x = varied(2, 40, 70)
    options = {"dst_type": kind, "scale_alg": algorithm}
    y, by_row, by_column = run(torch_npu.npu_dynamic_block_mx_quant, x, **options)
    maxima = tile_maxima(x, 32, 32)[1]
    assert torch.equal(by_row, microscaled(maxima, kind, -1, algorithm)[1])
    assert torch.equal(by_column, microscaled(maxima, kind, -2, algorithm)[1])
    expected = round_to(x / 2 ** exponents_for(maxima, kind, algorithm), kind)
    assert torch.equal(values_of(y, kind), expected)


def test_two_levels():
    x = varied(3, 600)
    y, outer, inner = run(torch_npu.npu_dynamic_dual_level_mx_quant, x)
    maxima, repeated = tile_maxima(x, 1, 512)
    assert torch.equal(outer, (maxima / 6).float())
    assert_microscaled(y, inner, (x / (repeated / 6).float()).bfloat16(), E2M1)


@pytest.mark.parametrize(("rows", "width"), [(1, 256), (1, 130), (128, 200)])
def test_block_quant(rows, width):
    x = varied(2, 130, width)
    maxima, repeated = tile_maxima(x, rows, 128)
    y, scales = run(torch_npu.npu_dynamic_block_quant, x, row_block_size=rows)
    assert torch.equal(scales, (maxima / 127).float())
    assert_rounded(y, x / repeated * 127)
    y, _ = run(torch_npu.npu_dynamic_block_quant, x, row_block_size=rows, dst_type=E4M3)
    assert torch.equal(y.double(), round_to(x / (repeated / 448).float(), E4M3))


def test_bounds_on_block_scales():
    x = torch.tensor([[127.0, 3], [0, 0], [1016, 8]]).half()
    y, scales = run(torch_npu.npu_dynamic_block_quant, x, min_scale=3.0)
    assert scales.tolist() == [[3], [3], [8]] and y.tolist() == [[42, 1], [0, 0], [127, 1]]
    ends = torch.tensor([3], dtype=torch.int32)
    options = {"min_scale": 0.5, "dst_type": E4M3, "dst_type_max": 127.0}
    _, scales = run(torch_npu.npu_grouped_dynamic_block_quant, x, ends, **options)
    assert scales.tolist() == [[1], [0], [2], [0]]


def test_grouped_block_quant():
    x, ends = varied(200, 70), torch.tensor([130, 200], dtype=torch.int32)
    options = {"row_block_size": 128, "col_block_size": 64}
    y, scales = run(torch_npu.npu_grouped_dynamic_block_quant, x, ends, **options)
    maxima, repeated = zip(*(tile_maxima(part, 128, 64) for part in x.split(130)), strict=True)
    assert torch.equal(scales, (torch.cat(maxima) / 57344).float())
    assert torch.equal(y.double(), round_to(x / (torch.cat(repeated) / 57344).float(), E5M2))


def small(*sizes):
    """Their products are exact in float16."""
    return integers(*sizes, bound=3).half()


@pytest.mark.parametrize("kind", [torch.int8, torch.quint4x2])
def test_rotate_quant_to_integers(kind):
    use_chip("A2")
    x, rotation = small(5, 128), small(16, 16)
    y, scales = run(torch_npu.npu_rotate_quant, x, rotation, dst_dtype=kind)
    assert_row_quantized(y, scales, x.double() @ torch.block_diag(*[rotation.double()] * 8), kind)


@pytest.mark.parametrize("alpha", [0.5, 2.0])
def test_rotate_quant_with_microscaling(alpha):
    x, rotations = small(2, 3, 96), small(3, 32, 32)
    options = {"alpha": torch.tensor([alpha]), "dst_dtype": E4M3}
    y, scales = run(torch_npu.npu_rotate_quant, x, rotations, **options)
    exact = x.double() @ torch.block_diag(*rotations.double())
    limit = tile_maxima(exact, 1, 32)[1] * alpha
    assert_microscaled(y, scales, exact.clamp(-limit, limit), E4M3)
    assert scales.dtype == torch.float8_e8m0fnu


def test_kronecker_quant():
    x, left, right = small(3, 5, 16), small(5, 5), small(16, 16)
    exact = x.double().flatten(1) @ torch.kron(left.T.contiguous(), right).double()
    y, scales = run(torch_npu.npu_kronecker_quant, x, left, right, 0.75)
    torch.testing.assert_close(scales, exact.abs().amax(1).float() / (7 * 0.75))
    assert_rounded(y, (exact / scales[:, None]).view(x.shape), torch.quint4x2)
    y, scales = run(torch_npu.npu_kronecker_quant, x, left, right, dst_dtype=E2M1)
    assert_microscaled(y, scales, exact, E2M1)
