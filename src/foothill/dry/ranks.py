"""`--world`: one process as one rank of many. csrc/distributed mirrors the `hccl` collectives."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup, HashStore

from foothill import _C, dry

Function = Callable[..., Any]


def in_a_private_store(_stock: Function) -> Function:
    def rendezvous(_url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Iterator[Any]:
        yield (
            HashStore(),
            rank if rank >= 0 else int(os.environ["RANK"]),
            world_size if world_size > 0 else int(os.environ["WORLD_SIZE"]),
        )

    return rendezvous


def without_peers(_gloo: type) -> type:
    """A class in the place of Gloo's, whose collectives do not communicate."""
    fake: Any = FakeProcessGroup
    fake._set_sequence_number_for_group = lambda self: None

    class Unconnected(type):
        def __call__(cls, _store: object, rank: int, size: int, **_: object) -> Any:
            _C.note_placeholder("gloo", "a group on the CPU has no peers")
            return fake._create_internal(rank, size, fake.Options())

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, fake)

    return Unconnected("ProcessGroupGloo", (), {})


def mirroring_objects(collective: Function) -> Function:
    """Objects travel as pickles, of which a placeholder would not be one."""
    signature = inspect.signature(collective)

    @functools.wraps(collective)
    def mirror(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        rank, size = dist.get_rank(given.get("group")), dist.get_world_size(given.get("group"))
        if rank < 0 or size == 1:
            return collective(*args, **kwargs)
        _C.note_placeholder(collective.__name__, "the other ranks' objects are this rank's")
        gathered = given.get("object_list") or given.get("object_gather_list")
        if "obj" in given and gathered:
            gathered[:size] = [given["obj"]] * size
        if parts := given.get("scatter_object_input_list"):
            given["scatter_object_output_list"][0] = parts[rank]
        return None

    return mirror


def planning_alone(load: Function) -> Function:
    """A distributed checkpoint's reader would wait for its plan from rank 0."""
    signature = inspect.signature(load)

    @functools.wraps(load)
    def load_alone(*args: Any, **kwargs: Any) -> Any:
        return load(**signature.bind(*args, **kwargs).arguments | {"no_dist": True})

    return load_alone


def ending_with_the_peers(excepthook: Function) -> Function:
    """With `--nproc`, a rank that is stopped at a file leaves the others in a collective."""

    def end_quietly(kind: type, error: BaseException, trace: object) -> None:
        is_stopped = any(entry[0] == "stop" for entry in dry.read_log(dry.folder()))
        if is_stopped and (isinstance(error, dist.DistError) or "gloo" in str(error)):
            dry.end()
        excepthook(kind, error, trace)

    return end_quietly
