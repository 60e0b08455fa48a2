import copy

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand, relayout
from support import FLOATS, use_chip
from torch import func

aten = torch.ops.aten
EPS = 1e-3


def arguments(shape, dtype=torch.float32, parameters=None, grad=False):
    """Input, weight, bias, running mean and running variance."""
    channels, parameters = shape[1], parameters or dtype
    return [
        rand(*shape, dtype=dtype, mean=1, grad=grad),
        rand(channels, dtype=parameters, grad=grad),
        rand(channels, dtype=parameters, grad=grad),
        rand(channels, dtype=parameters),
        rand(channels, dtype=parameters).abs() + 0.5,
    ]


def compare(given, training):
    """Checks the output, the running statistics and every gradient against float64."""
    reference = [exact(tensor) for tensor in given]
    y = torch.native_batch_norm(*given, training, 0.3, EPS)[0]
    expected = torch.native_batch_norm(*reference, training, 0.3, EPS)[0]
    assert_close(y, expected, given[0].dtype)
    g = rand(*y.shape, dtype=y.dtype)
    y.backward(g)
    expected.backward(exact(g))
    for ours, theirs in zip(given, reference, strict=True):
        if ours is not None and ours.requires_grad:
            assert_close(ours.grad, theirs.grad, ours.dtype)
        elif ours is not None:
            assert_close(ours, theirs)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "sliced"])
def test_matches_float64(training, dtype, layout):
    for shape in [(37, 19), (4, 5, 23), (3, 18, 7, 7), (2, 3, 4, 5, 6), (2, 3, 1, 2, 3, 2)]:
        given = arguments(shape, dtype, grad=True)
        given[0] = relayout(given[0].detach(), layout).requires_grad_()
        compare(given, training)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_float32_parameters_with_half_input(dtype):
    for training in (True, False):
        compare(arguments((4, 6, 5, 5), dtype, torch.float32, grad=True), training)


@pytest.mark.parametrize("absent", [(1,), (2,), (1, 2), (3, 4), (1, 2, 3, 4)])
def test_optional_arguments(absent):
    given = arguments((4, 3, 20), grad=True)
    compare([None if i in absent else tensor for i, tensor in enumerate(given)], True)


def test_strided_parameters_and_running_statistics():
    x, *rest = arguments((4, 3, 20), grad=True)
    compare([x, *(relayout(tensor.detach(), "sliced") for tensor in rest)], True)


def test_threads_on_every_instruction_set(isa):
    torch.set_num_threads(3)
    compare(arguments((8, 12, 47, 47), grad=True), True)


def test_a_large_mean_costs_no_accuracy():
    x = rand(8, 4, 30, 30, mean=1e4)
    expected = F.batch_norm(exact(x), None, None, training=True)
    assert_close(F.batch_norm(x, None, None, training=True), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_are_contiguous(dtype):
    x = relayout(rand(2, 5, 3, 4, dtype=dtype), "channels_last")
    y, *saved = torch.native_batch_norm(x, None, None, None, None, True, 0.1, EPS)
    gradients = aten.native_batch_norm_backward(
        x, x, None, None, None, *saved, True, EPS, [True] * 3
    )
    assert y.is_contiguous()
    assert gradients[0].is_contiguous()


@pytest.mark.parametrize(("with_weight", "expected"), [(True, 2), (False, 3)])
def test_a_lone_bias_gradient_stays_blocked(with_weight, expected):
    use_chip("310P")
    x, c = torch_npu.npu_format_cast(rand(2, 16, 4, 4, dtype=torch.float16), 3), rand(16).abs()
    mask = [True, with_weight, True]
    bias = aten.native_batch_norm_backward(x, x, c, c, c, c, c, True, EPS, mask)[2]
    assert int(torch_npu.get_npu_format(bias)) == expected


@pytest.mark.parametrize("chip", ["A2", "910A", "950"])
def test_training_saves_the_mean_and_the_variance_in_float32(chip):
    use_chip(chip)
    given = arguments((4, 3, 5, 5), torch.float16, grad=True)
    _, mean, variance = torch.native_batch_norm(*given, True, 0.1, EPS)
    expected = torch.var_mean(exact(given[0]), (0, 2, 3), correction=0)
    assert_close(variance, expected[0], torch.float32)
    assert_close(mean, expected[1], torch.float32)
    assert not mean.requires_grad
    assert not variance.requires_grad


def test_evaluation_saves_zeros_and_needs_no_running_statistics():
    x = rand(4, 3, 5, dtype=torch.float16)
    y, *saved = torch.native_batch_norm(x, None, None, None, None, False, 0.1, EPS)
    assert_close(y, exact(x) / (1 + EPS) ** 0.5)
    for values in saved:
        assert_close(values, torch.zeros(3, dtype=torch.float64), torch.float16)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("mask", [[bool(i & 1), bool(i & 2), bool(i & 4)] for i in range(8)])
def test_backward_masks_and_float32_parameter_gradients(training, mask):
    x, weight, _, mean, variance = arguments((4, 3, 20), torch.float16)
    g = rand(4, 3, 20, dtype=torch.float16)
    statistics = [mean, variance, mean.float() + 1, variance.float() * 2]
    results = aten.native_batch_norm_backward(g, x, weight, *statistics, training, EPS, mask)
    *reference, saved_variance = map(exact, [g, x, weight, *statistics])
    rstd = (saved_variance + EPS).rsqrt()
    expected = aten.native_batch_norm_backward(*reference, rstd, training, EPS, [True] * 3)
    dtypes = [torch.float16, torch.float32, torch.float32]
    for wanted, result, value, dtype in zip(mask, results, expected, dtypes, strict=True):
        if wanted:
            assert_close(result, value, dtype)
        else:
            assert result is None


@pytest.mark.parametrize("training", [True, False])
def test_every_form_agrees(training):
    given = arguments((4, 3, 5), torch.float16)

    def call(op, count=5, **outs):
        inputs = [tensor.clone() for tensor in given[:count]]
        return [*op(*inputs, training, 0.2, EPS, **outs), *inputs[3:]]

    def outs():
        y, mean, variance = (torch.empty_like(tensor) for tensor in expected[:3])
        return {"out": relayout(y, "sliced"), "save_mean": mean[:0], "save_invstd": variance}

    legit = aten._native_batch_norm_legit
    expected = call(aten.native_batch_norm.default)
    results = [
        call(legit.default),
        call(legit.out, **outs()),
        call(aten.native_batch_norm.out, **outs()),
    ]
    if training:
        results += [call(aten._native_batch_norm_legit_functional.default)[:5]]
        results += [call(legit.no_stats, 3), call(legit.no_stats_out, 3, **outs())]
    for result in results:
        torch.testing.assert_close(result, expected[: len(result)], rtol=0, atol=0)


def test_a_refused_out_leaves_the_running_statistics_alone():
    given = arguments((4, 3, 5))
    before = given[3].clone()
    outs = (torch.empty_like(given[0]), rand(3), rand(3, dtype=torch.float16))
    with pytest.raises(RuntimeError, match=r"(?s)save_invstd must be float32.*ERR01002"):
        torch.native_batch_norm(*given, True, 0.1, EPS, out=outs)
    assert torch.equal(given[3], before)


def test_one_value_per_channel_and_empty_input():
    given = arguments((1, 3))
    assert torch.equal(torch.native_batch_norm(*given, True, 0.1, EPS)[0][0], given[2])
    assert given[4].isnan().all()

    given = arguments((0, 3, 4), grad=True)
    with pytest.raises(RuntimeError, match="at least one element"):
        torch.native_batch_norm(*given, True, 0.1, EPS)
    torch.native_batch_norm(*given, False, 0.1, EPS)[0].sum().backward()
    assert given[0].grad.shape == (0, 3, 4)
    assert given[1].grad.tolist() == given[2].grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("index", "change", "error", "message"),
    [
        (0, lambda x: x.flatten(), IndexError, "a batch and a channel dimension"),
        (0, lambda x: x.long(), RuntimeError, "input must be .* but got int64"),
        (1, lambda x: x[:2], RuntimeError, r"weight must have shape \[3\].*got \[2\]"),
        (1, lambda x: x.cpu().double().npu(), RuntimeError, "weight must be .* but got float64"),
        (2, lambda x: x.cpu(), RuntimeError, "same device"),
        (3, lambda x: x.to("npu:1"), RuntimeError, "same device"),
        (3, lambda x: x[:1].expand(3), RuntimeError, "single memory location"),
        (4, lambda x: x[None], RuntimeError, "running_var must have shape"),
        (4, lambda x: x.requires_grad_(), RuntimeError, "not differentiable"),
    ],
)
def test_bad_arguments(index, change, error, message):
    given = arguments((4, 3, 5))
    given[index] = change(given[index])
    with pytest.raises(error, match=message):
        torch.native_batch_norm(*given, True, 0.1, EPS)


def test_bad_backward_arguments():
    x, weight, _, mean, variance = arguments((4, 3, 5))
    for g, saved, message in [
        (x[:2], (mean, variance), "grad_out must have the input's shape"),
        (x.half(), (mean, variance), "grad_out must be float32"),
        (x, (mean, variance[:2]), "save_invstd must have shape"),
        (x, (None, None), "are needed"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            aten.native_batch_norm_backward(g, x, weight, None, None, *saved, True, EPS, [True] * 3)


def test_refusals_of_older_chips():
    six_dimensions = arguments((2, 3, 1, 2, 1, 2), grad=True)
    bfloat16 = arguments((4, 3), torch.bfloat16)
    use_chip("910A")
    with pytest.raises(RuntimeError, match="at most 5 dimensions"):
        compare(six_dimensions, True)
    with pytest.raises(RuntimeError, match="bfloat16"):
        compare(bfloat16, True)
    use_chip("910A", lenient=True)
    compare(six_dimensions, True)


@pytest.mark.parametrize("training", [True, False])
def test_gradcheck(training):
    *inputs, mean, variance = arguments((3, 2, 2), torch.float64, grad=True)

    def norm(x, weight, bias):
        return F.batch_norm(x, mean.clone(), variance.clone(), weight, bias, training)

    assert torch.autograd.gradcheck(norm, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(norm, inputs, check_fwd_over_rev=True)


def gradient_penalty(norm, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(norm(x).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x)[0]


def vectorised_jacobian(norm, x):
    return torch.autograd.functional.jacobian(norm, x, vectorize=True)


def vmap_then_backward(norm, x):
    batch = torch.stack([x, x.square()]).requires_grad_()
    return torch.autograd.grad(func.vmap(norm)(batch).sin().sum(), batch)[0]


def backward_under_vmap(norm, x):
    x = x.clone().requires_grad_()
    y = norm(x)
    return func.vmap(lambda g: torch.autograd.grad(y, x, g)[0])(torch.stack([x, y]).detach())


TRANSFORMS = {
    "double_backward": gradient_penalty,
    "vectorised_jacobian": vectorised_jacobian,
    "vmap_then_backward": vmap_then_backward,
    "backward_under_vmap": backward_under_vmap,
    "jacrev": lambda norm, x: func.jacrev(norm)(x),
    "jacfwd": lambda norm, x: func.jacfwd(norm)(x),
    "hessian": lambda norm, x: func.hessian(lambda x: norm(x).sin().sum())(x),
    "grad_of_vmap": lambda norm, x: func.grad(lambda x: func.vmap(norm)(x).sin().sum())(x[None]),
    "functionalize": lambda norm, x: func.functionalize(norm)(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("training", [True, False])
def test_transforms_see_the_true_derivatives(name, training):
    def transformed(x, weight, bias, *running):
        running = (None, None) if training else running
        return TRANSFORMS[name](lambda x: F.batch_norm(x, *running, weight, bias, training), x)

    given = arguments((4, 2, 3))
    assert_close(transformed(*given), transformed(*map(exact, given)), roundings=2)


def test_inference_mode_and_instance_norm():
    reference = torch.nn.InstanceNorm2d(3, affine=True, track_running_stats=True).double()
    module = copy.deepcopy(reference).to("npu", torch.float32)
    x = rand(4, 3, 6, 5, mean=2)
    with torch.inference_mode():
        assert_close(module(x), reference(exact(x)))
    assert_close(module.running_var, reference.running_var)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_training_step(backend):
    reference = torch.nn.BatchNorm2d(3).double()
    module = copy.deepcopy(reference).to("npu", torch.float32)
    compiled = torch.compile(module, backend=backend, fullgraph=True, dynamic=True)
    for batch in (4, 7):
        x = rand(batch, 3, 6, 5, mean=2, grad=True)
        exact_x = exact(x)
        compiled(x).exp().sum().backward()
        reference(exact_x).exp().sum().backward()
        assert_close(x.grad, exact_x.grad)
    assert_close(module.weight.grad, reference.weight.grad)
    assert_close(module.running_mean, reference.running_mean)
    assert_close(module.running_var, reference.running_var)
