"""Puts work off until a module is imported, and imports off until they are needed."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

_waiting: dict[str, list[Callable[[], object]]] = {}


def after_import(name: str, action: Callable[[], object]) -> None:
    """Acts at once if the module is there. Actions for one module keep their order."""
    if name in sys.modules:
        action()
        return
    _waiting.setdefault(name, []).append(action)
    if _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)


def on_demand(package: str, submodules: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package whose real twin imports these submodules at once."""

    def __getattr__(name: str) -> ModuleType:
        if name not in submodules.split():
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return importlib.import_module(f"{package}.{name}")

    return __getattr__


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in _waiting:
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path, target)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            for action in _waiting.pop(fullname, []):
                action()

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


_WATCHER = _ImportWatcher()
