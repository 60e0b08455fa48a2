"""The card's options.

`jitCompile`, `ALLOW_INTERNAL_FORMAT` and `MM_BMM_ND_ENABLE` change what operators do. The others
tune a card's speed, debugging or float32 precision: they are checked and have no effect, and
float32 stays float32. Asking for files that only a card can write is a gap, but does not raise.
"""

import enum
import os
import warnings
from collections.abc import Callable, Collection
from typing import Any

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start
from foothill.npu.limits import *  # noqa: F403

__all__ = [
    "CubeMathType",
    "are_compatible_impl_enabled",
    "config",
    "conv",
    "finalize_dump",
    "get_mm_bmm_format_nd",
    "init_dump",
    "is_jit_compile_false",
    "matmul",
    "set_aoe",
    "set_compile_mode",
    "set_dump",
    "set_mm_bmm_format_nd",
    "set_option",
    "use_compatible_impl",
]

# Each option's values, or None if the card does not check them.
_CHOICES: dict[str, Collection[str] | None] = {
    "ACL_AICORE_NUM": [str(count) for count in range(1, 33)],
    "ACL_DEBUG_DIR": None,
    "ACL_OPTYPELIST_FOR_IMPLMODE": None,
    "ACL_OP_COMPILER_CACHE_DIR": None,
    "ACL_OP_COMPILER_CACHE_MODE": ["disable", "enable", "force"],
    "ACL_OP_DEBUG_LEVEL": [str(level) for level in range(5)],
    "ACL_OP_DEBUG_OPTION": None,
    "ACL_OP_SELECT_IMPL_MODE": ["high_performance", "high_precision"],
    "ACL_PRECISION_MODE": ["allow_fp32_to_fp16", "must_keep_origin_dtype"],
    "ALLOW_CONV_HF32": None,
    "ALLOW_INTERNAL_FORMAT": None,
    "ALLOW_MATMUL_HF32": None,
    "CUBE_MATH_TYPE": None,
    "FORCE_ACLNN_OP_LIST": None,
    "MM_BMM_ND_ENABLE": None,
    "NPU_FUZZY_COMPILE_BLACKLIST": None,
    "OP_HOOK_ENABLE": None,
    "STRONG_CONSISTENCY": None,
    "autotune": None,
    "autotunegraphdumppath": None,
    "jitCompile": None,
    "mdldumpconfigpath": None,
    "mdldumpswitch": None,
}

_DUMPS = "dumps of operators' data: no file is written, so save tensors with torch.save"
_TUNING = "graphs for the AOE tuner: no file is written, so tune on a card"
_DEBUG_FILES = "the operator compiler's debug files: no file is written, so collect them on a card"

# The options that make a card write files, unless they are switched off.
_WRITES_FILES = {
    "ACL_OP_DEBUG_LEVEL": _DEBUG_FILES,
    "ACL_OP_DEBUG_OPTION": _DEBUG_FILES,
    "autotune": _TUNING,
    "mdldumpconfigpath": _DUMPS,
    "mdldumpswitch": _DUMPS,
}
_OFF = ("", "0", "False", "disable")

_linear_weights_stay_nd = True
_given: dict[str, str] = {}


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    global _linear_weights_stay_nd
    _linear_weights_stay_nd = bool(is_nd)


def get_mm_bmm_format_nd() -> bool:
    return _linear_weights_stay_nd


def _set_mm_bmm_nd(enabled: bool) -> None:
    _C.set_mm_bmm_nd(enabled)
    set_mm_bmm_format_nd(enabled)


def set_compile_mode(jit_compile: bool = False) -> None:
    """On, operators that have both kernel generations behave as the older one does."""
    set_option({"jitCompile": "enable" if jit_compile else "disable"})


def is_jit_compile_false() -> bool:
    _start.start("is_jit_compile_false")
    return not _C.jit_compile()


def use_compatible_impl(is_enable: bool) -> None:
    """On, gelu honours `approximate`. That only holds if no gelu has run yet."""
    _C.use_compatible_impl(bool(is_enable))


def are_compatible_impl_enabled() -> bool:
    return _C.uses_compatible_impl()


def init_dump() -> None:
    _C.record_gap(_DUMPS)


def set_dump(cfg_file: str) -> None:
    if not os.path.exists(cfg_file):
        raise AssertionError(f"cfg_file {cfg_file} does not exist." + pta_error(ErrCode.NOT_FOUND))
    _C.record_gap(_DUMPS)


def finalize_dump() -> None:
    _C.record_gap(_DUMPS)


def set_aoe(dump_path: str) -> None:
    _C.record_gap(_TUNING)


class CubeMathType(enum.IntEnum):
    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    USE_FP32_ADD = 4
    FORCE_GRP_ACC_FOR_FP32 = 4


class _Config:
    """Its one setting can be assigned but not read, as with the real package."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "allow_internal_format":
            set_option({"ALLOW_INTERNAL_FORMAT": "enable" if value else "disable"})


class _Precision:
    def __init__(self, allow_hf32: bool) -> None:
        self.allow_hf32 = allow_hf32
        self.cube_math_type: CubeMathType | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        kind = {"allow_hf32": bool, "cube_math_type": CubeMathType | None}.get(name, object)
        if not isinstance(value, kind):
            raise TypeError(
                f"{name} must be {getattr(kind, '__name__', 'a CubeMathType')}, but got {value!r}"
                + pta_error(ErrCode.TYPE)
            )
        super().__setattr__(name, value)


config = _Config()
matmul = _Precision(allow_hf32=False)
conv = _Precision(allow_hf32=True)

_SWITCHES: dict[str, Callable[[bool], None]] = {
    "ALLOW_CONV_HF32": lambda enabled: setattr(conv, "allow_hf32", enabled),
    "ALLOW_INTERNAL_FORMAT": _C.set_allow_internal_format,
    "ALLOW_MATMUL_HF32": lambda enabled: setattr(matmul, "allow_hf32", enabled),
    "MM_BMM_ND_ENABLE": _set_mm_bmm_nd,
    "jitCompile": _C.set_jit_compile,
}


def set_option(option: dict[str, Any]) -> None:
    """Sets all of the options or none. Like the real one, it turns the caller's values to text."""
    if not isinstance(option, dict):
        raise TypeError("npu option must be a dict." + pta_error(ErrCode.PARAM))
    for key, value in option.items():
        if key not in _CHOICES:
            raise RuntimeError(f"invalid npu option name:{key}" + pta_error(ErrCode.PARAM))
        choices = _CHOICES[key]
        if choices is not None and str(value) not in choices:
            raise ValueError(
                f"value of {key} should be in {list(choices)} but got {value}"
                + pta_error(ErrCode.PARAM)
            )
    option.update({key: str(value) for key, value in option.items()})
    _given.update(option)
    for key in sorted(option.keys() & {"ACL_OP_SELECT_IMPL_MODE", "ACL_OPTYPELIST_FOR_IMPLMODE"}):
        warnings.warn(f"The option {key} is to be deprecated.", stacklevel=2)
    if "ACL_PRECISION_MODE" in option:
        _C.set_keep_float32(option["ACL_PRECISION_MODE"] == "must_keep_origin_dtype")
    for key in option.keys() & _SWITCHES.keys():
        _SWITCHES[key](option[key] == "enable")
    for key in sorted(option.keys() & _WRITES_FILES.keys()):
        if option[key] not in _OFF:
            _C.record_gap(_WRITES_FILES[key])


def _get_option(name: str) -> bytes | None:
    """None for an option that was never set."""
    precision = {"ALLOW_CONV_HF32": conv, "ALLOW_MATMUL_HF32": matmul}.get(name)
    if precision:
        return b"enable" if precision.allow_hf32 else b"disable"
    return _given[name].encode() if name in _given else None
