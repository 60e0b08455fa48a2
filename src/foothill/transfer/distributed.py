"""`nccl` becomes `hccl`, and the parallel wrappers take CUDA devices."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from foothill._imports import after_import
from foothill.distributed import ProcessGroupHCCL, is_hccl_available
from foothill.transfer.arguments import redirect, redirected

# Under torch.distributed, each package's classes and functions. Most are slow to import.
_TAKE_A_DEVICE = {
    "device_mesh": ("DeviceMesh", "init_device_mesh"),
    "fsdp": ("FullyShardedDataParallel",),
    "pipelining": ("PipelineStage", "build_stage"),
}


def patch() -> None:
    replacements = {
        "init_process_group": _with_hccl(dist.init_process_group),
        "new_group": _with_hccl(dist.new_group),
        "is_nccl_available": is_hccl_available,
    }
    vars(distributed_c10d).update(replacements)
    vars(dist).update(replacements, ProcessGroupNCCL=ProcessGroupHCCL)
    dist.Backend.default_device_backend_map.pop("cuda", None)
    redirect(dist.ProcessGroup, "_get_backend")
    redirect(torch.nn.parallel.DistributedDataParallel, "__init__")
    for package, names in _TAKE_A_DEVICE.items():
        module = "torch.distributed." + package
        after_import(module, functools.partial(_redirect_members, module, names))


def _redirect_members(module_name: str, names: tuple[str, ...]) -> None:
    module = sys.modules[module_name]
    for name in names:
        member = getattr(module, name)
        if isinstance(member, type):
            redirect(member, "__init__")
            continue
        for owner in (module, dist):
            if getattr(owner, name, None) is member:
                redirect(owner, name)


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
