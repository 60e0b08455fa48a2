"""The fused operators under autograd's other modes, opcheck, torch.compile and torch.export."""

import pytest
import torch
import torch_npu
from ops.norm_support import rand
from ops.npu.fused.common import as_tuple
from support import opcheck
from torch.autograd import forward_ad

npu = torch.ops.npu


def samples(grad):
    """Each forward operator's arguments. The input is a transposed view."""
    x = rand(2, 32, 3, 32).transpose(1, 2).requires_grad_(grad)
    other, gamma, beta = (rand(*shape, grad=grad) for shape in [x.shape, (32,), (32,)])
    cos, fixed = rand(1, 1, 32, 32, grad=grad), rand(1, 1, 32, 32)
    return {
        "npu_rms_norm": (x, gamma),
        "npu_add_layer_norm": (x, other, gamma, beta),
        "npu_rotary_mul": (x, fixed, rand(1, 1, 32, 32)),
        "npu_rotary_mul with learned tables": (x, cos, fixed, "interleave"),
        "npu_swiglu": (x, 2),
        "npu_geglu": (x,),
        "npu_gelu": (x,),
        "npu_fast_gelu": (x,),
        "fast_gelu": (x,),
        "npu_silu": (x,),
        "npu_scaled_masked_softmax": (x, fixed > 0, 0.5),
        "npu_cross_entropy_loss": (rand(3, 7, grad=grad), torch.tensor([6, 0, 2]).npu()),
        "npu_add_rms_norm": (x, other, gamma),
        "npu_gemma_rms_norm": (other, gamma),
        "npu_layer_norm_eval": (x, [32], gamma),
    }


FOR_INFERENCE = ["npu_add_rms_norm", "npu_gemma_rms_norm", "npu_layer_norm_eval"]
WITH_GRADIENT = [name for name in samples(False) if name not in FOR_INFERENCE]


def operator(name):
    return getattr(npu, name.split()[0]).default


@pytest.mark.parametrize("name", WITH_GRADIENT + FOR_INFERENCE)
def test_opcheck(name):
    opcheck(operator(name), samples(name in WITH_GRADIENT)[name])


def test_opcheck_of_the_rest():
    x, row, each = rand(2, 32, 32), rand(32), rand(2, 32, 1)
    opcheck(npu.npu_silu_.default, (rand(3, 5),))
    opcheck(npu.npu_rms_norm_backward.default, (x, x, row, each))
    opcheck(npu.npu_add_layer_norm_backward.default, (None, x, x, each, each, row, x))
    opcheck(npu.npu_rotary_mul_backward.default, (x, x, x, x))


@pytest.mark.parametrize("name", FOR_INFERENCE)
def test_backward_raises_where_the_card_has_none(name):
    y = as_tuple(operator(name)(*samples(True)[name]))[0]
    with pytest.raises(RuntimeError, match="not implemented"):
        y.sum().backward()


@pytest.mark.parametrize("name", WITH_GRADIENT)
def test_other_derivatives_raise(name):
    x, *rest = samples(True)[name]
    y = as_tuple(operator(name)(x, *rest))[0]
    (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        dx.sum().backward()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        operator(name)(forward_ad.make_dual(x.detach(), torch.ones_like(x)), *rest)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = torch.nn.Parameter(rand(128))

    def forward(self, x, cos, sin):
        h = torch_npu.npu_rms_norm(x, self.gamma)[0].unflatten(-1, (2, 64)).transpose(1, 2)
        h = torch_npu.npu_rotary_mul(h, cos.transpose(1, 2), sin.transpose(1, 2))
        return torch_npu.npu_swiglu(h), torch_npu.npu_geglu(h)[0]


class InPlace(torch.nn.Module):
    def forward(self, x, cos, sin):
        heads = x.unflatten(-1, (2, 64))
        torch_npu.npu_apply_rotary_pos_emb(heads[:, :, :1], heads[:, :, 1:], cos, sin)
        return (torch_npu.npu_silu_(x),)


def block_inputs(positions):
    return rand(2, positions, 128), rand(2, positions, 1, 64), rand(2, positions, 1, 64)


def assert_same_effects(traced, module, positions):
    x, *tables = block_inputs(positions)
    effects = []
    for run in (traced, module):
        module.zero_grad()
        results = run(written := x.clone(), *tables)
        if results[0].requires_grad:
            torch.autograd.backward(results, [result.detach() for result in results])
        effects.append([*results, written, *(p.grad for p in module.parameters())])
    torch.testing.assert_close(*effects, rtol=0, atol=0)


@pytest.mark.parametrize(("make", "backend"), [(Block, "inductor"), (InPlace, "aot_eager")])
def test_compile_with_dynamic_shapes(make, backend):
    module = make()
    compiled = torch.compile(module, backend=backend, fullgraph=True, dynamic=True)
    assert_same_effects(compiled, module, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_effects(compiled, module, 1200)


@pytest.mark.parametrize("make", [Block, InPlace])
def test_export_with_an_unbounded_length(make):
    module = make()
    shapes = [{1: torch.export.Dim("positions")}] * 3
    program = torch.export.export(module, block_inputs(5), dynamic_shapes=shapes)
    with torch.no_grad():
        for form in (program, program.run_decompositions({})):
            assert_same_effects(form.module(), module, 1200)
