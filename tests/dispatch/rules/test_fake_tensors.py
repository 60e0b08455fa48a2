"""Fake tensors meet the same rules as real ones."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import findings, launches, use_chip
from torch._decomp import get_decompositions
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

LAST = torch.channels_last


def image(x):
    return x.view(2, 2, 2, 2)


# Each takes a matrix of 4 by 4.
CALLS = {
    "add": lambda x: x + x,
    "scalar": lambda x: 2 - x * 3,
    "in_place": lambda x: x.clone().mul_(x),
    "out": lambda x: torch.maximum(x, x, out=torch.empty_like(x)),
    "views": lambda x: x.t()[1:].unsqueeze(0).expand(2, -1, -1),
    "reshape": lambda x: x.t().reshape(-1),
    "cat": lambda x: torch.cat([x, x]),
    "stack": lambda x: torch.stack([x, x]),
    "repeat": lambda x: x.repeat(2, 1),
    "where": lambda x: torch.where(x == x, x, x),
    "sum": lambda x: x.sum(),
    "cumsum": lambda x: x.cumsum(0),
    "matmul": lambda x: x @ x,
    "linear": lambda x: F.linear(x, x, x[0]),
    "bmm": lambda x: torch.bmm(x[None], x[None]),
    "convolution": lambda x: F.conv2d(image(x), image(x)),
    "layer_norm": lambda x: F.layer_norm(x, [4]),
    "group_norm": lambda x: F.group_norm(image(x), 2),
    "batch_norm": lambda x: F.batch_norm(image(x), None, None, training=True),
    "variance": lambda x: x.var(0),
    "softmax": lambda x: x.softmax(0),
    "gelu": lambda x: F.gelu(x),
    "tanh_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "embedding": lambda x: F.embedding(torch.zeros(2, dtype=torch.long, device="npu"), x),
    "falls_back": lambda x: torch.special.bessel_j0(x.float()),
    "double": lambda x: x.double(),
    "double_on_the_device": lambda x: x.to("npu", torch.float64),
    "cast": lambda x: x.to(torch.bfloat16),
    "to_host": lambda x: x.cpu(),
    "to_host_later": lambda x: x.to("cpu", non_blocking=True),
    "copy": lambda x: torch.empty(4, 4, device="npu").copy_(x),
    "nonzero": lambda x: x.nonzero().dtype,
    "zeros": lambda x: torch.zeros(3, dtype=x.dtype, device="npu"),
    "ones_like": lambda x: torch.ones_like(x),
    "empty_complex": lambda x: torch.empty(3, dtype=torch.complex64, device="npu"),
    "empty_last": lambda x: torch.empty(2, 2, 2, 2, device="npu", memory_format=LAST),
    "zeros_last": lambda x: torch.zeros_like(image(x), memory_format=LAST),
    "contiguous_last": lambda x: image(x).contiguous(memory_format=LAST),
    "to_last": lambda x: image(x).to(memory_format=LAST),
    "foreach": lambda x: torch._foreach_add([x, x], 1)[0],
    "foreach_steps": lambda x: torch._foreach_neg([x, x])[0],
    "pad": lambda x: F.pad(x, (1, 1)),
    "logsumexp": lambda x: x.logsumexp(0),
    "attention": lambda x: F.scaled_dot_product_attention(image(x), image(x), image(x)),
    "max_pool1d": lambda x: F.max_pool1d(x, 2),
    "table": lambda x: torch_npu.npu_fast_gelu(x),
}
FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def outcome(call, x):
    """The findings, and the result's dtype or the error's text."""
    with findings() as found:
        try:
            result = call(x)
            result = getattr(result, "dtype", result)
        except RuntimeError as error:
            result = str(error).partition("\n[ERROR]")[0]
    return result, {(it.kind, it.operator, it.detail, it.source) for it in found}


def differences(calls, dtype, *, symbolic=False, requires_grad=False):
    real = torch.ones(4, 4, dtype=dtype).npu().requires_grad_(requires_grad)
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=not symbolic)
    fake = mode.from_tensor(real)
    different = {}
    for name, call in calls.items():
        expected = outcome(call, real)
        with mode, launches() as launched:
            found = outcome(call, fake)
        assert not launched
        if found != expected:
            different[name] = expected, found
    return different


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "chip, lenient",
    [("310P", False), ("310P", True), ("910A", False), ("A2", False), ("950", True)],
)
def test_errors_findings_and_dtypes_are_those_of_real_tensors(chip, lenient, dtype):
    use_chip(chip, lenient=lenient)
    torch.npu.config.allow_internal_format = False  # Fake tensors have no storage format.
    assert differences(CALLS, dtype) == {}


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("symbolic", [False, True])
def test_symbolic_sizes_inference_mode_and_the_cache_change_nothing(symbolic, context):
    use_chip("310P", lenient=True)
    torch.npu.config.allow_internal_format = False
    with context():
        for _ in range(2):
            assert differences(CALLS, torch.bfloat16, symbolic=symbolic) == {}


@pytest.mark.parametrize("chip, dtype", [("310P", torch.bfloat16), ("A2", torch.float64)])
def test_backward_meets_the_same_rules(chip, dtype):
    use_chip(chip, lenient=True)
    torch.npu.config.allow_internal_format = False
    names = "scalar matmul convolution layer_norm softmax gelu embedding views pad max_pool1d"
    calls = {
        name: lambda x, name=name: torch.autograd.grad(CALLS[name](x).sum(), x)[0]
        for name in names.split()
    }
    assert differences(calls, dtype, requires_grad=True) == {}


def test_the_rules_add_no_guard_on_a_symbolic_size():
    mode = FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(torch.ones(4, 4).npu())
    with mode, findings():
        torch.stack([x, x]).var(0).cpu()
        torch.zeros_like(x).repeat(2, 1)
    assert not x.shape[0].node.expr.is_number


def test_fake_cpu_tensors_meet_no_rule():
    use_chip("310P")
    with FakeTensorMode(), findings() as found:
        assert F.gelu(torch.ones(3, dtype=torch.bfloat16)).double().dtype == torch.float64
    assert found == []


def changed_by_the_card(x):
    return F.gelu(x).double()


def test_a_decomposed_trace_computes_and_reports_what_the_card_does():
    x, aten = torch.randn(64).npu(), torch.ops.aten
    table = get_decompositions([aten.gelu, aten._to_copy])
    traces = []

    def trace(x):
        traces.append(make_fx(changed_by_the_card, table, "fake")(x))
        return traces[0](x)

    assert outcome(trace, x) == outcome(changed_by_the_card, x)
    torch.testing.assert_close(traces[0](x), changed_by_the_card(x))


class Module(torch.nn.Module):
    def forward(self, x):
        return changed_by_the_card(x)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_meets_the_rules_and_leaves_the_calls_as_written():
    x = torch.randn(64).npu()
    with findings() as found:
        program = torch.export.export(Module(), (x,))
        program.run_decompositions()
    assert {(it.kind, it.operator, it.detail, it.source) for it in found} == outcome(Module(), x)[1]
    assert "tanh" not in str(program.graph)
    torch.testing.assert_close(program.module()(x), Module()(x), rtol=0, atol=0)
    use_chip("310P")
    with pytest.raises(RuntimeError, match="gelu: Ascend310P3 does not support bfloat16"):
        torch.export.export(Module(), (x.cpu().bfloat16().npu(),))
