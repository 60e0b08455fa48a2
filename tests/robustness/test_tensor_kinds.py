"""Sparse, nested and quantized tensors work, or say what is unsupported."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def quantized(x):
    return torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)


UNSUPPORTED = {
    "sparse": [
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_sparse().to_sparse_csr(),
        lambda x: x.cpu().to_sparse_csc().npu().to_dense(),
        lambda x: torch.empty(4, 4, layout=torch.sparse_csr, device="npu"),
    ],
    "nested": [
        lambda x: torch.nested.nested_tensor([x, x[:2]]).unbind(),
        lambda x: torch.nested.nested_tensor([x.cpu()]).npu(),
        lambda x: torch.nested.as_nested_tensor(x[None]),
        lambda x: torch._nested_tensor_from_mask(x[None], x[:1] > 0),
    ],
    "quantized": [
        lambda x: quantized(x).relu(),
        lambda x: quantized(x).cpu(),
        lambda x: quantized(x.cpu()).npu(),
        lambda x: x.copy_(quantized(x.cpu())),
        lambda x: x.to(torch.qint8),
        lambda x: torch.empty(2, dtype=torch.qint8, device="npu"),
    ],
}


@pytest.mark.parametrize(
    ("kind", "call"), [(kind, call) for kind, calls in UNSUPPORTED.items() for call in calls]
)
def test_an_unsupported_kind_is_named(kind, call):
    x = torch.eye(4, device="npu")
    with pytest.raises(NotImplementedError, match=f"(?i)^Foothill does not implement .*{kind}"):
        call(x)
    assert torch.equal(x.cpu(), torch.eye(4))


def test_jagged_tensors_train_as_on_the_cpu():
    def gradient(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.SiLU()).to(device)
        rows = [torch.randn(length, 4) for length in (2, 5, 1)]
        batch = torch.nested.nested_tensor(rows, layout=torch.jagged).to(device)
        model(batch).to_padded_tensor(0.0).square().sum().backward()
        return model[0].weight.grad.cpu()

    torch.testing.assert_close(gradient("npu"), gradient("cpu"), rtol=1e-4, atol=1e-4)


def test_fake_quantisation_works():
    x = torch.randn(50)
    result = torch.fake_quantize_per_tensor_affine(x.npu(), 0.1, 0, -128, 127)
    assert torch.equal(result.cpu(), quantized(x).dequantize())
