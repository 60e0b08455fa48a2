"""The backend `npu` fuses calls, but keeps their results, strides, refusals and findings."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import findings, launches, use_chip
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from foothill import _C


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    with torch.no_grad():
        yield


class Model(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
            if isinstance(layer, nn.BatchNorm2d):
                for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                    nn.init.uniform_(values, 0.5, 1.5)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def fused(model, *inputs, tolerance=2e-6, **options):
    """The names of the launches, once the results have matched float64 and eager mode's strides."""
    torch.npu.use_compatible_impl(True)
    exact = copy.deepcopy(model).double()(
        *(x.double() if x.is_floating_point() else x for x in inputs)
    )
    model = copy.deepcopy(model).npu()
    eager = model(*(x.npu() for x in inputs))
    compiled = torch.compile(model, backend="npu", fullgraph=True, **options)
    compiled(*(x.npu() for x in inputs))
    on_npu = [x.npu() for x in inputs]
    with launches() as seen:
        results = compiled(*on_npu)
    for ours, plain, wide in zip(*map(tree_leaves, (results, eager, exact)), strict=True):
        assert (ours.dtype, ours.stride()) == (plain.dtype, plain.stride())
        atol = tolerance * wide.nan_to_num(0, 0, 0).abs().max()
        torch.testing.assert_close(ours.cpu().double(), wide, rtol=0, atol=atol, equal_nan=True)
    return [launch.name.removeprefix("fused_") for launch in seen]


def block(m, x):
    x = F.max_pool2d(m.norm(m.stem(x)).relu_(), 3, 2, 1, ceil_mode=True)
    y = m.out(F.silu(m.wide(x)))
    y += x
    y = F.hardswish(m.depthwise(F.pad(y.relu(), (1, 0, 2, 0))))
    return torch.cat([y, F.leaky_relu(y, 0.1)], 1), x


def network():
    return Model(
        block,
        stem=nn.Conv2d(3, 18, 5, 2, 2, bias=False),
        norm=nn.BatchNorm2d(18),
        wide=nn.Conv2d(18, 70, 3, padding="same"),
        out=nn.Conv2d(70, 18, 1, groups=2),
        depthwise=nn.Conv2d(18, 18, 3, groups=18),
    )


def mlp():
    def function(m, x):
        return x + F.dropout(m.down(F.gelu(m.up(x))), 0.5, training=False)

    return Model(function, up=nn.Linear(20, 70), down=nn.Linear(70, 20, bias=False))


@pytest.mark.parametrize("dynamic", [False, True])
@torch._dynamo.config.patch(specialize_float=True)  # Or batch norm's eps would be dynamic too.
def test_a_convolutional_network(dynamic):
    names = fused(network(), torch.randn(2, 3, 37, 30), dynamic=dynamic)
    assert names == ["conv2d", "max_pool2d", *["conv2d"] * 4, "cat"]


def test_linear_layers(isa):
    assert fused(mlp(), torch.randn(3, 9, 20).transpose(0, 1)) == ["linear", "linear"]


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_value_that_is_not_finite_spreads_no_further(value):
    x = torch.randn(1, 16, 12, 12)
    x[0, 3, 5, 5] = value
    assert fused(Model(lambda m, x: m.conv(x).relu(), conv=nn.Conv2d(16, 4, 3)), x) == ["conv2d"]


def decoder_layer(m, x, cos, sin, keys, mask):
    h = x.to(torch.float32)
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    q = (m.norm.weight * h.to(x.dtype)).transpose(1, 2)
    q = q * cos + torch.cat((-q[..., 4:], q[..., :4]), dim=-1) * sin
    k, v = (each[:, :, None, :, :].expand(2, 2, 3, 7, 8).reshape(2, 6, 7, 8) for each in keys)
    y = F.scaled_dot_product_attention(q, k, v, mask, scale=0.3).transpose(1, 2).contiguous()
    return F.silu(y) * x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("tokens", [1, 5])
def test_a_decoder_layer(tokens, dtype):
    model = Model(decoder_layer, norm=nn.RMSNorm(8)).to(dtype)
    nn.init.normal_(model.norm.weight)
    shapes = (2, tokens, 6, 8), (tokens, 8), (tokens, 8), (2, 2, 2, 7, 8)
    inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
    mask = torch.ones(tokens, 7, dtype=torch.bool).tril(3)
    names = fused(model, *inputs, mask, tolerance=max(torch.finfo(dtype).eps * 2, 2e-6))
    assert names == ["rms_norm", "rotary", "attention", "swiglu"]


def overwrites_the_residual(m, x):
    skip = x + 1
    y = m.layer(x)
    skip.mul_(2)
    return y + skip


def overwrites_the_input(m, x):
    x = x + 1
    y = m.layer(x)
    x += y
    return x, x.view(-1)


def looks_like_a_norm(m, x):
    return m.layer.bias * (x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6))


def looks_like_a_rotation(m, x):
    return x * x.cos() + torch.cat((-x[..., 3:], x[..., :3]), dim=-1) * x.sin()


@pytest.mark.parametrize(
    "function",
    [
        overwrites_the_residual,
        overwrites_the_input,
        looks_like_a_norm,
        looks_like_a_rotation,
        lambda m, x: ((y := m.layer(x)).relu(), y),
        lambda m, x: torch.add(m.layer(x), x, alpha=2),
        lambda m, x: m.layer(x) + x[0],
        lambda m, x: (y := m.layer(x)) + y,
        lambda m, x: (m.layer(x).relu() + x).relu() + x,
        lambda m, x: F.silu(x) * x[:1],
        lambda m, x: F.silu(x, inplace=True) * x,
    ],
)
def test_programs_that_only_resemble_a_pattern(function):
    fused(Model(function, layer=nn.Linear(8, 8)), torch.randn(6, 8))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.wide.weight.mul_(2),
        lambda m: m.wide.weight.data.copy_(torch.ones(3)),
        lambda m: m.out.weight.untyped_storage().fill_(0),
        lambda m: torch.from_dlpack(m.stem.weight.detach()).add_(1),
        lambda m: m.norm.running_var.add_(3),
        lambda m: setattr(m.stem, "weight", nn.Parameter(-m.stem.weight)),
    ],
)
def test_a_changed_weight_is_seen(change):
    model, x = network().npu(), torch.randn(1, 3, 32, 32).npu()
    compiled = torch.compile(model, backend="npu")
    before = compiled(x)[0]
    change(model)
    after = compiled(x)[0]
    assert not torch.allclose(before, after)
    torch.testing.assert_close(after, model(x)[0], rtol=1e-4, atol=1e-4)


def test_weights_are_packed_once_and_results_repeat():
    model, x = torch.compile(mlp().npu(), backend="npu"), torch.randn(300, 20).npu()
    first, packs = model(x), _C.prepack_stats()[1]
    assert all(torch.equal(model(x), first) for _ in range(5))
    assert _C.prepack_stats()[1] == packs


def test_the_chips_findings_and_formula_stay():
    model, x = mlp().npu(), torch.randn(9, 20).npu() * 3
    compiled = torch.compile(model, backend="npu")
    for exact in (False, True):
        use_chip("A2")  # It forgets which formula it has used.
        torch.npu.use_compatible_impl(exact)
        outcomes = []
        for run in (model, compiled):
            with findings() as found:
                results = [run(x) for _ in range(2)]
            outcomes.append((results, [(it.operator, it.source, it.count) for it in found]))
        (expected, in_eager), (results, in_graph) = outcomes
        torch.testing.assert_close(results, expected, rtol=0, atol=5e-6)
        assert in_graph == in_eager and len(in_graph) == (not exact)


def test_a_replaced_call_is_still_refused():
    use_chip("950")
    dilated = Model(lambda m, x: F.max_pool2d(m.conv(x), 2, dilation=2), conv=nn.Conv2d(2, 2, 1))
    with pytest.raises(RuntimeError, match="dilation"):
        torch.compile(dilated.npu(), backend="npu")(torch.randn(1, 2, 8, 8).npu())


def test_training_is_not_fused():
    model, x = mlp(), torch.randn(9, 20)
    twin = copy.deepcopy(model).npu()
    torch.npu.use_compatible_impl(True)
    with torch.enable_grad():
        model(x).sum().backward()
        torch.compile(twin, backend="npu")(x.npu()).sum().backward()
    gradients = [[weight.grad for weight in each.parameters()] for each in (twin, model)]
    torch.testing.assert_close(tree_map(torch.Tensor.cpu, gradients[0]), gradients[1])
