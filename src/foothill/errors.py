"""Ascend's error codes, for errors raised from Python. Append one to the message:

raise ValueError("what is wrong" + pta_error(ErrCode.VALUE))
"""

import enum
import sys
from typing import NoReturn

from foothill import _C


class ErrCode(enum.Enum):
    SUCCESS = 0
    PARAM = 1
    TYPE = 2
    VALUE = 3
    PTR = 4
    INTERNAL = 5
    MEMORY = 6
    NOT_SUPPORT = 7
    NOT_FOUND = 8
    UNAVAIL = 9
    SYSCALL = 10
    TIMEOUT = 11
    PERMISSION = 12
    ACL = 100
    HCCL = 200
    GE = 300
    EXCEPT = 999

    @property
    def code(self) -> int:
        return self.value

    @property
    def msg(self) -> str:
        return _C.error_reason(self.value)


def not_implemented(what: str) -> NoReturn:
    """Raises for a gap in Foothill, and reports it. `what` may end in ": <advice>"."""
    _C.record_gap(what)
    raise NotImplementedError(f"Foothill does not implement {what}")


def _trailer(code: int) -> str:
    at_a_prompt = hasattr(sys, "ps1")
    return "" if at_a_prompt else _C.error_trailer(code)


def pta_error(error: ErrCode) -> str:
    return _trailer(error.code)


def ops_error(error: ErrCode) -> str:
    return _trailer(1000 + error.code)


def dist_error(error: ErrCode) -> str:
    return _trailer(2000 + error.code)


def graph_error(error: ErrCode) -> str:
    return _trailer(3000 + error.code)


def prof_error(error: ErrCode) -> str:
    return _trailer(4000 + error.code)


def unknown_error(error: ErrCode) -> str:
    return _trailer(99000 + error.code)
