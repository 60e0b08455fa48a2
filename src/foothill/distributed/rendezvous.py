"""How the ranks of a new group find each other in a store.

torchrun's store outlives a group and even a restart, and still holds the keys of the last attempt.
Counting attempts cannot tell them apart, because a rank may have died before it was counted. So
each rank posts a random token, and rank 0 answers under that token with the group's random prefix.
"""

import functools
import inspect
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.distributed_c10d import BackendConfig

from foothill import dry
from foothill.distributed.interrupts import interruptibly
from foothill.errors import ErrCode, dist_error

# Gloo and the stores hand their timeouts to poll(), as milliseconds in an int.
LONGEST_TIMEOUT = timedelta(days=24)


def meet(
    store: Any, rank: int, size: int, timeout: timedelta | None, note: str = ""
) -> tuple[Store, list[str]]:
    """Waits for all ranks. Returns a part of the store that is new, and each rank's note."""
    if dry.is_alone():
        return store, [note] * size
    if not timedelta(0) <= store.timeout <= LONGEST_TIMEOUT:
        store.set_timeout(LONGEST_TIMEOUT)
    seconds = (timeout or LONGEST_TIMEOUT).total_seconds()
    deadline = time.monotonic() + seconds
    pause = 0.001

    def wait_a_little_for(ranks: list[int]) -> None:
        nonlocal pause
        if time.monotonic() > deadline:
            raise dist.DistStoreError(
                f"hccl: timed out after {seconds:g} s waiting for the ranks "
                f"{ranks} of a new group of {size}" + dist_error(ErrCode.TIMEOUT)
            )
        time.sleep(pause)
        pause = min(pause * 1.2, 0.1)

    prefix = token = uuid.uuid4().hex
    if rank != 0:
        store.set(f"token/{rank}", token)
        while not store.check([f"prefix/{token}"]):
            wait_a_little_for([0])
        prefix = store.get(f"prefix/{token}").decode()

    fresh = PrefixStore(prefix, store)
    fresh.set(f"present/{rank}", note)
    absent = list(range(size))
    answered: set[str] = set()
    while absent := [each for each in absent if not fresh.check([f"present/{each}"])]:
        if rank == 0:
            posted = (f"token/{each}" for each in absent)
            tokens = {store.get(key).decode() for key in posted if store.check([key])}
            for token in tokens - answered:
                store.set(f"prefix/{token}", prefix)
            answered |= tokens
        wait_a_little_for(absent)
    return fresh, [fresh.get(f"present/{each}").decode() for each in range(size)]


def with_a_fresh_store(new_group: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `_new_process_group_helper`, for the Gloo groups that a program has beside `hccl`.

    Every later group keeps its keys under the default group's.
    """

    signature = inspect.signature(new_group)

    @functools.wraps(new_group)
    def new_group_in_fresh_store(*args: Any, **kwargs: Any) -> Any:
        given = _with_bounded_timeout(signature.bind(*args, **kwargs).arguments)
        rank, size = given["group_rank"], given["group_size"]
        backends = BackendConfig(given["backend"]).get_device_backend_map().values()
        if "hccl" in backends and not given["global_ranks_in_group"] and 0 <= rank < size:
            given["store"], _ = meet(given["store"], rank, size, given.get("timeout"))
        return new_group(**given)

    return new_group_in_fresh_store


def opening_stores_interruptibly(
    rendezvous: Callable[..., Iterator[Any]],
) -> Callable[..., Iterator[Any]]:
    """Wraps the generator with which `init_process_group` opens its store."""

    @functools.wraps(rendezvous)
    def open_store(*args: Any, **kwargs: Any) -> Iterator[Any]:
        stores = rendezvous(*args, **_with_bounded_timeout(kwargs))
        yield interruptibly(stores.__next__)
        yield from stores

    return open_store


def _with_bounded_timeout(arguments: dict[str, Any]) -> dict[str, Any]:
    if isinstance(timeout := arguments.get("timeout"), timedelta):
        return arguments | {"timeout": min(timeout, LONGEST_TIMEOUT)}
    return arguments
