"""`torch_npu.testing.common_distributed`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist
import torch_npu

from foothill.testing.skipping import Decorator, skip_when

__all__ = [
    "TEST_SKIPS",
    "TestSkip",
    "init_pg",
    "skipIfUnsupportMultiNPU",
    "with_comms",
]


class TestSkip(NamedTuple):
    exit_code: int
    message: str


# The exit codes are those that PyTorch's MultiProcessTestCase takes for too few devices.
TEST_SKIPS = {
    f"multi-npu-{count}": TestSkip(74 + count, f"Multi-NPU {count} condition not satisfied")
    for count in range(1, 9)
} | {"multi-npu": TestSkip(75, "Multi-NPU condition not satisfied")}


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Decorator:
    def reason() -> str | None:
        enough = torch_npu.npu.device_count() >= npu_number_needed
        return None if enough else f"Multi-NPU {npu_number_needed} condition not satisfied"

    return skip_when(reason)


def init_pg(
    backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://"
) -> None:
    """Joins the default process group, with the rank's own device. `file_name` is a URL."""
    if backend == "hccl":
        torch_npu.npu.set_device(rank)
    dist.init_process_group(backend, init_method=file_name, world_size=world_size, rank=rank)


def with_comms(func: Callable[..., object]) -> Callable[..., None]:
    """Runs a method of a MultiProcessTestCase inside an hccl process group."""

    def in_group(self: Any, *args: Any, **kwargs: Any) -> None:
        self.device_type = "npu"
        init_pg("hccl", self.world_size, self.rank, f"file://{self.file_name}")
        try:
            func(self, *args, **kwargs)
            dist.barrier()
        finally:
            dist.destroy_process_group()

    @functools.wraps(func)
    def test(self: Any, *args: Any, **kwargs: Any) -> None:
        skipIfUnsupportMultiNPU(self.world_size)(in_group)(self, *args, **kwargs)

    return test
