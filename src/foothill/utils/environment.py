"""`torch_npu.utils.collect_env`: PyTorch's description of the machine, and Ascend's versions."""

from pathlib import Path
from typing import NamedTuple

from foothill import _C
from foothill._torch_versions import BUILT_FOR
from foothill.npu.utils import get_cann_version


class SystemEnv(NamedTuple):
    torch_version: str
    torch_npu_version: str
    is_debug_build: str
    gcc_version: str | None
    clang_version: str | None
    cmake_version: str | None
    os: str | None
    libc_version: str | None
    python_version: str
    python_platform: str
    pip_version: str | None
    pip_packages: str | None
    conda_packages: str | None
    caching_allocator_config: str | None
    is_xnnpack_available: str
    cpu_info: str | None
    cann_version: str


def get_torch_npu_version() -> str:
    return BUILT_FOR


def get_torch_npu_install_path() -> str:
    """The folder that holds the package."""
    return str(Path(__file__).parent.parent / "compat")


def get_env_info() -> SystemEnv:
    from torch.utils import collect_env

    own = {"torch_npu_version": get_torch_npu_version(), "cann_version": get_cann_version()}
    known = collect_env.get_env_info()._asdict() | own
    return SystemEnv(*(known.get(name) for name in SystemEnv._fields))


def pretty_str(envinfo: SystemEnv) -> str:
    """Says whose device it is, since this text goes into reports of faults."""
    lines = [f"{name}: {value or 'not found'}" for name, value in envinfo._asdict().items()]
    return "\n".join([f"device: Foothill, as {_C.chip_name()}. This is not a card.", *lines])


def get_pretty_env_info() -> str:
    return pretty_str(get_env_info())


def main() -> None:
    print(get_pretty_env_info())
