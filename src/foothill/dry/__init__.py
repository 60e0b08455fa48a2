"""`foothill run --dry`, on the program's side. The tensors without values are in csrc/dispatch/dry.

A program's processes tell the command what they did through a log in a private folder. This module
and `files` load as the interpreter starts, so they import little.
"""

import contextlib
import json
import os
import sys
from typing import Any, NoReturn

SWITCH = "FOOTHILL_DRY"
FOLDER = "FOOTHILL_DRY_FOLDER"
STEPS = "FOOTHILL_DRY_STEPS"
ALONE = "FOOTHILL_DRY_ALONE"  # 1 if one process stands for one rank of many.

_open = os.open  # As it is before `files` replaces it.


def folder() -> str:
    """Empty unless `foothill run --dry` started this process."""
    return os.environ.get(FOLDER, "")


def is_alone() -> bool:
    return os.environ.get(ALONE) == "1"


def made_up_since(where: str) -> int | None:
    """When any process first got a placeholder, in the nanoseconds of files' times."""
    try:
        return os.stat(os.path.join(where, "made-up")).st_mtime_ns
    except FileNotFoundError:
        return None


def log(*entry: object) -> None:
    descriptor = _open(os.path.join(folder(), "log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, (json.dumps(entry) + "\n").encode())
    finally:
        os.close(descriptor)


def read_log(where: str) -> list[list[Any]]:
    with contextlib.suppress(FileNotFoundError), open(os.path.join(where, "log"), "rb") as lines:
        return [json.loads(line) for line in lines if line.endswith(b"\n")]
    return []


def stop(action: str, path: str = "") -> NoReturn:
    """Ends the process where the program would `action` the `path`."""
    log("stop", action, path, *_users_line())
    end()


def end() -> NoReturn:
    """An exception could be caught, and would run the handlers that save on the way out."""
    try:
        if native := sys.modules.get("foothill._C"):
            native.finish_groups_at_exit()
        if processes := sys.modules.get("multiprocessing"):
            for child in processes.active_children():
                child.kill()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _users_line() -> tuple[str, int]:
    import traceback

    plumbing = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)), "<frozen"
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if not file.startswith(plumbing) and "-packages/" not in file:
            return file, line
    return "", 0
