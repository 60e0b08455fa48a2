import math
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.norm_support import assert_close, exact, rand
from support import FLOATS, use_chip

OPERATORS = [torch.var, torch.std, torch.var_mean, torch.std_mean]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def compare(x, *args, **options):
    for operator in OPERATORS:
        results = as_tuple(operator(x, *args, **options))
        expected = as_tuple(operator(exact(x), *args, **options))
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value, x.dtype if value.is_complex() else x.dtype.to_real())


@st.composite
def reductions(draw):
    """A permuted, sliced and expanded view, and some of its dimensions."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 8, 19]), min_size=1, max_size=4))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    x = rand(*shape, dtype=draw(st.sampled_from(FLOATS)), mean=3)
    x = x[tuple(slice(None, None, step) for step in steps)]
    x = x.expand([5 if size == 1 and draw(st.booleans()) else size for size in x.shape])
    x = x.permute(draw(st.permutations(range(x.dim()))))
    dims = draw(st.lists(st.integers(0, x.dim() - 1), unique=True))
    return x, [dim - draw(st.sampled_from([0, x.dim()])) for dim in dims]


@settings(max_examples=150)
@given(reductions(), st.sampled_from([0, -2, 0.5, False]), st.booleans())
def test_any_dimensions_of_any_view(reduction, correction, keepdim):
    compare(*reduction, correction=correction, keepdim=keepdim)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64, torch.complex64])
def test_older_overloads_and_other_dtypes(dtype):
    x = torch.randn(5, 33, dtype=dtype).npu()
    compare(x)
    compare(x, False)
    compare(x, 1, True, True)
    compare(x, 0, correction=2.0)


@pytest.mark.parametrize("dim", [None, 0, -1, (0, 2)])
def test_large_mean_and_outlier_on_every_instruction_set(dim, isa):
    torch.set_num_threads(2)
    x = rand(20, 70, 101, mean=1e4)
    for _ in range(2):
        actual = torch.var_mean(x, dim)
        expected = torch.var_mean(exact(x), dim)
        torch.testing.assert_close([*map(exact, actual)], [*expected], rtol=2e-6, atol=0)
        x[0, 0, 0] = 1e9


def test_nan_and_infinity():
    x = torch.tensor([[1, math.inf, 2], [1, math.nan, 2], [math.inf, -math.inf, 0], [1, 2, 3]])
    variance, mean = torch.var_mean(x.npu(), 1)
    assert_close(variance, torch.tensor([math.nan, math.nan, math.nan, 1]).double())
    assert_close(mean, x.double().mean(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize(
    ("count", "correction", "spread"),
    [
        (0, 1, math.nan),
        (0, -1, math.nan),
        (1, 1, math.nan),
        (1, 0, 0),
        (2, 2, math.inf),
        (3, 7, math.inf),
    ],
)
def test_too_few_elements(count, correction, spread, dtype):
    x = torch.full((2, count), 3, dtype=dtype, device="npu")
    expected = torch.tensor([[spread] * 2, [3 if count else math.nan] * 2]).double()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for operator in OPERATORS:
            results = torch.stack(as_tuple(operator(x, 1, correction=correction)))
            assert_close(results, expected[: len(results)])


@pytest.mark.parametrize("operator", OPERATORS)
def test_too_few_elements_do_not_saturate(operator):
    use_chip("310P")
    x = torch.tensor([[-60000.0, 60000, 0]]).half().npu()
    assert as_tuple(operator(x, 0))[0].cpu().isnan().all()
    assert as_tuple(operator(x, correction=3))[0].item() == math.inf
    assert not torch.npu.get_npu_overflow_flag()
    assert as_tuple(operator(x, correction=2))[0].item() == 65504


def test_a_fractional_correction_ignores_the_switch_for_fallbacks(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_FALLBACK_CPU_DISABLE", "1")
    use_chip("A2")
    compare(rand(4), correction=0.5)


def test_scalars_and_empty_results():
    assert torch.std(rand(), 0).isnan()
    assert torch.var_mean(torch.tensor(2.0).npu(), -1, correction=0) == (0, 2)
    assert torch.var(rand(0, 3), 1, keepdim=True).shape == (0, 1)


def test_other_corrections_follow_pytorch():
    x = torch.ones(2, 3, device="npu")
    for correction in (3.5, math.inf, 1e30):
        with pytest.warns(UserWarning, match="degrees of freedom"):
            assert torch.var(x, 1, correction=correction).isnan().all()
    with pytest.raises(IndexError):
        torch.var(x, 2, correction=0.5)
    out = torch.empty(2, dtype=torch.float64, device="npu")
    assert torch.var(x, 1, correction=0.5, out=out).tolist() == [0, 0]


@pytest.mark.parametrize("operator", [torch.var, torch.std])
def test_out(operator):
    x = rand(4, 30)
    for out in (rand(4), rand(0), rand(8)[::2]):
        assert operator(x, 1, out=out) is out
        assert_close(out, operator(exact(x), 1))
    for out, message in [
        (rand(4, dtype=torch.float64), r"(?s)out must be float32.*ERR01002"),
        (torch.empty(4), "same device"),
        (x[0, :4], "single memory location"),
        (x, r"(?s)cannot be resized.*ERR01001"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            operator(x, 1, out=out)


@pytest.mark.parametrize("operator", OPERATORS)
def test_bad_arguments(operator):
    x = rand(4, 5)
    for call, message in [
        (lambda: operator(x, 2), r"(?s)out of range.*but got 2.*ERR01001"),
        (lambda: operator(x, (1, -1)), "multiple times"),
        (lambda: operator(x.int()), "only support floating point"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_a_correction_beyond_int32():
    x = rand(4, 5)
    assert torch.var(x, correction=2**31).item() == float("inf")
    expected = x.cpu().double().var(correction=-(2**32))
    torch.testing.assert_close(
        torch.var(x, correction=-(2**32)).cpu(), expected.float(), atol=0, rtol=1e-5
    )


def test_the_older_kernels():
    x = rand(4, 5, dtype=torch.bfloat16)
    torch.npu.set_compile_mode(jit_compile=True)
    for operator in (torch.var, torch.var_mean):
        with pytest.raises(RuntimeError, match=r"(?s)must be float16 or float32.*ERR01002"):
            operator(x)
        with pytest.raises(IndexError):
            operator(x.float(), 2)
    with pytest.raises(RuntimeError, match="ERR01001"):
        torch.std(x, 2)
    assert_close(torch.std(x), torch.std(exact(x)))
    use_chip("910A", lenient=True)
    compare(x)


@pytest.mark.parametrize("operator", OPERATORS)
def test_gradients(operator):
    x = rand(3, 4, 20, grad=True)
    exact_x = exact(x)
    for tensor in (x, exact_x):
        sum(result.square().sum() for result in as_tuple(operator(tensor, (0, 2)))).backward()
    assert_close(x.grad, exact_x.grad)
