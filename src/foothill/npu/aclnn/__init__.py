"""`allow_hf32` here is another name for `torch.npu.conv.allow_hf32`, which has no effect."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from foothill.npu.aclnn.backends import version  # noqa: F401
from foothill.npu.npu_config import conv


def set_flags(_allow_hf32: bool | None = None) -> tuple[bool]:
    """Returns the flags as they were."""
    before = (conv.allow_hf32,)
    if _allow_hf32 is not None:
        conv.allow_hf32 = bool(_allow_hf32)
    return before


@contextlib.contextmanager
def flags(allow_hf32: bool = True) -> Iterator[None]:
    before = set_flags(allow_hf32)
    try:
        yield
    finally:
        set_flags(*before)


class _Module(ModuleType):
    @property
    def allow_hf32(self) -> bool:
        return conv.allow_hf32

    @allow_hf32.setter
    def allow_hf32(self, allowed: bool) -> None:
        set_flags(bool(allowed))


sys.modules[__name__].__class__ = _Module
