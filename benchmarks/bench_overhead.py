"""The cost of a call, on tensors too small for arithmetic to matter."""

import torch
from harness import Case


def case(name, operation):
    cpu = torch.randn(8), torch.randn(8)
    npu = [tensor.npu() for tensor in cpu]
    return Case(
        f"{name} on 8 elements",
        "float32",
        lambda: operation(*npu),
        {"PyTorch": lambda: operation(*cpu)},
        lambda: torch.testing.assert_close(operation(*npu).cpu(), operation(*cpu)),
    )


def cases():
    yield case("add", torch.add)
    yield case("delegated atan2", torch.atan2)
