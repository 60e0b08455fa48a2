"""Compiled autograd gets through every autograd node of Foothill's own."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn


def npu(*sizes):
    return torch.randn(sizes).npu()


LAYERS = {
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "affine batch norm": lambda x: nn.BatchNorm1d(2).npu()(x),
    "batch norm in evaluation": lambda x: nn.BatchNorm1d(2).npu().eval()(x),
    "lstm": lambda x: nn.LSTM(32, 4).npu()(x)[0],
    "gru": lambda x: nn.GRU(32, 4).npu()(x)[0],
    "max_pool1d": lambda x: F.max_pool1d(x, 2),
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    "npu_gelu": lambda x: torch_npu.npu_gelu(x, approximate="tanh"),
    "npu_rms_norm": lambda x: torch_npu.npu_rms_norm(x, npu(32))[0],
    "npu_add_layer_norm": lambda x: torch_npu.npu_add_layer_norm(x, x, npu(32), npu(32))[3],
    "npu_group_norm_swish": lambda x: torch_npu.npu_group_norm_swish(x, 2, npu(2), npu(2))[0],
    "npu_rotary_mul": lambda x: torch_npu.npu_rotary_mul(x, npu(3, 1, 32), npu(3, 1, 32)),
    "npu_fusion_attention": lambda x: torch_npu.npu_fusion_attention(x, x, x, 2, "BSH")[0],
    "npu_format_cast": lambda x: torch_npu.npu_format_cast(x, 29),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_gradient_is_that_of_eager_autograd(layer):
    def gradient(backward):
        torch.manual_seed(0)
        x = npu(3, 2, 32).requires_grad_()
        y = LAYERS[layer](x)
        backward(y, npu(*y.shape))
        return x.grad.cpu()

    def compiled(y, incoming):
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            y.backward(incoming)

    torch._dynamo.reset()
    torch.testing.assert_close(gradient(compiled), gradient(torch.Tensor.backward))
