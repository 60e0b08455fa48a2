"""The `torch.ops.npu` operators under the other names that Ascend programs call them by."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from foothill.errors import ErrCode, pta_error


def registered() -> dict[str, Callable[..., Any]]:
    names = {
        name.removeprefix("npu::").partition(".")[0]
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("npu::")
    }
    return {name: getattr(torch.ops.npu, name) for name in sorted(names)}


def add_to_torch(names: list[str]) -> None:
    """With the real package, `torch.npu_x` exists only to say that it has moved."""
    for name in names:
        if name not in vars(torch):
            setattr(torch, name, _moved(name))


def _moved(name: str) -> Callable[..., NoReturn]:
    def call(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"torch.{name} is not supported: use torch_npu.{name}" + pta_error(ErrCode.NOT_SUPPORT)
        )

    return call
