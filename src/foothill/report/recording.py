"""The side of a report that is inside the program. Every start of the device imports it."""

import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Names the directory for journals. Child processes inherit it.
VARIABLE = "FOOTHILL_JOURNALS"
RACES_VARIABLE = "FOOTHILL_RACES"  # 0 switches race detection off.
TEST_VARIABLE = "FOOTHILL_TEST"  # The pytest test that is running, or that started this process.

# An exception's classes, and the `search` of a pattern for its text.
Wish = tuple[Any, Callable[[str], object]]
_wishes: list[Wish] = []

# Where these parts wait for the device, that is their doing and not their caller's.
_WAITING_IN_TORCH = "amp", "distributed", "distributions", "nn/parallel", "nn/utils", "optim"
_WAITING_IN_FOOTHILL = "npu/amp", "optim"


def choose_races(*, off: bool | None, gated: bool) -> None:
    """For this process and those that it starts. None leaves it to the environment."""
    if off is not None:
        os.environ[RACES_VARIABLE] = "0" if off else "1"
    if gated and not _detects_races():
        raise ValueError(
            f"a gate on races needs their detection, which is off ({RACES_VARIABLE}=0)"
        )


def _detects_races() -> bool:
    return os.environ.get(RACES_VARIABLE, "").strip() != "0"


def current_test() -> str:
    return os.environ.get(TEST_VARIABLE, "")


def set_test(name: str) -> None:
    os.environ[TEST_VARIABLE] = name
    if native := sys.modules.get("foothill._C"):
        native.set_test(os.fsencode(name))


def expect(wish: Wish | None) -> None:
    """Until it is withdrawn, lenient mode raises the refusals that would fulfil it."""
    if wish:
        _wishes.append(wish)
        _send_wishes()


def stop_expecting(wish: Wish | None) -> None:
    _wishes[:] = [each for each in _wishes if each is not wish]
    _send_wishes()


def _send_wishes() -> None:
    if native := sys.modules.get("foothill._C"):
        native.expect_errors(list(_wishes))


def follow_environment() -> None:
    """Makes the device, if it is loaded, keep its journal where the environment says."""
    if "foothill._C" not in sys.modules:
        return
    import torch

    import foothill
    from foothill import _C

    _C.find_uses_of_memory(bool(os.environ.get(VARIABLE)))
    own: list[str] = []
    if os.environ.get(VARIABLE):
        from foothill.report import labels, project

        labels.install()
        if root := os.environ.get(project.VARIABLE):
            own += project.installed_copies(Path(root))
    _C.keep_journal(
        os.fsencode(os.environ.get(VARIABLE, "")),
        _prefixes(*torch.__path__, *foothill.__path__),
        _prefixes(os.path.dirname(os.__file__), sysconfig.get_path("scripts")),
        _prefixes(*own),
        _prefixes(
            *(os.path.join(torch.__path__[0], part) for part in _WAITING_IN_TORCH),
            *(os.path.join(foothill.__path__[0], part) for part in _WAITING_IN_FOOTHILL),
        ),
        _detects_races(),
    )
    _C.set_test(os.fsencode(current_test()))
    _send_wishes()


def _prefixes(*folders: str) -> list[bytes]:
    return [os.fsencode(os.path.join(folder, "")) for folder in folders]
