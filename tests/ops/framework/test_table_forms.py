"""What the table gives an operator beyond the sweep: PyTorch's other ways to differentiate and
trace it, and its written arguments."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import findings, launches, use_chip
from torch._dynamo import compiled_autograd
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

# PyTorch's own, on a first use of forward mode and on vmap's loop over an operator.
pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.script|performance drop)")


def composed(x, weight):
    """Both kinds of derived gradient, an absent tensor, integer results, an argument twice."""
    y = torch_npu.npu_linear(torch_npu.npu_slice(x, [1, 0], [3, x.shape[1]]), weight)
    y = torch_npu.npu_linear(y, y)
    return torch_npu.npu_max(torch_npu.npu_broadcast(y.sin(), [2, 3, 3]), 2)[0]


def stock(x, weight):
    y = F.linear(x[1:4], weight)
    return (y @ y.T).sin().expand(2, 3, 3).amax(2)


def summed(function):
    return lambda *inputs: function(*inputs).square().sum()


def leaves(inputs):
    return [x.detach().requires_grad_() for x in inputs]


def first_derivatives(function, *inputs):
    inputs = leaves(inputs)
    return torch.autograd.grad(summed(function)(*inputs), inputs)


def second_derivatives(function, *inputs):
    inputs = leaves(inputs)
    gradients = torch.autograd.grad(summed(function)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), inputs)


def forward_mode(function, *inputs):
    with forward_ad.dual_level():
        result = function(*(forward_ad.make_dual(x, x.cos()) for x in inputs))
        return tuple(forward_ad.unpack_dual(result))


def tangent_through_backward(function, *inputs):
    inputs = leaves(inputs)
    result = function(*inputs)
    with forward_ad.dual_level():
        incoming = forward_ad.make_dual(result.detach(), result.detach().cos())
        gradients = torch.autograd.grad(result, inputs, incoming)
        assert not any(gradient.requires_grad for gradient in gradients)
        return [forward_ad.unpack_dual(gradient).tangent for gradient in gradients]


def func_grad(function, *inputs):
    return torch.func.grad(summed(function), (0, 1))(*inputs)


def func_hessian(function, *inputs):
    return torch.func.hessian(summed(function))(*inputs)


def func_vmap(function, x, weight):
    return torch.vmap(function, (0, None))(torch.stack([x, -x]), weight)


def per_sample_gradients(function, x, weight):
    return func_vmap(torch.func.grad(summed(function), 1), x, weight)


def gradients_through_vmap(function, *inputs):
    return first_derivatives(lambda *inputs: func_vmap(function, *inputs), *inputs)


def batched_backward(function, *inputs):
    return torch.autograd.functional.jacobian(function, inputs, vectorize=True)


def checkpointed(function, *inputs):
    return first_derivatives(lambda *x: checkpoint(function, *x, use_reentrant=False), *inputs)


def checkpointed_twice(function, *inputs):
    return second_derivatives(lambda *x: checkpoint(function, *x, use_reentrant=False), *inputs)


def checkpointed_reentrantly(function, *inputs):
    inputs = leaves(inputs)
    checkpoint(summed(function), *inputs, use_reentrant=True).backward()
    return [x.grad for x in inputs]


def offloaded(function, *inputs):
    with torch.autograd.graph.save_on_cpu():
        return first_derivatives(function, *inputs)


def backward_in_inference_mode(function, *inputs):
    inputs = leaves(inputs)
    loss = summed(function)(*inputs)
    with torch.inference_mode():
        return torch.autograd.grad(loss, inputs)


def inferred(function, *inputs):
    with torch.inference_mode():
        return function(*(x.clone() for x in inputs))


def with_compiled_autograd(function, *inputs):
    inputs = leaves(inputs)
    loss = summed(function)(*inputs)
    with compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss.backward()
    return [x.grad for x in inputs]


def compiled(function, *inputs):
    function = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    return first_derivatives(function, *inputs)


def export(function, *inputs):
    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    return torch.export.export(Module(), inputs).run_decompositions({})


def exported(function, *inputs):
    return first_derivatives(export(function, *inputs).module(), *inputs)


@pytest.fixture
def inputs():
    return torch.randn(5, 6) / 2, torch.randn(4, 6) / 2


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "way",
    [
        *(first_derivatives, second_derivatives, forward_mode, tangent_through_backward),
        *(func_grad, func_hessian, func_vmap, per_sample_gradients, gradients_through_vmap),
        *(batched_backward, checkpointed, checkpointed_twice, checkpointed_reentrantly, offloaded),
        *(backward_in_inference_mode, inferred, with_compiled_autograd, compiled, exported),
    ],
)
def test_a_composed_operator_agrees_with_stock_pytorch(way, inputs):
    actual = way(composed, *(x.npu() for x in inputs))
    expected = way(stock, *(x.double() for x in inputs))
    assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False, check_dtype=False)


def test_compilers_see_it_whole(inputs):
    graph = export(composed, *(x.npu() for x in inputs)).graph
    called = {node.target.name() for node in graph.nodes if hasattr(node.target, "name")}
    own = {f"npu::npu_{name}" for name in ("slice", "linear", "broadcast", "max.dim")}
    assert called == {"aten::sin", *own}


def test_hooks_see_only_what_backward_needs(inputs):
    x, weight = leaves(x.npu() for x in inputs)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        rows = torch_npu.npu_slice(x, [0, 0], [2, x.shape[1]])
        torch_npu.npu_linear(rows, weight).sum().backward()
    assert [t.data_ptr() for t in saved] == [rows.data_ptr(), weight.data_ptr()]


def test_autocast_does_not_reach_its_steps(inputs):
    inputs = [x.npu() for x in inputs]
    with torch.autocast("npu", torch.float16):
        actual = first_derivatives(torch_npu.npu_linear, *inputs)
    assert_close(actual, first_derivatives(F.linear, *inputs))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("jit_compile", [False, True])
def test_backward_may_sum_what_the_chip_can_only_move(create_graph, jit_compile):
    use_chip("310P")
    torch.npu.set_compile_mode(jit_compile=jit_compile)
    x, incoming, outer = leaves(torch.ones(size).bfloat16().npu() for size in (3, (4, 3), 3))
    with findings() as found:
        result = torch_npu.npu_broadcast(x, [4, 3])
        with launches() as launched:
            (gradient,) = torch.autograd.grad(result, x, incoming, create_graph=create_graph)
        if create_graph:
            torch.autograd.grad(gradient, incoming, outer)
    assert [launch.name for launch in launched] == ["npu_broadcast"]
    assert not found
    assert gradient.tolist() == [4] * 3
    with pytest.raises(RuntimeError, match=r"(?i)bfloat16"):
        incoming.sum(0)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_products_meet_no_rule_of_their_steps(jit_compile):
    torch.npu.set_compile_mode(jit_compile=jit_compile)
    whole = torch.randint(9, (2, 3, 3), dtype=torch.int32)
    x, left, right = whole.npu(), *leaves(torch.ones(n, 3, 3).npu() for n in (1, 2))
    with findings() as found:
        products = torch_npu.npu_bmmV2(x, x, []), torch_npu.npu_linear(x[0], x[1])
        result = torch_npu.npu_bmmV2(left, right, [])
        gradient, _ = torch.autograd.grad(result, (left, right), result.detach())
    assert [finding.operator for finding in found] == ([] if jit_compile else ["npu_linear"])
    assert_close(products, (whole @ whole, whole[0] @ whole[1].T), check_device=False)
    assert gradient.unique().tolist() == [18]


def test_a_finding_is_not_repeated_in_backward():
    x = torch.randn(3, 4, device="npu", requires_grad=True)
    with findings() as found:
        torch_npu.npu_indexing(x, [0], [2], [1]).sum().backward()
    assert [(finding.operator, finding.count) for finding in found] == [("npu_indexing", 1)]


def test_only_a_gradient_that_overflows_sets_the_flag():
    use_chip("910A")
    x = torch.tensor([-torch.inf]).half().npu().requires_grad_()
    result = torch_npu.npu_broadcast(x, [4])
    incoming = torch.full([4], 6e4).half().npu()
    assert result.tolist() == [-torch.inf] * 4
    assert not torch_npu.npu_get_float_status(x).any()
    torch.tensor(torch.nan).half().npu()  # Freed at once, so that backward may get its block.
    assert torch.autograd.grad(result, x, incoming)[0].item() == 65504
    assert torch_npu.npu_get_float_status(x).any()


def test_a_compiler_neither_drops_nor_merges_stateful_calls():
    use_chip("910A")

    @torch.compile(backend="aot_eager")
    def read_and_clear(x):
        before = torch_npu.npu_get_float_status(x)
        torch_npu.npu_clear_float_status(x)
        return before[0], torch_npu.npu_get_float_status(x)[0]

    large = torch.tensor([6e4]).half().npu()
    assert read_and_clear(large * 2) == (1, 0)
    assert read_and_clear(large) == (0, 0)


def adam(x, var, m, v, peak):
    scalars = 0.9, 0.99, 0.01, 0.1, 0.9, 0.99, 1e-8
    torch.ops.npu.npu_apply_adam_w.out(*scalars, x * 9, peak, True, False, var=var, m=m, v=v)


def plain_adam(x, var, m, v):
    scalars = 0.9, 0.99, 0.01, 0.1, 0.9, 0.99, 1e-8
    torch_npu.npu_apply_adam_w(*scalars, x, None, None, None, var=var, m=m, v=v)


def scatter(x, target):
    torch_npu.npu_scatter_nd_update_(target, x.argmax(1, keepdim=True)[:1], x[:1])


def transpose(x, out):
    torch_npu.npu_transpose(x, [1, 0], out=out)


def copy(x, target):
    torch_npu.npu_format_cast_(target, x)


WRITERS = pytest.mark.parametrize("write", [adam, plain_adam, scatter, transpose, copy])


def operands_of(write):
    torch.manual_seed(0)
    return [torch.rand(3, 3).npu() for _ in range(write.__code__.co_argcount)]


@WRITERS
def test_a_write_bumps_the_version(write):
    x, *targets = operands_of(write)
    losses = [(x.detach().requires_grad_() * target).sum() for target in targets]
    version = x._version
    write(x, *targets)
    assert x._version == version
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def in_inference_mode(write, operands):
    return torch.inference_mode()(write)


def under_aot_autograd(write, operands):
    return torch.compile(write, backend="aot_eager", fullgraph=True)


def under_export(write, operands):
    return export(lambda *x: write(*x) or x[0] + 1, *(x.clone() for x in operands)).module()


def functionalized(write, operands):
    return torch.func.functionalize(write)


@WRITERS
@pytest.mark.parametrize(
    "way", [in_inference_mode, under_aot_autograd, under_export, functionalized]
)
def test_a_write_survives(write, way):
    before, expected, actual = (operands_of(write) for _ in range(3))
    write(*expected)
    assert not any(map(torch.equal, before[1:], expected[1:]))
    way(write, actual)(*actual)
    assert_close(actual, expected, rtol=0, atol=0)


def test_a_list_as_out_survives_a_graph_break():
    def step(x, var, m, v):
        torch_npu.npu_apply_adam_w(
            1, 1, 1, 0, 0.5, 0.5, 1, x * 2, None, None, None, out=(var, m, v)
        )

    expected, actual = operands_of(step), operands_of(step)
    step(*expected)
    torch.compile(step, backend="aot_eager")(*actual)
    assert_close(actual, expected)


@pytest.mark.slow
def test_writes_survive_inductor():
    def step(x, var, m, v, peak):
        adam(x, var, m, v, peak)
        plain_adam(peak, var, m, v)
        transpose(var + 1, x)

    expected, actual = operands_of(step), operands_of(step)
    step(*expected)
    torch.compile(step, fullgraph=True)(*actual)
    assert_close(actual, expected)


@pytest.mark.parametrize("way", [lambda write, operands: write, under_aot_autograd])
def test_one_tensor_cannot_be_written_twice(way):
    x, var, m, _ = operands_of(plain_adam)
    with pytest.raises(RuntimeError, match="v must not share memory with m"):
        way(plain_adam, [])(x, var, m, m)


@WRITERS
def test_a_leaf_is_written_only_without_gradients(write):
    x, *targets = operands_of(write)
    targets[-1].requires_grad_()
    with pytest.raises(RuntimeError, match=r"npu_\w+: \w+ is a leaf that requires grad"):
        write(x, *targets)
    assert_close([x, *targets], operands_of(write), rtol=0, atol=0)
    with torch.no_grad():
        write(x, *targets)


def test_gradients_flow_through_a_write():
    x, old = leaves(operands_of(copy))
    incoming = torch.randn(3, 3).npu()
    for write, expected in (transpose, incoming.T), (copy, incoming):
        target = old.clone()
        write(x, target)
        gradients = torch.autograd.grad(target, (x, old), incoming)
        assert_close(gradients, (expected, torch.zeros_like(old)))


def test_a_write_without_a_gradient_says_so_in_backward():
    x, target = operands_of(scatter)
    scatter(x.requires_grad_(), target)
    with pytest.raises(RuntimeError, match=r"derivative for npu::npu_scatter_nd_update is not"):
        target.sum().backward()


def test_writing_under_autograd_meets_no_rule_of_copies():
    use_chip("950")
    x, target = operands_of(copy)
    target = torch_npu.npu_format_cast(target, 29)
    copy(x.requires_grad_(), target)
    assert target.tolist() == x.tolist()


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        ("npu", {"device": "cpu"}, "argument out is on cpu"),
        ("npu", {"device": "npu:1"}, "argument out is on npu:1"),
        ("npu", {"dtype": torch.half}, "out must be float32, but got float16"),
        ("meta", {"dtype": torch.half}, "out must be float32, but got float16"),
    ],
)
def test_a_wrong_out_is_refused(requires_grad, device, options, message):
    x = torch.ones(3, 3, device=device, requires_grad=requires_grad)
    with pytest.raises(RuntimeError, match=f"npu_transpose: .*{message}"):
        transpose(x, torch.empty_like(x, **options))
