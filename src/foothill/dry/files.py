"""Keeps a dry run from changing the files that were there, and from leaving made-up ones.

A write to an old file goes to a private copy. Whatever else would change one stops the program. New
files are made as usual, and logged, so that `clean_up` can remove those that may be made up.
"""

import builtins
import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from foothill import dry

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Compiled code and downloads, which hold none of the program's values, and are worth keeping.
_CACHES = re.compile(
    r"^/(proc|sys)/|^/dev/(?!shm/)|^/dev/shm/(torch_|psm_|pym)|\.lock$"
    r"|/(__pycache__|torchinductor_[^/]*|torch_extensions|\.triton|\.cache/foothill"
    r"|huggingface/(hub|modules|xet)|modelscope/hub|torch/hub)(/|$)"
)
_CACHE_VARIABLES = (
    dry.FOLDER,
    "FOOTHILL_JOURNALS",
    "HF_HUB_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_DESTRUCTIVE_COMMAND = re.compile(
    r"(?:^|[;&|(`\n]|sh -c |-exec |sudo |xargs )\s*(?:\S*/)?(cp|dd|ln|mv|rm|rsync|tee|truncate)\s"
    r"|\s(-delete)\b"
)

_created: set[str] = set()
_copies: dict[str, str] = {}


class _Replacement(functools.partial[Any]):
    """Like a built-in function, it does not become a method when a class holds it."""

    def __get__(self, *_: object) -> "_Replacement":
        return self


@functools.cache
def guard() -> None:
    sys.addaudithook(_audit)
    replacement = functools.update_wrapper(_Replacement(_open_file, io.open), io.open)
    vars(builtins)["open"] = vars(io)["open"] = replacement
    vars(os)["open"] = functools.update_wrapper(_Replacement(_open_descriptor, os.open), os.open)
    os.supports_dir_fd.add(os.open)


def is_old(path: str) -> bool:
    """Whether it is one of the user's, which this run did not make."""
    if not os.path.lexists(path) or _is_cache(path) or _is_created(path):
        return False
    _created.update(entry[1] for entry in dry.read_log(dry.folder()) if entry[0] == "created")
    return not _is_created(path)


def original(path: str) -> str:
    """The file for which this may be a private copy."""
    return next((old for old, copy in _copies.items() if os.path.realpath(copy) == path), path)


def before_writing(name: Any, action: str = "replace") -> None:
    """For a writer that cannot be sent to a copy."""
    if _is_cache(_place(name)):
        return
    path = os.path.realpath(os.fsdecode(name))
    if os.path.isfile(path) and is_old(path):
        dry.stop(action, path)
    _note_new(path)


def _is_cache(path: str) -> bool:
    folders = [os.path.realpath(value) for value in map(os.getenv, _CACHE_VARIABLES) if value]
    if home := os.getenv("HF_HOME"):
        folders += [os.path.realpath(f"{home}/{part}") for part in ("hub", "modules", "xet")]
    return bool(_CACHES.search(path)) or any(f"{path}/".startswith(f"{it}/") for it in folders)


def _is_created(path: str) -> bool:
    while path != "/" and path not in _created:
        path = os.path.dirname(path)
    return path != "/"


def _note_new(path: str) -> None:
    if not os.path.lexists(path) and not _is_cache(path):
        _created.add(path)
        dry.log("created", path)


def _place(name: Any, dir_fd: int | None = None) -> str:
    """The absolute path. A link at its end is not followed."""
    path = os.fsdecode(name)
    if dir_fd is not None and dir_fd >= 0:
        path = os.path.join(f"/proc/self/fd/{dir_fd}", path)
    parent, last = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(os.path.realpath(parent), last))


def _diverted(name: Any, *, writes: bool, keeps: bool, dir_fd: int | None = None) -> Any:
    if not isinstance(name, str | bytes | os.PathLike) or not (writes or _copies):
        return name
    place = _place(name, dir_fd)
    path = os.path.realpath(place)
    if path not in _copies and writes and not _is_cache(place):
        if not (os.path.isfile(path) and is_old(path)):
            return name
        import shutil
        import tempfile

        copy = os.path.join(tempfile.mkdtemp(dir=dry.folder()), os.path.basename(path))
        if keeps:
            shutil.copyfile(path, copy)
        _copies[path] = copy
        dry.log("kept", path)
    return _copies.get(path, name)


def _open_file(stock: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
    writes = "x" not in mode and any(letter in mode for letter in "wa+")
    return stock(_diverted(file, writes=writes, keeps="w" not in mode), mode, *args, **kw)


def _open_descriptor(
    stock: Callable[..., Any], path: Any, flags: int, *args: Any, **kw: Any
) -> Any:
    writes = bool(flags & _WRITING) and not flags & os.O_EXCL
    path = _diverted(path, writes=writes, keeps=not flags & os.O_TRUNC, dir_fd=kw.get("dir_fd"))
    return stock(path, flags, *args, **kw)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open":
        name, _, flags = args
        if flags & _WRITING and not isinstance(name, int):
            _note_new(_place(name)) if flags & os.O_EXCL else before_writing(name)
    elif event == "os.truncate" and not isinstance(args[0], int):
        before_writing(args[0], "truncate")
    elif event in ("os.remove", "os.rmdir", "shutil.rmtree"):
        _stop_if_old("remove", _place(*args))
    elif event == "os.rename":
        _stop_if_old("rename", _place(args[0], args[2]))
        _stop_if_old("replace", _place(args[1], args[3]))
        _note_new(_place(args[1], args[3]))
        dry.log("renamed", _place(args[0], args[2]), _place(args[1], args[3]))
    elif event == "os.mkdir":
        _note_new(_place(args[0], args[2]))
    elif event == "os.symlink":
        _note_new(_place(args[1], args[2]))
    elif event in ("os.system", "subprocess.Popen"):
        words = args[1] if event == "subprocess.Popen" else args
        if found := _DESTRUCTIVE_COMMAND.search(" ".join(map(os.fsdecode, words))):
            dry.stop(f"run a command with {found[found.lastindex or 0]}")


def _stop_if_old(action: str, path: str) -> None:
    if is_old(path):
        dry.stop(action, path)


def clean_up(log: Sequence[Sequence[Any]], made_up_since: int | None) -> list[str]:
    """Once the program has ended. Returns the files that it removed.

    Those are the new ones that were written after a placeholder was handed out, and the beginnings
    of the checkpoint at which the program was stopped.
    """
    created: dict[str, int] = {}  # With the number of steps that had been logged by then.
    steps = 0
    stopped_in = set()
    for kind, *fields in log:
        if kind == "created":
            created[fields[0]] = steps
        elif kind == "renamed":
            old, new = fields
            inside = (path for path in list(created) if path.startswith(f"{old}/"))
            created.update({new + path.removeprefix(old): created[path] for path in inside})
        elif kind == "step":
            steps += 1
        elif kind == "stop":
            stopped_in.add(os.path.dirname(fields[1]))
    begun = tuple(f"{path}/" for path in stopped_in if created.get(path) == steps)

    removed = []
    for path in sorted(created, reverse=True):  # A folder comes after what it holds.
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if os.path.isdir(path) and not os.path.islink(path):
                os.rmdir(path)  # Only if it is empty.
            elif (
                (made_up_since is not None and status.st_mtime_ns >= made_up_since)
                or path.startswith(begun)
                or (stopped_in and status.st_size == 0)
            ):
                os.remove(path)
                removed.append(path)
    return sorted(removed)
