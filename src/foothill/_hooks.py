"""Two of the card's habits that live outside any operator: printing, and a dying process."""

import contextlib
import functools
import re
import sys
from types import TracebackType

import torch
import torch._tensor_str

from foothill.errors import ErrCode, unknown_error


def install() -> None:
    _print_from_the_cpu()
    _mark_uncoded_exceptions()


def _print_from_the_cpu() -> None:
    """PyTorch's formatter computes in float64, which would meet the chip's rules."""
    stock = torch._tensor_str._tensor_str

    @functools.wraps(stock)
    def tensor_str(tensor: torch.Tensor, indent: int) -> str:
        on_npu = tensor.device.type == "npu" and not torch._C._dispatch_keys(tensor).has(
            torch._C.DispatchKey.Python
        )
        return str(stock(tensor.cpu() if on_npu else tensor, indent))

    torch._tensor_str._tensor_str = tensor_str


def _mark_uncoded_exceptions() -> None:
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        previous(kind, error, traceback)
        line = unknown_error(ErrCode.EXCEPT).lstrip()
        if line and not re.search(r"\[ERROR\] .* ERR\d{5}", str(error)):
            with contextlib.suppress(OSError, ValueError):  # Standard output may be closed.
                print(line, flush=True)

    sys.excepthook = excepthook
