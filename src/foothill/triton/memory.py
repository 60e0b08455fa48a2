"""What a kernel can reach, and its loads and stores.

A pointer is not an address. Its top 16 bits number the region that it stems from, and the rest is
an offset in bytes plus 2^47. So a kernel that runs off one tensor is caught even where the next
tensor begins.
"""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from foothill import _C
from foothill.triton.blocks import Array

_SHIFT = 48
_ORIGIN = 1 << (_SHIFT - 1)


class OutOfBounds(Exception):
    pass


@dataclass
class _Region:
    name: str
    address: int
    bytes: Array

    def elements(self, dtype: np.dtype[Any]) -> Array:
        """Element i starts at byte i, so that a pointer needs no alignment."""
        count = self.bytes.size - dtype.itemsize + 1
        return np.ndarray((count,), dtype, self.bytes, strides=(1,))


class Memory:
    def __init__(self) -> None:
        self._regions = [_Region("memory that is not the device's", 0, np.empty(0, np.uint8))]
        self._allocations: dict[tuple[int, int], int] = {}
        self._overwritten: list[tuple[Array, Array, Array]] | None = None

    def start(self, *, undoable: bool) -> None:
        self._overwritten = [] if undoable else None

    def undo(self) -> None:
        """Takes back the stores since `start`."""
        for elements, offsets, values in reversed(self._overwritten or []):
            elements[offsets] = values

    def add_tensor(self, name: str, tensor: torch.Tensor) -> int:
        """Gives the pointer to its first element."""
        last = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        return self._add(name, tensor.data_ptr(), size)

    def _add(self, name: str, address: int, size: int) -> int:
        memory = (ctypes.c_uint8 * size).from_address(address)
        self._regions.append(_Region(name, address, np.frombuffer(memoryview(memory), np.uint8)))
        return ((len(self._regions) - 1) << _SHIFT) + _ORIGIN

    def addresses_of(self, pointers: Array) -> Array:
        starts = np.array([region.address for region in self._regions], np.uint64)
        numbers = np.minimum(pointers >> _SHIFT, len(starts) - 1)
        addresses: Array = starts[numbers] + pointers - (numbers << _SHIFT) - _ORIGIN
        return addresses

    def pointers_to(self, addresses: Array) -> Array:
        """Kernels are given tables of `data_ptr()`. Each reaches the allocation that it lies in."""
        distinct, places = np.unique(addresses.astype(np.uint64), return_inverse=True)
        pointers = np.array([self._pointer_to(int(each)) for each in distinct], np.uint64)
        return pointers[places].reshape(addresses.shape)

    def _pointer_to(self, address: int) -> int:
        for (start, size), pointer in self._allocations.items():
            if start <= address < start + size:
                return pointer + address - start
        start, size = _C.allocation_at(address)
        if size == 0:
            return _ORIGIN + address % _ORIGIN
        self._allocations[start, size] = self._add(f"the allocation at {start:#x}", start, size)
        return self._pointer_to(address)

    def load(self, pointers: Array, dtype: np.dtype[Any]) -> Array:
        values = np.empty(pointers.shape, dtype)
        for lanes, elements, offsets in self._reach("load", pointers, dtype):
            values[lanes] = elements[offsets]
        return values

    def store(self, pointers: Array, values: Array) -> None:
        for lanes, elements, offsets in list(self._reach("store", pointers, values.dtype)):
            if self._overwritten is not None:
                self._overwritten.append((elements, offsets, elements[offsets]))
            elements[offsets] = values[lanes]

    def _reach(
        self, verb: str, pointers: Array, dtype: np.dtype[Any]
    ) -> Iterator[tuple[Any, Array, Array]]:
        """For each region: which lanes point into it, its elements, and the lanes' offsets."""
        if pointers.size == 0:
            return
        if pointers.size == 1:
            low = high = pointers.item()
        else:
            low, high = int(pointers.min()), int(pointers.max())
        number = low >> _SHIFT
        if high >> _SHIFT != number:
            numbers = pointers >> _SHIFT
            for lanes in (numbers == each for each in np.unique(numbers)):
                for _, elements, offsets in self._reach(verb, pointers[lanes], dtype):
                    yield lanes, elements, offsets
            return
        region = self._regions[number if number < len(self._regions) else 0]
        origin = (number << _SHIFT) + _ORIGIN
        if low < origin or high - origin + dtype.itemsize > region.bytes.size:
            first, last = ((each - origin) // dtype.itemsize for each in (low, high))
            reached = f"element {first}" if first == last else f"elements {first} to {last}"
            raise OutOfBounds(
                f"a {verb} must stay inside its tensor, but reaches {reached} of {region.name}, "
                f"which spans {region.bytes.size // dtype.itemsize}"
            )
        yield ..., region.elements(dtype), (pointers - np.uint64(origin)).view(np.int64)
