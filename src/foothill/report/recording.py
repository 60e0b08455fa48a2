"""The side of a report that is inside the program. Every start of the device imports it."""

import os
import sys
import sysconfig

# Names the directory for journals. Child processes inherit it.
VARIABLE = "FOOTHILL_JOURNALS"
RACES_VARIABLE = "FOOTHILL_RACES"  # 0 switches race detection off.


def choose_races(*, off: bool, gated: bool) -> None:
    """For this process and those that it starts."""
    if off:
        os.environ[RACES_VARIABLE] = "0"
    if gated and not _detects_races():
        raise ValueError(
            f"a gate on races needs their detection, which is off ({RACES_VARIABLE}=0)"
        )


def _detects_races() -> bool:
    return os.environ.get(RACES_VARIABLE, "").strip() != "0"


def follow_environment() -> None:
    """Makes the device, if it is loaded, keep its journal where the environment says."""
    if "foothill._C" not in sys.modules:
        return
    import torch

    import foothill
    from foothill import _C

    _C.find_uses_of_memory(bool(os.environ.get(VARIABLE)))
    if os.environ.get(VARIABLE):
        from foothill.report import labels

        labels.install()
    _C.keep_journal(
        os.fsencode(os.environ.get(VARIABLE, "")),
        _prefixes(*torch.__path__, *foothill.__path__),
        _prefixes(os.path.dirname(os.__file__), sysconfig.get_path("scripts")),
        _detects_races(),
    )


def _prefixes(*folders: str) -> list[bytes]:
    return [os.fsencode(os.path.join(folder, "")) for folder in folders]
