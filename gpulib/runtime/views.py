"""Choosing the launches that the emulator holds to the views that they were given."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import Any

from gpulib.emulator.memory import Heap
from gpulib.runtime.launch import Launch


class ViewSampler:
    """Of a kernel's launches with one grid and one layout, it takes the 1st, 2nd, 4th and so on."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()

    def takes(self, launch: Launch, heap: Heap) -> bool:
        """Never a launch whose arrays all fill their allocations."""
        if launch.kernel.is_library:
            return False
        views = [
            (position, tuple(array.shape), tuple(_strides(array) or ()))
            for position, (address, nbytes, array) in enumerate(_arrays(launch))
            if nbytes and (region := heap.find(address))
            if nbytes != region.size or 0 in (_strides(array) or ())  # it may be expanded
        ]
        if not views:
            return False
        key = launch.kernel.name, launch.grid, *views
        self._counts[key] += 1
        return self._counts[key].bit_count() == 1


def _arrays(launch: Launch) -> Iterator[tuple[int, int, Any]]:
    """With each one's address and bytes. `array_arguments` is too slow for every launch."""
    if launch.arrays is not None:
        for array in launch.arrays:
            if array.dtype:
                yield array.address, prod(array.shape) * array.itemsize, array
        return
    for slot, value in zip(launch.kernel.slots, launch.args, strict=False):
        if slot.size == 8 and hasattr(value, "shape"):
            address = int.from_bytes(launch.params[slot.offset : slot.offset + 8], "little")
            yield address, getattr(value, "nbytes", 0), value


def _strides(array: Any) -> Any:
    return array.stride() if hasattr(array, "stride") else getattr(array, "strides", ())
