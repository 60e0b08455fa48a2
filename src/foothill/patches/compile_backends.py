"""Ascend's backends for `torch.compile`. Their names are known, and compiling with one is a gap."""

import functools
from typing import Any, NoReturn

from foothill.errors import not_implemented


def register() -> None:
    from torch._dynamo.backends.registry import register_backend

    for name in ("npu", "npugraph_ex", "npugraphs"):
        register_backend(functools.partial(_compile, name), name)


def _compile(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    not_implemented(f"the torch.compile backend '{name}': use the default backend")
