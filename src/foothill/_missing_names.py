"""The real package's names that Foothill lacks. Asking for one is a gap.

A program that guards an import, or asks `hasattr`, goes on by a path that a card would not take.
The error keeps its usual type, so the program still runs, but no gate passes it.

Each entry of `missing_names.txt` is a module, a colon, and the attributes and submodules that it
lacks. A missing module stands for everything in it.
"""

import dis
import functools
import importlib.abc
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from foothill import _C
from foothill._imports import after_import

# PyTorch probes every device's module for optional functions. The others scan or patch modules.
_NOT_THE_PROGRAM = {"torch", "torch_npu", "foothill", "_pytest", "mock", *sys.stdlib_module_names}
_REASON = "the real torch_npu has it, but Foothill does not implement it"


@functools.cache
def listed() -> dict[str, frozenset[str]]:
    text = Path(__file__).with_name("missing_names.txt").read_text()
    entries = re.findall(r"(?m)^(\S+):(.*(?:\n .*)*)", text)
    return {module: frozenset(names.split()) for module, names in entries}


def install() -> None:
    for module in listed():
        after_import(module, functools.partial(_watch_attributes, module))
    sys.meta_path.append(_MissingModules())


def _watch_attributes(module_name: str) -> None:
    module, missing = sys.modules[module_name], listed()[module_name]
    own_getattr = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        full_name = f"{module_name}.{name}"
        # `from module import name` also looks in sys.modules, where a program may put a stand-in.
        if name not in missing or full_name in sys.modules:
            if own_getattr:
                return own_getattr(name)
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        asker = sys._getframe(1)
        _record(full_name, asker)
        # Python would turn an AttributeError into an ImportError, and drop the reason.
        if asker.f_code.co_code[asker.f_lasti] == dis.opmap["IMPORT_FROM"]:
            message = f"cannot import name '{name}' from '{module_name}': {_REASON}"
            raise ImportError(message, name=module_name)
        raise AttributeError(f"module '{module_name}' has no attribute '{name}': {_REASON}")

    vars(module)["__getattr__"] = __getattr__


class _MissingModules(importlib.abc.MetaPathFinder):
    """The last finder, so it hears only of modules that no other has."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        real_name = re.sub(r"^torch\.npu\.", "torch_npu.npu.", fullname)
        package, _, name = real_name.rpartition(".")
        if name not in listed().get(package, ()):
            return
        asker, route = sys._getframe(1), []
        while _package_of(asker) == "importlib" and asker.f_back:
            route.append(asker.f_code.co_name)
            asker = asker.f_back
        if "_handle_fromlist" in route:  # `from package import name` asks for the attribute next.
            return
        _record(real_name, asker)
        if "_find_and_load" in route:  # importlib.util.find_spec answers None instead.
            raise ModuleNotFoundError(f"No module named '{fullname}': {_REASON}", name=fullname)


def _record(name: str, asker: FrameType) -> None:
    # Dynamo asks for the code that it traces. Its interpreter, `tx`, stands for that code's frame.
    if str(asker.f_globals.get("__name__")).startswith("torch._dynamo.variables."):
        asker = asker.f_locals.get("tx") or asker
    if _package_of(asker) not in _NOT_THE_PROGRAM:
        _C.record_gap(name)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
