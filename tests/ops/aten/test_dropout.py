"""Dropout's mask is reported only when the program can see it."""

import pytest
import torch
import torch.nn.functional as F
from support import findings
from torch._subclasses import FakeTensorMode


def total(x):
    return F.dropout(x).sum()


def on_fake_tensors(x):
    with FakeTensorMode() as mode:
        total(mode.from_tensor(x)).backward()


ROUTES = {
    "eager": lambda x: total(x).backward(),
    "fake": on_fake_tensors,
    "functorch": torch.func.grad(total),
    "compiled": lambda x: torch.compile(total, backend="aot_eager")(x).backward(),
}


@pytest.mark.parametrize("route", ROUTES)
def test_plain_dropout_is_no_finding(route):
    x = torch.ones(8).npu().requires_grad_()
    with findings() as found:
        ROUTES[route](x)
        torch.native_dropout(x, 0.5, True)
    assert [(it.operator, it.count) for it in found] == [("native_dropout", 1)]
