"""`nccl` becomes `hccl`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from foothill.distributed import ProcessGroupHCCL, is_hccl_available
from foothill.transfer.arguments import redirected

NCCL_FUNCTIONS = "init_process_group new_group is_nccl_available"


def replace_nccl() -> None:
    replacements = {
        "init_process_group": _with_hccl(dist.init_process_group),
        "new_group": _with_hccl(dist.new_group),
        "is_nccl_available": is_hccl_available,
    }
    vars(distributed_c10d).update(replacements)
    vars(dist).update(replacements, ProcessGroupNCCL=ProcessGroupHCCL)
    dist.Backend.default_device_backend_map.pop("cuda", None)


def _with_hccl(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    on_npu = redirected(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        if isinstance(arguments.get("backend"), str):
            backend = arguments["backend"].lower()
            arguments["backend"] = backend.replace("nccl", "hccl").replace("cuda", "npu")
        return on_npu(**arguments)

    return call
