"""Choosing the launches that the emulator holds to the views that they were given."""

from collections import Counter
from math import prod

from gpulib.emulator.memory import Heap
from gpulib.runtime.launch import Launch
from gpulib.runtime.naming import array_arguments


class ViewSampler:
    """Of a kernel's launches with one grid and one layout, it takes the 1st, 2nd, 4th and so on."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()

    def takes(self, launch: Launch, heap: Heap) -> bool:
        """Never a launch whose arrays all fill their allocations."""
        if launch.kernel.is_library:
            return False
        views = []
        for array in array_arguments(launch):
            region = heap.find(array.address) if array.dtype else None
            if region and 0 < prod(array.shape) * array.itemsize != region.size:
                views.append((array.name, tuple(array.shape), tuple(array.strides or ())))
        if not views:
            return False
        key = launch.kernel.name, launch.grid, *views
        self._counts[key] += 1
        return self._counts[key].bit_count() == 1
