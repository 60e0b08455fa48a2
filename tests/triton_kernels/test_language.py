"""Triton kernels compute what Triton's language defines, and what triton-ascend adds to it."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice as stock_libdevice
from triton.language.extra.cann import extension, libdevice

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


@triton.jit
def apply(x_ptr, y_ptr, out_ptr, function: tl.constexpr, N: tl.constexpr):
    lanes = tl.arange(0, N)
    tl.store(out_ptr + lanes, function(tl.load(x_ptr + lanes), tl.load(y_ptr + lanes)))


def mapped(function, x, y=None, dtype=None):
    out = torch.empty(x.shape, dtype=dtype or x.dtype, device="npu")
    apply[(1,)](x.npu(), (x if y is None else y).npu(), out, triton.jit(function), x.numel())
    return out.cpu()


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_each_step_is_rounded_to_its_dtype(dtype):
    def steps(x, y):
        return tl.abs(-(x * y + 1.5) - y)

    x, y = torch.randn(2, 100).to(dtype)
    same(mapped(steps, x, y), (-(x * y + 1.5) - y).abs())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int8, torch.int64])
def test_comparisons_give_masks(dtype):
    def masks(x, y):
        return ((x < y) & (x > -1)) | ((x == y) and not (y >= 2))

    x, y = (torch.randn(2, 99) * 2).round().to(dtype)
    same(mapped(masks, x, y, torch.bool), (x < y) & (x > -1) | (x == y) & (y < 2))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, *FLOAT8])
def test_casts_round_to_even(dtype):
    def identity(x, y):
        return x

    x = torch.cat([torch.randn(500) * 20, torch.arange(512, 1024) / 256, torch.randn(99) * 1e-3])
    same(mapped(identity, x, dtype=dtype).float(), x.to(dtype).float())
    same(mapped(identity, x.to(dtype), dtype=torch.float32), x.to(dtype).float())


def test_casts_that_truncate_and_saturate():
    def towards_zero(x, y):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    def saturating(x, y):
        return x.cast(tl.int8, overflow_mode="saturate")

    x = torch.randn(200) * 100
    same(mapped(towards_zero, x), (x.view(torch.int32) & ~0xFFFF).view(torch.float32))
    same(mapped(saturating, x), x.clamp(-128, 127).trunc())
    same(mapped(saturating, x.int()), x.int().clamp(-128, 127))


def test_integers_divide_towards_zero_and_keep_their_sign():
    def divide(x, y):
        return x // y * 1000 + x % y + (x.to(tl.uint32) >> 31).to(tl.int32)

    x, y = torch.randint(-99, 99, (64,)).int(), torch.randint(1, 9, (64,)).int()
    same(mapped(divide, x, y), x.div(y, rounding_mode="trunc") * 1000 + x.fmod(y) + (x < 0))


def test_maximum_ignores_nan_unless_told():
    def ignoring(x, y):
        return tl.maximum(x, y)

    def propagating(x, y):
        return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)

    x, y = torch.tensor([[1, torch.nan, 3], [2, 5, torch.nan]])
    same(mapped(ignoring, x, y), x.fmax(y))
    same(mapped(propagating, x, y), x.maximum(y))


def test_counters_and_assigned_numbers_are_tensors():
    def counting(x, y):
        total = 0
        for i in range(-7, 0, 2):
            total += (i // 2).to(tl.int32)
        for j in tl.static_range(1, 3):
            total += tl.sum(tl.arange(0, 2 * j))
        while total < 5:
            total += min(total * total, 4)
        return x + (total if total > 0 else 0)

    same(mapped(counting, torch.zeros(1)), torch.tensor([6.0]))


def test_reductions_and_scans():
    def standard(x, y):
        return tl.cumsum(x, 0, reverse=True) + x.max(0) + tl.argmin(x, 0) + tl.sum(y)

    x = torch.randint(-9, 9, (37,)).float()
    same(mapped(standard, x), x.flip(0).cumsum(0).flip(0) + x.max() + x.argmin() + x.sum())

    @triton.jit
    def compose(a, b, c, d):
        return a * c, b * c + d

    @triton.jit
    def larger(a, b):
        if a > b:
            return a
        return b

    def own(x, y):
        _, states = tl.associative_scan((y, x), 0, compose)
        return states + tl.reduce(x, 0, larger) + tl.reduce((y, x), 0, compose)[1]

    y, states = torch.randint(-1, 2, (37,)).float(), [0]
    for a, b in zip(y, x, strict=True):
        states.append(states[-1] * a + b)
    same(mapped(own, x, y), torch.tensor(states[1:]) + x.max() + states[-1])


def test_functions_of_floats():
    def functions(x, y):
        rounded = libdevice.nearbyint(x) + 10 * libdevice.round(x)
        return rounded + stock_libdevice.tanh(y) + tl.erf(y) + tl.sigmoid(y)

    x, y = torch.tensor([0.5, 1.5, -2.5, 0.4]), torch.randn(4)
    wanted = torch.tensor([10, 22, -32, 0]) + y.tanh() + y.erf() + y.sigmoid()
    torch.testing.assert_close(mapped(functions, x, y), wanted)


def test_slices_and_sorting():
    def slices(x, y):
        with extension.scope(core_mode="vector"):
            odd = extension.extract_slice(x, (1,), (3,), (2,))
            extension.compile_hint(odd, "any")
            x = extension.insert_slice(y, odd, [2], [3], [1])
        return extension.sort(x, descending=True) + extension.get_element(y, (5,))

    x, y = torch.randn(2, 6)
    wanted = torch.cat([y[:2], x[1::2], y[5:]]).sort(descending=True).values + y[5]
    same(mapped(slices, x, y), wanted)

    def overhanging(x, y):
        return extension.extract_slice(x, (4,), (6,), (1,))

    same(mapped(overhanging, x), torch.cat([x[4:], torch.zeros(4)]))

    def past_the_end(x, y):
        return extension.insert_slice(x, y, (4,), (6,), (1,))

    with pytest.raises(IndexError, match=r"inside a block of shape \[6\], but has offsets \[4\]"):
        mapped(past_the_end, x)


@triton.autotune([triton.Config({"BLOCK": n}, num_warps=2) for n in (24, 16)], key=["m"])
@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, m, n, k, SUMS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    a = tl.make_block_ptr(a_ptr, (m, k), (k, 1), (row, 0), (BLOCK, BLOCK), (1, 0))
    b = tl.make_block_ptr(b_ptr, (n, k), (k, 1), (column, 0), (BLOCK, BLOCK), (1, 0))
    sums = tl.zeros((BLOCK, BLOCK), SUMS)
    for _ in tl.range(tl.cdiv(k, BLOCK), num_stages=2):
        sums += tl.dot(tl.load(a, boundary_check=(0, 1)), tl.load(b, boundary_check=(0, 1)).T)
        a, b = tl.advance(a, (0, BLOCK)), b.advance((0, BLOCK))
    c = tl.make_block_ptr(c_ptr, (m, n), (n, 1), (row, column), (BLOCK, BLOCK), (1, 0))
    tl.store(c, sums.to(c.dtype.element_ty), boundary_check=(0, 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int8])
def test_a_tuned_matmul_on_block_pointers(dtype):
    a, b = torch.randint(-128, 128, (50, 70)).to(dtype), torch.randint(-9, 9, (30, 70)).to(dtype)
    c = torch.empty(50, 30, device="npu")

    def grid(meta):
        return triton.cdiv(50, meta["BLOCK"]), triton.cdiv(30, meta["BLOCK"])

    sums = tl.int32 if dtype == torch.int8 else tl.float32
    matmul[grid](a.npu(), b.npu(), c, 50, 30, 70, sums, multibuffer=False)
    same(c.cpu().double(), a.double() @ b.double().T)


def test_atomics_take_turns():
    @triton.jit
    def histogram(bins_ptr, x_ptr, counts_ptr, peaks_ptr, turns_ptr):
        lanes = tl.program_id(0) * 20 + tl.arange(0, 20)
        bins = tl.load(bins_ptr + lanes)
        tl.store(turns_ptr + lanes, tl.atomic_add(counts_ptr + bins, 1))
        tl.atomic_max(peaks_ptr + bins, tl.load(x_ptr + lanes))

    bins, x = torch.arange(60) % 4, torch.randn(60) - 1
    counts, peaks, turns = (
        torch.zeros(4).int().npu(),
        torch.full((4,), -9.0).npu(),
        bins.int().npu(),
    )
    histogram[(3,)](bins.npu(), x.npu(), counts, peaks, turns)
    assert counts.tolist() == [15] * 4
    same(peaks.cpu(), x.view(15, 4).amax(0))
    same(turns.cpu().view(15, 4).sort(0).values, torch.arange(15).int()[:, None].expand(15, 4))


def test_random_numbers_are_philox():
    def draw(x, y):
        return tl.randint(0, x).to(tl.int32, bitcast=True)

    # Philox4x32-10's published answer for a key and a counter of zeros.
    assert mapped(draw, torch.zeros(1).int()).item() == 0x6627E8D5


def test_a_function_that_is_missing_is_a_gap():
    def missing(x, y):
        return libdevice.j0(x)

    with pytest.raises(NotImplementedError, match="does not implement j0 in a Triton kernel"):
        mapped(missing, torch.ones(1))


@pytest.mark.parametrize("width", [5, 70000])
def test_programs_that_part_ways_store_once(width):
    @triton.jit
    def ragged(counts_ptr, x_ptr, WIDTH: tl.constexpr):
        program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        row = x_ptr + program * WIDTH + tl.arange(0, WIDTH)
        tl.store(row, tl.load(row) + 1)
        count = tl.load(counts_ptr + program)
        if count == 3:
            return
        for i in range(program, program + count):
            tl.store(row, tl.load(row) * 2 + i)

    counts, x = torch.randint(0, 5, (12,)), torch.randint(0, 9, (12, width))
    got = x.npu()
    ragged[(3, 4)](counts.npu(), got, width)
    x += 1
    for program, count in enumerate(counts.tolist()):
        for i in range(count * (count != 3)):
            x[program] = x[program] * 2 + program + i
    same(got.cpu(), x)


def test_each_program_has_its_own_blocks():
    @triton.jit
    def shuffle(x_ptr, out_ptr):
        lanes = tl.program_id(0) * 16 + tl.arange(0, 16)
        x = tl.load(x_ptr + lanes)
        even, odd = x.reshape(8, 2).split()
        joined = tl.join(odd, tl.arange(0, 8)).T.reshape(16)
        picked = tl.gather(joined, 15 - tl.arange(0, 16), 0)
        tl.store(out_ptr + lanes, tl.sort(x) + picked + tl.histogram(even, 16) + tl.argmax(x, 0))

    x = torch.randint(0, 16, (5, 16)).int()
    out = torch.empty_like(x).npu()
    shuffle[(5,)](x.npu(), out)
    joined = torch.cat([x[:, 1::2], torch.arange(8).expand(5, 8)], 1)
    counts = torch.nn.functional.one_hot(x[:, ::2].long(), 16).sum(1)
    same(out.cpu().long(), x.sort().values + joined.flip(1) + counts + x.argmax(1, keepdim=True))


def test_a_lock_is_taken_in_turn():
    @triton.jit
    def count(lock_ptr, total_ptr):
        while tl.atomic_cas(lock_ptr, 0, 1) == 1:
            pass
        tl.store(total_ptr, tl.load(total_ptr) + tl.program_id(0))
        tl.atomic_xchg(lock_ptr, 0)

    lock, total = torch.zeros(2, 1).int().npu()
    count[(9,)](lock, total)
    assert total.item() == 36
