"""Writes a file so that a failure leaves the old one whole."""

import contextlib
import errno
import os
import stat
from pathlib import Path

# The file's folder is read-only, it has another owner, or it is mounted into a container.
_IRREPLACEABLE = errno.EACCES, errno.EROFS, errno.EPERM, errno.EINVAL, errno.EBUSY


def check_writable(path: Path) -> None:
    """Raises the OSError that `write_whole` would. It changes nothing, and opens no pipe."""
    if not path.exists():
        draft = _draft_beside(Path(os.path.realpath(path)))
        draft.touch(exist_ok=False)
        draft.unlink()
    elif not path.is_fifo():
        path.open("ab").close()


def write_whole(path: Path, data: bytes) -> None:
    """Follows links, and keeps the old file's mode and owner."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and (descriptor := _standard_stream(old)):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
    elif old and not stat.S_ISREG(old.st_mode):
        path.write_bytes(data)
    elif old and old.st_nlink != 1:
        _overwrite(path, data)
    else:
        check_writable(path)
        try:
            _replace(Path(os.path.realpath(path)), data, old)
        except OSError as error:
            if not old or error.errno not in _IRREPLACEABLE:
                raise
            _overwrite(path, data)


def _standard_stream(file: os.stat_result) -> int | None:
    """A link to /dev/stdout may lead to a log, which must keep its other output."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(file, os.fstat(descriptor)):
                return descriptor
    return None


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".foothill-{os.urandom(8).hex()}")


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = _draft_beside(path)
    try:
        with draft.open("xb") as file:
            if old:
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _overwrite(path: Path, data: bytes) -> None:
    """For a file that a new one cannot stand in for. The old bytes fit wherever they were."""

    def put(contents: bytes) -> None:
        with path.open("r+b") as file:
            file.write(contents)
            file.truncate()

    before = path.read_bytes()
    try:
        put(data)
    except BaseException:
        put(before)
        raise
