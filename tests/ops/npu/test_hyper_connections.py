import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import use_chip


@pytest.fixture(autouse=True)
def on_950():
    use_chip("950")


def pre(x, phi, alpha, bias, gamma):
    n = x.shape[-2]
    normed = F.rms_norm(x, x.shape[-2:], gamma, 1e-3).flatten(-2)

    def part(index, rows):
        return alpha[index] * normed @ phi[rows].T + bias[rows]

    read = part(0, slice(n)).sigmoid() + 0.01
    mix = part(2, slice(2 * n, None)).unflatten(-1, (n, n)) if len(alpha) == 3 else x.new_zeros(1)
    return torch.einsum("...n,...nd->...d", read, x), 2 * part(1, slice(n, 2 * n)).sigmoid(), mix


@pytest.mark.parametrize(("tokens", "n", "alphas"), [((5,), 4, 3), ((2, 3), 6, 3), ((5,), 4, 2)])
@pytest.mark.parametrize("scaled", [True, False])
def test_mhc_pre(tokens, n, alphas, scaled):
    def operator(x, phi, alpha, bias, gamma):
        options = {"norm_eps": 1e-3, "hc_eps": 0.01, "out_flag": 1}
        return torch_npu.npu_mhc_pre(x, phi, alpha, bias, gamma=gamma, **options)[:3]

    gates = 2 * n + n * n * (alphas == 3)
    x = rand(*tokens, n, 16, dtype=torch.half, grad=True)
    phi = (rand(gates, n * 16) / 8).requires_grad_()
    gamma = rand(n, 16, grad=True) if scaled else None
    inputs = [x, phi, rand(alphas, grad=True), rand(gates, grad=True), gamma]
    gradients = [rand(*tokens, 16, dtype=torch.half), rand(*tokens, n), rand(*tokens, n, n)]
    compare(operator, pre, inputs, gradients[:alphas], roundings=2)


def test_mhc_pre_in_hf32_drops_the_low_bits_of_its_operands():
    x, phi = rand(5, 4, 16, dtype=torch.half), rand(24, 64, dtype=torch.half).float()
    results = torch_npu.npu_mhc_pre(
        x, phi * (1 + 2**-13), rand(3), rand(24), out_flag=1, inner_precise=1
    )
    assert_close(results[4], exact(x).flatten(1) @ exact(phi).T)
    assert torch_npu.npu_mhc_pre(x, phi, rand(3), rand(24))[3:] == (None,) * 3


def test_mhc_pre_backward_adds_the_gradient_from_mhc_post():
    x, other = rand(5, 4, 16, dtype=torch.half), rand(5, 4, 16, dtype=torch.half)
    phi, alpha = rand(24, 64) / 8, rand(3)
    h_in, h_post, h_res, *saved = torch_npu.npu_mhc_pre(x, phi, alpha, rand(24), out_flag=1)
    arguments = [x, phi, alpha, h_in, h_post, h_res, *saved, h_post]
    alone = torch_npu.npu_mhc_pre_backward(*arguments)[0]
    both = torch_npu.npu_mhc_pre_backward(*arguments, grad_x_post=other)[0]
    assert_close(both, exact(alone) + exact(other), roundings=1)


@pytest.mark.parametrize("tokens", [(5,), (2, 3)])
@pytest.mark.parametrize("mixes", [True, False])
def test_mhc_post(tokens, mixes):
    def post(x, h_res, h_out, h_post):
        mixed = torch.einsum("...ij,...id->...jd", h_res, x) if mixes else x
        return mixed + torch.einsum("...j,...d->...jd", h_post, h_out)

    x, h_out = (rand(*tokens, *row, dtype=torch.bfloat16, grad=True) for row in [(4, 9), (9,)])
    h_res = rand(*tokens, 4, 4, grad=True) if mixes else None
    inputs = [x, h_res, h_out, rand(*tokens, 4, grad=True)]
    compare(torch_npu.npu_mhc_post, post, inputs, [rand(*x.shape, dtype=x.dtype)])


# From one token for each core to more than fit a core's buffer.
@pytest.mark.parametrize("shape", [(3, 4, 4), (2, 65, 6, 6), (7700, 8, 8)])
def test_mhc_sinkhorn(shape):
    def sinkhorn(x):
        y = x.softmax(-1) + 0.01
        for dim in (-2, -1, -2, -1, -2):
            y = y / (y.sum(dim, keepdim=True) + 0.01)
        return y

    def operator(x, out_flag=1):
        return torch_npu.npu_mhc_sinkhorn(x, eps=0.01, num_iters=3, out_flag=out_flag)[0]

    x = rand(*shape, grad=True)
    [y] = compare(operator, sinkhorn, [x], [rand(*shape)])
    assert torch.equal(operator(x.detach(), out_flag=0), y)
