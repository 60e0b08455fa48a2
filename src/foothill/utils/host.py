"""The host's cores and files."""

import os
import pickle
import shutil
import warnings
from typing import Any

import torch

from foothill.errors import ErrCode, pta_error


def set_thread_affinity(core_range: list[int] | list[list[int]] | None = None) -> None:
    """Checks the ranges and pins nothing, since the cores are the device too."""
    if core_range is None:
        return
    nested = isinstance(core_range, list) and core_range and isinstance(core_range[0], list)
    ranges: list[Any] = list(core_range) if nested else [core_range]
    for each in ranges:
        is_pair = isinstance(each, list) and list(map(type, each)) == [int, int]
        if not is_pair or not 0 <= each[0] <= each[1]:
            raise ValueError(
                f"Invalid core range: it must be [first, last] or a list of such, but got {each!r}"
                + pta_error(ErrCode.VALUE if is_pair else ErrCode.PARAM)
            )


def reset_thread_affinity() -> None:
    """Nothing was pinned."""


def save_async(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    model: torch.nn.Module | None = None,
) -> None:
    """Has saved by the time that it returns, so the next step of `model` need not wait for it."""
    if not _use_new_zipfile_serialization:
        raise RuntimeError(
            "save_async: _use_new_zipfile_serialization must be True" + pta_error(ErrCode.PARAM)
        )
    torch.save(obj, f, pickle_module, pickle_protocol, True, _disable_byteorder_record)


def _check_access(path: str, mode: int) -> None:
    if not os.path.exists(path):
        raise RuntimeError(f"The path does not exist: {path}")
    if not os.access(path, mode):
        warnings.warn(f"This process lacks the permissions for {path}", stacklevel=3)


def check_directory_path_readable(path: str) -> None:
    _check_access(path, os.R_OK)


class PathManager:
    DATA_FILE_AUTHORITY = 0o640
    DATA_DIR_AUTHORITY = 0o750

    check_directory_path_readable = staticmethod(check_directory_path_readable)

    @staticmethod
    def check_directory_path_writeable(path: str) -> None:
        _check_access(path, os.W_OK)

    @staticmethod
    def check_path_is_readable(path: str) -> bool:
        return os.access(path, os.R_OK)

    @staticmethod
    def check_path_is_writeable(path: str) -> bool:
        return os.access(path, os.W_OK)

    @staticmethod
    def check_input_directory_path(path: str) -> None:
        if os.path.isfile(path):
            raise RuntimeError(f"{path} is a file, not a folder" + pta_error(ErrCode.PARAM))

    @staticmethod
    def check_input_file_path(path: str) -> None:
        if os.path.isdir(path):
            raise RuntimeError(f"{path} is a folder, not a file" + pta_error(ErrCode.PARAM))

    @classmethod
    def make_dir_safety(cls, path: str) -> None:
        os.makedirs(path, cls.DATA_DIR_AUTHORITY, exist_ok=True)

    @classmethod
    def create_file_safety(cls, path: str) -> None:
        if not os.path.exists(path):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, cls.DATA_FILE_AUTHORITY))

    @staticmethod
    def remove_path_safety(path: str) -> None:
        if os.path.exists(path):
            shutil.rmtree(path)

    @staticmethod
    def remove_file_safety(file: str) -> None:
        if os.path.exists(file):
            os.remove(file)
