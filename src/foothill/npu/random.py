"""Seeding. Each device has its own stream of random numbers, apart from the CPU's."""

from collections.abc import Iterable

import torch

from foothill import _C
from foothill.npu import _start
from foothill.npu._utils import Device, existing_index

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def default_generators() -> tuple[torch.Generator, ...]:
    return tuple(_C.default_generator(index) for index in range(_C.device_count()))


def _generator(device: Device = None) -> torch.Generator:
    return _C.default_generator(existing_index(device))


def manual_seed(seed: int) -> None:
    _C.default_generator(_C.current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators():
        generator.manual_seed(int(seed))


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    _start.start("initial_seed")
    return _generator().initial_seed()


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    _start.start("get_rng_state")
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    _start.start("get_rng_state_all")
    return [generator.get_state() for generator in default_generators()]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    _generator(device).set_state(new_state.contiguous())


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
