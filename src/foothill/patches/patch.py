"""The two kinds of entry in a list of patches, and how one is applied.

A target is written "module:attribute" or "module:Class.attribute". Applying a patch never imports
its module: the patch waits until something else does.
"""

import abc
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from foothill._imports import after_import

Release = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Patch(abc.ABC):
    name: str  # Its test is called test_<name>.
    reason: str
    targets: Sequence[str]
    # The first and last PyTorch releases that need it. None leaves that end open.
    versions: tuple[Release | None, Release | None] = dataclasses.field(
        default=(None, None), kw_only=True
    )

    def is_needed(self) -> bool:
        release = tuple(map(int, torch.__version__.split(".")[:2]))
        first, last = self.versions
        return (first or release) <= release <= (last or release)

    @abc.abstractmethod
    def apply(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class Wrap(Patch):
    """Replaces each target by what `wrap` makes of it."""

    wrap: Callable[[Any], Any]

    def apply(self) -> None:
        for target in self.targets:
            after_import(module_of(target), functools.partial(self._replace, target))

    def _replace(self, target: str) -> None:
        owner, attribute = locate(target)
        setattr(owner, attribute, self.wrap(getattr(owner, attribute)))


@dataclasses.dataclass(frozen=True)
class Install(Patch):
    """Calls `install` once the first target's module is imported.

    The targets say what it adds, replaces or registers with. Their attribute may be a glob.
    """

    install: Callable[[], object]

    def apply(self) -> None:
        after_import(module_of(self.targets[0]), self.install)


def apply(patches: Iterable[Patch]) -> None:
    for patch in patches:
        if patch.is_needed():
            patch.apply()


def members(owner: str, names: str) -> list[str]:
    """The targets with these names, in a module or in a "module:Class"."""
    return [owner + ("." if ":" in owner else ":") + name for name in names.split()]


def module_of(target: str) -> str:
    return target.partition(":")[0]


def locate(target: str) -> tuple[Any, str]:
    """The object that holds the target, and the target's name in it."""
    *path, attribute = target.partition(":")[2].split(".")
    return functools.reduce(getattr, path, sys.modules[module_of(target)]), attribute
