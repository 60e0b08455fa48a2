"""This package is `torch.npu`, and `torch_npu.npu`, once Foothill is on."""

from typing import Any

from foothill.npu import (  # noqa: F401
    _utils,
    aclnn,
    amp,
    backends,
    devices,
    memory,
    random,
    streams,
    utils,
)
from foothill.npu._backends import *  # noqa: F403
from foothill.npu._health import *  # noqa: F403
from foothill.npu.autocast_utils import *  # noqa: F403
from foothill.npu.deterministic import *  # noqa: F403
from foothill.npu.devices import *  # noqa: F403
from foothill.npu.graphs import *  # noqa: F403
from foothill.npu.limits import *  # noqa: F403
from foothill.npu.memory import *  # noqa: F403
from foothill.npu.mstx import mstx  # noqa: F401
from foothill.npu.npu_config import *  # noqa: F403
from foothill.npu.random import *  # noqa: F403
from foothill.npu.streams import *  # noqa: F403
from foothill.npu.tensor_types import *  # noqa: F403
from foothill.npu.utils import clear_npu_overflow_flag, get_npu_overflow_flag  # noqa: F401


def __getattr__(name: str) -> Any:
    # Looked up afresh, because the device count may change until a device is used.
    if name == "default_generators":
        return random.default_generators()
    # Without it, activation checkpointing would not replay the device's random numbers.
    if name == "_initialized":
        return devices.is_initialized()
    raise AttributeError(f"module 'torch.npu' has no attribute '{name}'")
