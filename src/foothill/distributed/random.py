"""Random numbers for DTensors on the npu.

PyTorch gives each shard its own offset into one Philox stream. The npu's generator is the CPU's
Mersenne Twister, which cannot skip ahead. So a sharded operator draws one number from the stream
that all ranks share, and each shard seeds a stream of its own with that and its offset.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from foothill import _C, _torch_versions


def register() -> None:
    from torch.distributed.tensor._random import OffsetBasedRNGTracker

    tracker_class: Any = OffsetBasedRNGTracker
    philox_region = tracker_class._distribute_region

    def region(tracker: Any, spec: Any, generator: torch.Generator | None = None) -> Any:
        on_npu = spec.mesh.device_type == "npu"
        return (_npu_region if on_npu else philox_region)(tracker, spec, generator)

    tracker_class._distribute_region = region


@contextlib.contextmanager
def _npu_region(tracker: Any, spec: Any, generator: torch.Generator | None) -> Iterator[None]:
    """The operator inside draws from the device's generator, even if it was given another."""
    device = _C.default_generator(_C.current_device())
    # A CPU generator takes the same state, and drawing from it does not synchronise the device.
    shared = torch.Generator()
    owner = device if generator is None else generator
    sharded = tracker.distribute_region_enabled and spec.num_shards > 1
    with _disable_current_modes():
        before = device.get_state()
        shared.set_state(owner.get_state())
        if sharded:
            seed = int(torch.randint(2**62, (), generator=shared, device="cpu"))
            device.manual_seed(seed + _torch_versions.shard_offset(tracker, spec))
        else:
            device.set_state(shared.get_state())
    try:
        yield
    finally:
        with _disable_current_modes():
            advanced = (shared if sharded else device).get_state()
            device.set_state(before)
            owner.set_state(advanced)
