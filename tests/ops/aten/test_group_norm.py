import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand, relayout
from support import FLOATS, use_chip

aten = torch.ops.aten
swish_grad = torch.ops.npu.npu_group_norm_swish_grad
SHAPES = [(5, 12), (3, 6, 23), (2, 60, 7, 7), (2, 9, 2, 3, 4)]
LAYOUTS = ["contiguous", "channels_last", "sliced"]


def arguments(shape, dtype=torch.float32, parameters=None, layout="contiguous"):
    x = relayout(rand(*shape, dtype=dtype, mean=0.5), layout).requires_grad_()
    return [x, *(rand(shape[1], dtype=parameters or dtype, grad=True) for _ in range(2))]


def native(x, weight, bias, groups=3, eps=1e-5):
    batch, channels, *rest = x.shape
    positions = torch.Size(rest).numel()
    x = x.contiguous() if x.is_cpu else x
    return torch.native_group_norm(x, weight, bias, batch, channels, positions, groups, eps)


def composed_swish(x, weight, bias, scale=1.0, eps=1e-5):
    z, mean, rstd = native(x, weight, bias, eps=eps)
    return z * torch.sigmoid(scale * z), mean, rstd


def compare(operator, reference, given, backward=True):
    exact_given = [exact(tensor) for tensor in given]
    results, expected = operator(*given), reference(*exact_given)
    for result, value in zip(results, expected, strict=True):
        assert_close(result, value, given[0].dtype)
    if not backward:
        return
    g = rand(*given[0].shape, dtype=given[0].dtype)
    results[0].backward(g)
    expected[0].backward(exact(g))
    for ours, theirs in zip(given, exact_given, strict=True):
        if ours is not None:
            assert_close(ours.grad, theirs.grad, roundings=3)  # The mean, and rstd twice.


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matches_float64(dtype, layout):
    for shape in SHAPES:
        compare(native, native, arguments(shape, dtype, layout=layout))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fused_operators_match_float64(dtype, layout):
    for shape in SHAPES:
        compare(
            lambda x, w, b: torch_npu.npu_group_norm_swish(x, 3, w, b, eps=0.01, swish_scale=1.7),
            lambda x, w, b: composed_swish(x, w, b, 1.7, 0.01),
            arguments(shape, dtype, layout=layout),
        )
        given = arguments(shape, dtype, layout=layout)
        compare(lambda *a: torch_npu.npu_group_norm_silu(*a, 3), composed_swish, given, False)


def test_threads_on_every_instruction_set(isa):
    torch.set_num_threads(2)
    compare(
        lambda x, w, b: torch_npu.npu_group_norm_swish(x, 3, w, b, None, None),
        composed_swish,
        arguments((1, 12, 111, 111)),
    )


@pytest.mark.parametrize("absent", [(1,), (2,), (1, 2)])
def test_optional_parameters(absent):
    use_chip("A2", lenient=absent == (1,))  # The card has no gradient for a lone bias.
    given = [None if i in absent else tensor for i, tensor in enumerate(arguments((2, 6, 20)))]

    def reference(x, weight, bias):  # PyTorch cannot differentiate a bias that has no weight.
        return native(x, x.new_ones(6) if weight is None else weight, bias)

    compare(native, reference, given)
    compare(lambda *a: torch_npu.npu_group_norm_silu(*a, 3), composed_swish, given, False)


def test_statistics_keep_the_dtype_of_a_half_input():
    compare(native, native, arguments((2, 6, 20), torch.float16, torch.float32), backward=False)


def test_a_large_mean_costs_no_accuracy():
    x = rand(2, 6, 30, 30, mean=1e4)
    assert_close(F.group_norm(x, 3), F.group_norm(exact(x), 3))


@pytest.mark.parametrize("mask", [[bool(i & 1), bool(i & 2), bool(i & 4)] for i in range(8)])
@pytest.mark.parametrize("weighted", [True, False])
def test_backward_masks_and_dtypes(mask, weighted):
    use_chip("A2", lenient=not weighted)
    x, g = rand(2, 6, 5, dtype=torch.float16), rand(2, 6, 5, dtype=torch.float16)
    weight = rand(6) if weighted else None
    _, mean, rstd = native(x, weight, None)
    given = [g, x, mean.flatten(), rstd]
    results = aten.native_group_norm_backward(*given, weight, 2, 6, 5, 3, mask)
    exact_weight = exact(weight) if weighted else torch.ones(6, dtype=torch.float64)
    expected = aten.native_group_norm_backward(
        *map(exact, given), exact_weight, 2, 6, 5, 3, [True] * 3
    )
    dtypes = [torch.float16, *[torch.float32 if weighted else torch.float16] * 2]
    for wanted, result, value, dtype in zip(mask, results, expected, dtypes, strict=True):
        if wanted:
            assert_close(result, value, dtype)
        else:
            assert result is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(0, 6, 4), (2, 6, 0), (2, 0, 4)])
def test_empty_input(shape, dtype):
    x, weight, bias = arguments(shape, dtype)
    y, mean, _ = native(x, weight, bias)
    assert (y.shape, mean.shape) == (shape, (shape[0], 3))
    y.sum().backward()
    assert x.grad.shape == shape
    assert weight.grad.tolist() == bias.grad.tolist() == [0] * shape[1]


def test_second_derivatives():
    given = arguments((2, 3, 3), torch.float64)
    assert torch.autograd.gradgradcheck(lambda x, w, b: F.group_norm(x, 3, w, b), given)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fake_results_match_real_ones(layout):
    x, weight, bias = arguments((2, 6, 3, 4), torch.float16, layout=layout)
    with torch._subclasses.FakeTensorMode() as mode:
        fakes = native(*map(mode.from_tensor, (x, weight, bias)))
    for fake, real in zip(fakes, native(x, weight, bias), strict=True):
        assert (fake.dtype, fake.shape, fake.stride()) == (real.dtype, real.shape, real.stride())


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((2, 6, 6, 3), "must multiply to the number of elements"),
        ((-2, 6, -5, 3), "must multiply to the number of elements"),
        ((2**63 - 2, 6, 2**63 - 5, 3), "must multiply to the number of elements"),
        ((2, 6, 5, 0), r"(?s)groups must be positive, but got 0.*ERR01003"),
        ((2, 6, 5, 4), r"groups \(4\) must divide the number of channels \(6\)"),
        ((2, 3, 10, 3), r"weight must have shape \[3\]"),
    ],
)
def test_sizes_that_disagree_with_the_tensors(sizes, message):
    x, weight, saved = rand(2, 6, 5), rand(6), rand(2, 3)
    with pytest.raises(RuntimeError, match=message):
        torch.native_group_norm(x, weight, None, *sizes, 1e-5)
    with pytest.raises(RuntimeError, match=message):
        aten.native_group_norm_backward(x, x, saved, saved, weight, *sizes, [True] * 3)


def test_bad_arguments():
    x, w, saved, mask = rand(2, 6, 5), rand(6), rand(2, 3), [True] * 3
    swish, silu = torch_npu.npu_group_norm_swish, torch_npu.npu_group_norm_silu
    wide, long = rand(1, 4001), rand(4001)
    for call, message in [
        (lambda: native(x.long(), None, None), "input must be"),
        (lambda: native(x, w.cpu(), None), "same device"),
        (lambda: native(x, w, w, eps=0), "eps must be positive"),
        (
            lambda: aten.native_group_norm_backward(x, x, saved[0], saved, w, 2, 6, 5, 3, mask),
            "mean must have",
        ),
        (lambda: swish(x[0, 0], 1, w, w), "a batch and a channel dimension"),
        (lambda: swish(x.view(2, 6, 5, *[1] * 6), 3, w, w), "at most 8 dimensions"),
        (lambda: swish(x, 4, w, w), "must divide"),
        (lambda: swish(x, 3, w, w[:3]), "bias must have shape"),
        (lambda: swish(x.half(), 3, w, w), "weight must have the input's dtype"),
        (lambda: swish(x.cpu().double().npu(), 3, w, w), "but got float64"),
        (lambda: swish_grad(x[:1], x, 3, w, w, saved, saved, mask), "grad must have"),
        (lambda: swish_grad(x, x, 3, w, w, saved, saved[:1], mask), "rstd must have"),
        (lambda: swish_grad(wide, wide, 1, long, long, w[:1], w[:1], mask), "at most 4000"),
        (lambda: silu(x[:0], w, w, 3), "no empty dimension"),
        (lambda: silu(x, w, w, 3, 0.0), "eps must be positive"),
        (lambda: silu(x, w.half(), w.half(), 3), "must be float32 or have the input's dtype"),
        (lambda: silu(x.half(), w, w.half(), 3), "bias must have the weight's dtype"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


def test_swish_grad_returns_zeros_for_what_is_masked_off():
    x, weight, bias = (tensor.detach() for tensor in arguments((2, 6, 5)))
    given = x, x, 3, weight, bias, *torch_npu.npu_group_norm_swish(x, 3, weight, bias)[1:]
    full, masked = swish_grad(*given, [True] * 3), swish_grad(*given, [False, False, True])
    torch.testing.assert_close(masked, (full[0], torch.zeros_like(weight), full[2]), rtol=0, atol=0)


def test_missing_derivatives_raise():
    x, weight, bias = arguments((2, 6, 5))
    with pytest.raises(RuntimeError, match="npu_group_norm_silu is not implemented"):
        torch_npu.npu_group_norm_silu(x, weight, bias, 3)[0].sum().backward()
    y, mean, _ = torch_npu.npu_group_norm_swish(x, 3, weight, bias)
    assert not mean.requires_grad
    (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="npu_group_norm_swish_grad is not implemented"):
        gradient.sum().backward()


@pytest.mark.parametrize(
    ("chip", "silu_statistics"),
    [("A2", torch.float16), ("A3", torch.float16), ("310P", torch.float16), ("950", torch.float32)],
)
def test_chips(chip, silu_statistics):
    x, w = rand(2, 6, 5, dtype=torch.float16), rand(6)
    use_chip(chip)
    assert_close(F.group_norm(x, 3), F.group_norm(exact(x), 3))
    assert torch_npu.npu_group_norm_swish(x, 3, w.half(), w.half())[1].dtype == torch.float16
    assert torch_npu.npu_group_norm_silu(x, None, w, 3)[2].dtype == silu_statistics


def test_opcheck():
    # Its fourth check, test_autograd_registration, runs only on CPU, CUDA and XPU tensors.
    checks = "test_schema", "test_faketensor", "test_aot_dispatch_dynamic"
    x, weight, bias = arguments((2, 6, 3, 4), layout="channels_last")
    torch.library.opcheck(
        torch.ops.npu.npu_group_norm_swish.default, (x, 3, weight, bias), test_utils=checks
    )
    given = x.detach().half(), weight.detach(), None, 3
    torch.library.opcheck(torch.ops.npu.npu_group_norm_silu.default, given, test_utils=checks)


def test_lenient_mode_computes_with_any_eps():
    use_chip("A2", lenient=True)
    x = rand(2, 6, 50) * 10
    assert_close(F.group_norm(x, 3, eps=-0.5), F.group_norm(exact(x), 3, eps=-0.5))


@pytest.mark.parametrize("width", [512, 513])
def test_a_result_too_large_for_the_caches(isa, width):
    x = torch.randn(1, 8, 520, width)
    result = F.group_norm(x.npu(), 2).cpu()
    torch.testing.assert_close(result, F.group_norm(x.double(), 2).float())


@pytest.mark.parametrize("channels", [64, 72])
def test_a_channels_last_result_too_large_for_the_caches(isa, channels):
    x = torch.randn(1, channels, 190, 190).contiguous(memory_format=torch.channels_last)
    result = F.group_norm(x.npu(), 4).cpu()
    torch.testing.assert_close(result, F.group_norm(x.double(), 4).float())
