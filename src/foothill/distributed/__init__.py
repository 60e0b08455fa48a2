"""The `hccl` backend of `torch.distributed`. Its collectives are in csrc/distributed."""

import atexit
import copy
import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from foothill import _C

ProcessGroupHCCL = _C.define_process_group(_C)


def is_hccl_available() -> bool:
    return dist.is_gloo_available()


def reinit_process_group(group: Any = None, rebuild_link: bool = True) -> Any:
    """A card's links are made anew after a fault. The ranks' connections here stay as they are."""
    found = distributed_c10d._get_default_group() if group is None else group
    return found if rebuild_link else None


def register() -> None:
    dist.Backend.register_backend("hccl", _create_backend, extended_api=True, devices=["npu"])
    for module in (dist, distributed_c10d):
        vars(module)["is_hccl_available"] = is_hccl_available
    vars(dist).update(ProcessGroupHCCL=ProcessGroupHCCL, reinit_process_group=reinit_process_group)
    atexit.register(_C.finish_groups_at_exit)


def _create_backend(group: Any, given: Any) -> Any:
    # The real package, too, passes over the options of another backend.
    is_ours = isinstance(given, ProcessGroupHCCL.Options)
    options = copy.copy(given) if is_ours else ProcessGroupHCCL.Options()
    options._timeout = group.timeout
    options.group_name = group.group_id
    options.global_ranks_in_group = group.global_ranks_in_group
    return ProcessGroupHCCL(group.store, group.group_rank, group.group_size, options)


def _with_hccl_as_default(new_group: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch leaves a group without a usable default backend unless "hccl" was asked for alone."""

    @functools.wraps(new_group)
    def new_group_with_default(*args: Any, **kwargs: Any) -> Any:
        group, store = new_group(*args, **kwargs)
        if "npu:hccl" in distributed_c10d._world.pg_backend_config.get(group, ""):
            group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
            _name_gloos_ranks(group)
        return group, store

    return new_group_with_default


def _name_gloos_ranks(group: Any) -> None:
    """Gloo knows the world's ranks only in a process's first group. Splitting another crashes."""
    for backend in map(group._get_backend, group._device_types):
        if isinstance(backend, dist.ProcessGroupGloo) and not backend.options.global_ranks_in_group:
            backend.options.global_ranks_in_group = list(range(group.size()))


def _after_communication(synchronize: Callable[..., None]) -> Callable[..., None]:
    """Synchronising a card also completes the asynchronous collectives on it."""

    @functools.wraps(synchronize)
    def synchronize_all(*args: Any, **kwargs: Any) -> None:
        _C.synchronize_groups()  # First, since their futures' callbacks launch more work.
        synchronize(*args, **kwargs)

    return synchronize_all


def _register_random_regions() -> None:
    from foothill.distributed import random

    random.register()


def _register_shardings() -> None:
    from foothill.distributed import sharding

    sharding.register()
