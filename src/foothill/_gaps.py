"""The real package's names that only a card or its closed software can serve.

They exist, so that imports, annotations and `hasattr` go as on a card. Calling one is a gap.
Each entry of `gap_names.txt` is a module, a colon, and those of its names. `name.*` is a submodule,
and stands for everything in it.
"""

import functools
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from foothill._imports import after_import
from foothill.errors import not_implemented


@functools.cache
def listed() -> dict[str, list[str]]:
    text = Path(__file__).with_name("gap_names.txt").read_text()
    table: dict[str, list[str]] = {}
    for module, names in re.findall(r"(?m)^([\w.]+):(.*(?:\n .*)*)", text):
        table.setdefault(module, []).extend(names.split())
    return table


def install() -> None:
    for module in listed():
        after_import(module, functools.partial(_add_names, module))
    sys.meta_path.append(_GapModules())


def add_package(name: str) -> None:
    """From now on it can be imported, with anything in it. One that is installed comes first."""
    listed().setdefault("", []).append(f"{name}.*")


class _Gap(type):
    """As a class, a gap serves annotations, subclasses and isinstance until it is called."""

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        gap = next(base for base in cls.__mro__ if base.__bases__ == (object,))
        not_implemented(f"{gap.__module__}.{gap.__name__}")


class _OpenGap(_Gap):
    """One whose every attribute is a gap too."""

    def __getattr__(cls, name: str) -> type:
        return _new_member(cls, f"{cls.__module__}.{cls.__name__}", name)


def _new_member(owner: object, path: str, name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(f"'{path}' has no attribute '{name}'")
    member = _OpenGap(name, (), {"__module__": path})
    setattr(owner, name, member)
    return member


def _add_names(path: str) -> None:
    module = sys.modules[path]
    for name in listed()[path]:
        if name.endswith(".*"):
            _new_member(module, path, name.removesuffix(".*"))
        else:
            setattr(module, name, _Gap(name, (), {"__module__": path}))


class _GapModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The last finder, so it hears only of modules that no other has."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        parts = re.sub(r"^torch\.npu\.", "torch_npu.npu.", fullname).split(".")
        for depth, part in enumerate(parts):
            if f"{part}.*" in listed().get(".".join(parts[:depth]), ()):
                return importlib.machinery.ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_new_member, module, module.__name__)
