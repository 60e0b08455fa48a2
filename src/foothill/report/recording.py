"""The side of a report that is inside the program. Every start of the device imports it."""

import os
import sys
import sysconfig

# Names the directory for journals. Child processes inherit it.
VARIABLE = "FOOTHILL_JOURNALS"


def follow_environment() -> None:
    """Makes the device, if it is loaded, keep its journal where the environment says."""
    if "foothill._C" not in sys.modules:
        return
    import torch

    import foothill
    from foothill import _C

    _C.keep_journal(
        os.fsencode(os.environ.get(VARIABLE, "")),
        _prefixes(*torch.__path__, *foothill.__path__),
        _prefixes(os.path.dirname(os.__file__), sysconfig.get_path("scripts")),
    )


def _prefixes(*folders: str) -> list[bytes]:
    return [os.fsencode(os.path.join(folder, "")) for folder in folders]
