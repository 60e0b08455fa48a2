import pytest
import torch
import torch_npu
from ops.npu.serving.common import assert_rounded, call, half, interleave_rope
from support import FLOATS


def turned(x, entries, head_size, neox):
    """`entries` has each token's cosines and then sines. Pairs turn as complex numbers do."""
    heads = x.double().unflatten(1, (-1, head_size))
    covered = heads[..., : entries.size(1)]
    real, imaginary = covered.chunk(2, -1) if neox else (covered[..., 0::2], covered[..., 1::2])
    result = torch.complex(real, imaginary) * torch.complex(*entries.double().chunk(2, 1))[:, None]
    real.copy_(result.real)
    imaginary.copy_(result.imag)
    return heads.flatten(1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("neox", [True, False])
def test_rotary_embedding_turns_slices_of_a_projection_in_place(neox, dtype):
    projection, table = half(6, 5 * 24, dtype=dtype), half(9, 24, dtype=dtype)
    positions = torch.randint(9, (2, 3))
    after = projection.npu()
    query, key, _ = after.split([72, 24, 24], 1)
    torch_npu._npu_rotary_embedding(positions.npu(), query, key, 24, table.npu(), neox)
    assert_rounded(after[:, :96], turned(projection[:, :96], table[positions.flatten()], 24, neox))
    assert torch.equal(after[:, 96:].cpu(), projection[:, 96:])


@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize(
    ("sections", "order", "rows"),
    [
        (None, "default", None),
        ([0, 0, 0], "interleave", None),
        ([4, 7, 5], "default", [0] * 4 + [1] * 7 + [2] * 5),
        ([4, 4, 4, 4], "default", sorted([0, 1, 2, 3] * 4)),
        ([8, 4, 4], "interleave", [0, 1, 2] * 4 + [0] * 4),
    ],
)
def test_mrope(sections, order, rows, mode):
    query, key, table = half(5, 3 * 64), half(5, 64), half(9, 32)
    positions = torch.randint(9, (len(sections), 5) if rows else (5,))
    options = {"mrope_section": sections, "rotary_mode": mode, "cache_mode": order}
    results, _ = call(torch_npu.npu_mrope, positions, query, key, table, 64, **options)
    entries = table.gather(0, positions[rows * 2].T) if rows else table[positions]
    for result, x in zip(results, (query, key), strict=True):
        assert_rounded(result, turned(x, entries, 64, mode == "half"))


def test_a_position_must_be_in_the_table():
    with pytest.raises(RuntimeError, match="positions must hold values from 0 to 8, but entry 0"):
        call(torch_npu.npu_mrope, torch.tensor([9]), half(1, 32), half(1, 32), half(9, 32), 32)


@pytest.mark.parametrize("positions", [1, 5])
def test_interleave_rope(isa, positions):
    x = half(2, 3, 5, 100, dtype=torch.bfloat16).npu()[..., 36:]
    cos, sin = half(2, 2, 1, positions, 64, dtype=torch.bfloat16)
    result, _ = call(torch_npu.npu_interleave_rope, x, cos, sin)
    assert_rounded(result, interleave_rope(x.cpu(), cos, sin))
