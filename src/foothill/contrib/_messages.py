"""Errors and warnings in the real package's form."""

import warnings

from foothill.errors import ErrCode, ops_error


def require(holds: bool, name: str, rule: str, got: object) -> None:
    if not holds:
        raise ValueError(f"{name}: {rule}, but got {got}" + ops_error(ErrCode.VALUE))


def wrong_type(name: str, rule: str, got: object, kind: type[Exception] = TypeError) -> Exception:
    return kind(f"{name}: {rule}, but got {got}" + ops_error(ErrCode.TYPE))


def deprecated(name: str, successor: str) -> None:
    message = f"torch_npu.contrib.{name} is deprecated. Its successor is {successor}."
    warnings.warn(message, FutureWarning, stacklevel=3)
