"""Makes a process end with its parent, even when that is killed outright.

As a script, it takes a label and a command, and becomes the command. It imports nothing of
Foothill's, so that it starts at once under `python -I -S`.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
_prctl = getattr(ctypes.CDLL(None), "prctl", None)


def end_with_parent(parent: int, number: signal.Signals) -> None:
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
    if os.getppid() != parent:
        os._exit(1)


if __name__ == "__main__":
    end_with_parent(os.getppid(), signal.SIGKILL)
    os.execv(sys.argv[2], sys.argv[2:])
