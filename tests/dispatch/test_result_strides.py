"""Results have the card's strides, in eager mode, on fake tensors and compiled."""

import functorch.compile
import pytest
import torch
import torch._inductor.decomposition
import torch.nn.functional as F
import torch_npu
from support import use_chip
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close

LAST = torch.channels_last


def image():
    """Channels last, with no two sizes alike."""
    return torch.rand(2, 6, 5, 4, generator=torch.Generator().manual_seed(0)).permute(0, 3, 1, 2)


def rows(x):
    return torch.arange(2, device=x.device)


def written_through_a_view(x):
    y = torch.zeros(x.shape, device=x.device)
    y.transpose(1, 2).add_(x.transpose(1, 2))
    return y.view(2, -1)


CONTIGUOUS = {
    "scalar": lambda x: x + 1,
    "product": lambda x: x * x,
    "view_of_a_sum": lambda x: (x + x).view(-1),
    "relu": torch.relu,
    "silu": F.silu,
    "comparison": lambda x: x > 0.5,
    "isinf": torch.isinf,
    "where": lambda x: torch.where(x > 0.5, x, x),
    "cat": lambda x: torch.cat([x, x], 1),
    "flip": lambda x: x.flip(0),
    "sort": lambda x: x.sort(2).values,
    "pad": lambda x: F.pad(x, (1, 1)),
    "pool": lambda x: F.avg_pool2d(x, 2),
    "one_position": lambda x: F.avg_pool2d(x, (6, 5)),
    "upsample": lambda x: F.interpolate(x, scale_factor=2.0),
    "group_norm": lambda x: F.group_norm(x, 2),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "index": lambda x: x[rows(x)],
    "index_put": lambda x: x.index_put((rows(x),), x),
    "index_fill": lambda x: x.index_fill(1, rows(x), 2),
    "foreach": lambda x: torch._foreach_neg([x, x])[1],
    "whole_foreach": lambda x: torch._foreach_add([x, x], 1)[1],
    "inverse": lambda x: torch.inverse(x[0, :, :4, 0] + 4 * torch.eye(4, device=x.device)),
    "qr": lambda x: torch.linalg.qr(x[0, 0]).R,
    "written_through_a_view": written_through_a_view,
    "clone_to_channels_last": lambda x: x.clone(memory_format=LAST),
    "zeros_in_channels_last": lambda x: torch.zeros_like(x, memory_format=LAST),
}
AS_ON_THE_CPU = {
    "clone": torch.clone,
    "cast": lambda x: x.half(),
    "zeros_like": torch.zeros_like,
    "view": lambda x: x[1:],
    "in_place": lambda x: x.clone().mul_(2),
    "view_after_in_place": lambda x: x.clone().relu_().permute(0, 2, 3, 1).view(-1),
    "out": lambda x: torch.add(x, 1, out=torch.empty_like(x)),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "view_after_gelu": lambda x: F.gelu(x, approximate="tanh").permute(0, 2, 3, 1).view(-1),
    "signbit": torch.signbit,
    "falls_back": torch.special.bessel_j0,
    "falls_back_by_columns": lambda x: torch.linalg.lu_factor_ex(x[0, 0]).LU,
}
# Dynamo traces neither.
UNCOMPILED = {
    "resized_out": lambda x: torch.add(x, 1, out=x.new_empty(0)),
    "resize": lambda x: x.new_zeros(240).resize_(x.shape, memory_format=LAST),
}
CALLS = CONTIGUOUS | AS_ON_THE_CPU


@pytest.mark.parametrize("name", CONTIGUOUS | UNCOMPILED)
def test_most_results_are_contiguous(name):
    call = (CONTIGUOUS | UNCOMPILED)[name]
    result = call(image().npu())
    assert result.stride() == torch.empty(result.shape).stride()
    assert_close(result.cpu(), call(image().contiguous()))


@pytest.mark.parametrize("name", AS_ON_THE_CPU)
def test_the_others_are_as_on_the_cpu(name):
    call = AS_ON_THE_CPU[name]
    assert_close(call(image().npu()).cpu(), call(image()), check_stride=True)


def test_nonzero_and_the_factors_of_an_svd():
    matrix = image()[0, 0].npu()
    assert matrix.nonzero().is_contiguous()
    u, s, vh = torch.linalg.svd(matrix, full_matrices=False)
    assert u.is_contiguous() and vh.mT.is_contiguous()
    assert_close(u * s @ vh, matrix)


def test_only_the_aclnn_clone_keeps_strides():
    blocked = torch_npu.npu_format_cast(torch.ones(16, 32).npu(), 29).t()
    assert blocked.clone().is_contiguous() and torch.empty_like(blocked).is_contiguous()
    use_chip("310P")
    x = image().npu()
    assert x.clone().is_contiguous()
    assert x.half().stride() == torch.empty_like(x).stride() == x.stride()


@pytest.mark.parametrize(("chip", "contiguous"), [("A2", True), ("910A", False)])
def test_a_recurrent_layer_with_the_batch_first(chip, contiguous):
    use_chip(chip)
    layer = torch.nn.GRU(4, 16, batch_first=True)
    x = torch.randn(2, 3, 4)
    expected = torch.autograd.grad(layer(x)[0].square().sum(), layer.weight_ih_l0)[0]
    y = layer.npu()(x.npu())[0]
    assert y.is_contiguous() == contiguous
    assert_close(torch.autograd.grad(y.square().sum(), layer.weight_ih_l0)[0].cpu(), expected)


@pytest.mark.parametrize("chip", ["A2", "310P"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_fake_tensors_agree(chip, symbolic):
    use_chip(chip, lenient=True)
    torch.npu.config.allow_internal_format = False
    x = image().npu()
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=not symbolic)
    fake = mode.from_tensor(x)
    calls = CALLS | UNCOMPILED
    if chip == "310P":
        del calls["view_after_in_place"]  # Its clone is contiguous there.
    with mode:
        found = {name: significant_strides(call(fake)) for name, call in calls.items()}
    assert found == {name: significant_strides(call(x)) for name, call in calls.items()}


def significant_strides(tensor):
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [int(stride) for size, stride in pairs if size != 1]


def decomposing(gm, inputs):
    table = dict(torch._inductor.decomposition.select_decomp_table())
    return aot_autograd(fw_compiler=functorch.compile.nop, decompositions=table)(gm, inputs)


@pytest.mark.parametrize(
    "backend", ["aot_eager", decomposing, pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_compiled_code_agrees(backend):
    def everything(x):
        # Dynamo takes no strided `out`.
        return {name: call(x) for name, call in CALLS.items() if name != "out"}

    torch.compiler.reset()
    x = image().npu()
    results = torch.compile(everything, backend=backend, fullgraph=True)(x)
    expected = everything(x)
    assert_close(results, expected)
    assert {name: significant_strides(y) for name, y in results.items()} == {
        name: significant_strides(y) for name, y in expected.items()
    }


@pytest.mark.parametrize("backend", [decomposing, pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_gradients_with_dynamic_sizes(backend):
    def function(x):
        y = F.gelu(x, approximate="tanh").mul_(2)
        return F.avg_pool2d(F.silu(y), 2).view(len(x), -1).softmax(1), y

    def gradient(function, x):
        first, second = function(x.requires_grad_())
        return torch.autograd.grad(first.square().sum() + second.sum(), x)[0].cpu()

    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    assert_close(gradient(compiled, image().npu()), gradient(function, image().contiguous()))
