"""The count of a run's journals, in System V shared memory (see csrc/runtime/report/ledger.h)."""

import ctypes
import os

VARIABLE = "FOOTHILL_LEDGERS"

_IPC_PRIVATE = _IPC_RMID = 0
# A child may run as another user. The memory holds nothing but these three numbers.
_MODE = 0o666
_Numbers = ctypes.c_int64 * 3

_libc = ctypes.CDLL(None, use_errno=True)
_libc.shmat.restype = ctypes.c_ssize_t


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), f"no shared memory ({os.strerror(ctypes.get_errno())})")
    return result


class Ledger:
    def __init__(self) -> None:
        size = ctypes.c_size_t(ctypes.sizeof(_Numbers))
        number = _checked(_libc.shmget(_IPC_PRIVATE, size, _MODE))
        try:
            self._numbers = _Numbers.from_address(_checked(_libc.shmat(number, None, 0)))
        finally:
            # Linux frees it when its last user ends, however that happens. Others may still attach.
            _libc.shmctl(number, _IPC_RMID, None)
        self._numbers[0] = token = int.from_bytes(os.urandom(7), "little")
        self.name = f"{number} {token}"

    @property
    def journals(self) -> int:
        return int(self._numbers[1])

    @property
    def error(self) -> int:
        """The errno of a write that failed in any process, or 0."""
        return int(self._numbers[2])

    def close(self) -> None:
        shared, self._numbers = self._numbers, _Numbers(*self._numbers)
        _libc.shmdt(shared)
