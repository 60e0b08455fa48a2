"""torch.compile gives the results, errors and findings of eager mode."""

import contextlib
import importlib
import io
import sys
import uuid

import functorch.compile
import pytest
import torch
import torch._inductor.decomposition
import torch.nn.functional as F
import torch_npu
from support import ROOT, findings, launches, use_chip
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from foothill.report.model import Kind

# Imported, because the compiler looks up the module of each function that it traces.
sys.path.append(str(ROOT / "examples"))
example = importlib.import_module("mixture_of_experts")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = example.LanguageModel()
        del self.model.layers[1:]

    def forward(self, text):
        return self.model(text, example.Fused)


def text(batch):
    return torch.randint(256, (batch, example.LENGTH + 1)).npu()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_exported_model_is_saved_and_takes_other_batches():
    model, saved = Model().npu(), io.BytesIO()
    program = torch.export.export(model, (text(4),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert "npu_grouped_matmul" in str(program.graph)
    torch.export.save(program, saved)
    saved.seek(0)
    with torch.no_grad():
        other = text(7)
        assert_close(torch.export.load(saved).module()(other), model(other))


@pytest.mark.slow
def test_a_compiled_model_gives_the_same_gradients():
    from torch._inductor import config

    before = config.get_config_copy()
    model = Model().npu()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in (text(4), text(7)):
        losses = model(batch), compiled(batch)
        assert_close(*losses)
        assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))
    assert config.get_config_copy() == before


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Decomposing:
    """A backend of the program's own, which takes operators apart and counts its graphs' runs."""

    def __init__(self):
        self.runs = 0

    def __call__(self, gm, inputs):
        def compiler(graph, _):
            def run(*args):
                self.runs += 1
                return graph(*args)

            return functorch.compile.make_boxed_func(run)

        table = dict(torch._inductor.decomposition.select_decomp_table())
        return aot_autograd(fw_compiler=compiler, decompositions=table)(gm, inputs)


def keeping_the_graph(gm, _):
    return gm.forward


def helper(x):
    return F.gelu(x)


def portable_in_part(x):
    y = helper(x * 2)
    y = y.double().cumsum(0)
    y = checkpoint(F.gelu, y, use_reentrant=False)
    return F.layer_norm(y, y.shape[-1:]).erfinv().nan_to_num(0, 0, 0)


def train(function, x, steps=2):
    """The last result and gradient, and the findings of all steps."""
    x = x.detach().requires_grad_()
    with findings() as found:
        for _ in range(steps):
            y = function(x)
            (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    return (y, gradient), {(it.kind, it.operator, it.source, it.library): it.count for it in found}


@pytest.mark.parametrize("backend", ["eager", "aot_eager", keeping_the_graph, Decomposing()])
@pytest.mark.parametrize(
    "chip, dtype", [("A2", torch.float32), ("A2", torch.float64), ("310P", torch.bfloat16)]
)
def test_findings_are_those_of_eager_mode(backend, chip, dtype):
    use_chip(chip, lenient=True)
    x = torch.randn(3, 8, dtype=dtype).npu()
    expected, eager = train(portable_in_part, x)
    results, compiled = train(torch.compile(portable_in_part, backend=backend, fullgraph=True), x)
    assert eager
    assert [it.dtype for it in results] == [it.dtype for it in expected]
    if backend is keeping_the_graph:  # It runs the checkpoint again with no lines of its own.
        assert compiled.keys() >= eager.keys()
    else:
        assert compiled.keys() == eager.keys()


def changed_by_the_card(x):
    return F.gelu(x * 2).double()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_backends_code_runs_computes_as_the_card_does_and_counts_each_run(dynamic):
    backend = Decomposing()
    compiled = torch.compile(changed_by_the_card, backend=backend, dynamic=dynamic)
    x = torch.randn(64).npu()
    (results, found), (expected, eager) = train(compiled, x, 3), train(changed_by_the_card, x, 3)
    assert_close(results, expected)
    assert found == eager
    assert backend.runs == 6


def test_the_compilers_own_steps_are_not_reported():
    def clean(x):
        return F.interpolate(F.softplus(x), scale_factor=2.0).var(0).logit(1e-3)

    x = torch.rand(2, 2, 3, 3).npu()
    assert train(torch.compile(clean, backend=Decomposing()), x)[1] == train(clean, x)[1]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor", keeping_the_graph])
def test_a_refusal_is_the_error_of_eager_mode(backend):
    use_chip("310P")
    x, errors = torch.ones(8, dtype=torch.bfloat16).npu(), []
    for function in (changed_by_the_card, torch.compile(changed_by_the_card, backend=backend)):
        with findings() as found, pytest.raises(RuntimeError) as raised:
            function(x)
        place = raised.traceback[-1]
        text = str(raised.value).partition("[ERROR]")[0]
        errors.append((raised.type, text, place.path, place.lineno, found))
    assert errors[0] == errors[1]


class RefusedInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient.bfloat16().float()


@pytest.mark.parametrize("lenient", [False, True])
def test_a_refusal_in_backward_waits_for_backward(lenient):
    use_chip("310P", lenient=lenient)
    compiled = torch.compile(lambda x: RefusedInBackward.apply(x), backend=Decomposing())
    with findings() as found:
        y = compiled(torch.ones(2, 2, 2, 2, device="npu", requires_grad=True))
    assert found == []
    refused = pytest.raises(RuntimeError, match="to: Ascend310P3 does not support bfloat16")
    with findings() as found, contextlib.nullcontext() if lenient else refused:
        y.backward(torch.ones_like(y))
    line = RefusedInBackward.backward.__code__.co_firstlineno + 2
    assert [(it.kind, it.source.line) for it in found] == [(Kind.REFUSAL, line)]


@torch.library.custom_op("foothill_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.double()


opaque.register_fake(lambda x: F.gelu(x))


def test_the_body_of_a_custom_operator_meets_the_rules():
    def function(x):
        return opaque(x) + 1

    x, reports = torch.ones(3).npu(), []
    for run in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        with findings() as found:
            run(x)
        reports.append(found)
    assert reports[0] == reports[1] != []


def test_an_operators_limit_holds_for_each_dynamic_size():
    def function(x):
        return torch_npu.npu_scaled_masked_softmax(x, x > 0)

    compiled = torch.compile(function, backend="aot_eager", dynamic=True)
    compiled(torch.ones(2, 3, 64, 64).npu())
    refused = pytest.raises(RuntimeError, match=r"npu_scaled_masked_softmax: .*32")
    with torch.compiler.set_stance("fail_on_recompile"), refused:
        compiled(torch.ones(2, 3, 40, 40).npu())


def test_only_the_branch_that_is_taken_is_reported():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: F.gelu(x), (x,))

    with findings() as found:
        torch.compile(function, backend="aot_eager")(torch.ones(3).npu())
    assert [it.kind for it in found] == [Kind.SYNC]


def test_storage_formats_meet_their_rules():
    def function(x):
        return x.sin()

    torch.npu.config.allow_internal_format = True
    x, reports = torch_npu.npu_format_cast(torch.ones(16, 16).npu(), 29), []
    for run in (function, torch.compile(function, backend="aot_eager")):
        with findings() as found:
            assert torch_npu.get_npu_format(run(x)) == 29
        reports.append(found)
    assert reports[0] == reports[1] != []


def test_the_rehearsal_is_hidden_from_the_callers_hooks_and_keeps_its_autocast():
    def function(x):
        return (x @ x).double()

    x, packed = torch.ones(4, 4, device="npu", requires_grad=True), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t) or t, lambda t: t)
    with torch.autocast("npu"), hooks:
        eager, compiled = train(function, x), train(torch.compile(function, backend="aot_eager"), x)
    assert compiled[1] == eager[1]
    assert {type(tensor) for tensor in packed} == {torch.Tensor}


@pytest.mark.parametrize("chip", ["910A", "310P"])
def test_inductor_saturates_each_step_and_sets_the_flag(chip):
    use_chip(chip)
    x = torch.full((4,), 60000, dtype=torch.float16).npu()
    assert torch.compile(lambda x: x * 2 / 4)(x).tolist() == [65504 / 4] * 4
    assert torch.npu.utils.get_npu_overflow_flag()


def test_a_compiled_function_follows_a_change_of_chip():
    compiled, x = torch.compile(helper, backend=Decomposing()), torch.randn(64).npu()
    for chip in ("A2", "950"):
        use_chip(chip)
        assert_close(compiled(x), helper(x))


def test_a_graph_on_the_cpu_is_left_alone():
    use_chip("310P")
    x = torch.randn(8, dtype=torch.bfloat16)
    results, found = train(torch.compile(changed_by_the_card, backend="aot_eager"), x)
    assert_close(results, train(changed_by_the_card, x)[0])
    assert results[0].dtype == torch.float64
    assert found == {}


@pytest.mark.slow
def test_inductor_with_caches_that_are_warm_or_another_chips():
    x, hits = torch.randn(64).npu(), []
    # Only the graphs' keys are made new. Compiled C++ is found by its source.
    with torch.compiler.config.patch(cache_key_tag=str(uuid.uuid4())):
        for chip in ("A2", "A2", "950"):
            torch.compiler.reset()
            counters.clear()
            use_chip(chip)
            with launches() as launched:
                results, found = train(torch.compile(changed_by_the_card), x)
            expected, eager = train(changed_by_the_card, x)
            assert_close(results, expected)
            assert found == eager
            assert sum(it.name.startswith("cpp_fused") for it in launched) == 4
            hits.append(counters["aot_autograd"]["autograd_cache_hit"])
    assert hits == [0, 1, 0]


@pytest.mark.slow
def test_a_generated_kernel_is_a_launch():
    @torch.compile
    def update(weight, step):
        weight.add_(step)

    torch.npu.config.allow_internal_format = True
    weight, step = (torch.ones(32, 32, dtype=torch.int8).npu() for _ in range(2))
    scale = torch.ones(32).npu()

    def product():
        return torch_npu.npu_quant_matmul(step, weight, scale, output_dtype=torch.bfloat16)

    for value in (1, 2, 3):
        assert (product() == 32 * value).all()
        with launches() as launched:
            update(weight, step)
    (launch,) = launched
    assert any(tensor is step for tensor in launch.reads)
    assert {id(tensor) for tensor in launch.writes} == {id(weight)}
    step.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="its storage was freed or shrunk"):
        update(weight, step)
