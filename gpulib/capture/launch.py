"""A launch as it stood just before it ran."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpulib.capture.memory import Memory, Region, words_of
from gpulib.faults import Dim3, Line
from gpulib.runtime.launch import ArrayArgument
from gpulib.runtime.lines import Site
from gpulib.runtime.loading import KernelDescription
from gpulib.runtime.source import Source

_MAPPED = range(0x70 << 40, 1 << 48)  # where Linux maps memory, a GPU's included


@dataclass(frozen=True)
class KernelCode:
    """A kernel in a form that the emulator can load, in any process."""

    name: str
    source: Source
    symbol: str | None = None
    origins: dict[int, Line] = field(default_factory=dict)
    cooperative: bool = False
    shared_mem: int | None = None  # where this build needs another amount than the GPU's
    users_lines: tuple[tuple[Site, Line], ...] = ()  # if `torch.compile` generated it

    @classmethod
    def of(cls, kernel: KernelDescription) -> "KernelCode":
        source = replace(kernel.source, arch=None)
        symbol = kernel.symbol if source.compiler is None or kernel.module.is_from_cpp else None
        code = cls(kernel.name, source, symbol, dict(kernel.origins), kernel.cooperative)
        return replace(code, users_lines=tuple(kernel.users_lines().items()))


@dataclass(frozen=True, eq=False)
class CapturedLaunch:
    grid: Dim3
    block: Dim3
    shared_mem: int
    params: bytes
    arrays: list[ArrayArgument]  # as Python knew them
    variables: dict[str, bytes]  # the module's, by symbol
    regions: list[Region]

    @classmethod
    def take(
        cls,
        memory: Memory,
        sizes: tuple[Dim3, Dim3, int],
        params: bytes,
        arrays: Sequence[ArrayArgument],
        variables: dict[str, bytes],
    ) -> "CapturedLaunch":
        """`sizes` are the grid, the block and the dynamic shared memory."""
        words = [word for data in (params, *variables.values()) for word in words_of(data).tolist()]
        return cls(*sizes, params, list(arrays), variables, memory.regions(words))

    @property
    def is_whole(self) -> bool:
        """Whether no array was too large to capture."""
        return all(region.data is not None for region in self.regions)

    @property
    def has_loose_pointers(self) -> bool:
        """Whether it seems to hold addresses that cannot be moved to new memory."""
        given = (self.params, *self.variables.values())
        if any(not self.region_at(word) for data in given for word in _addresses(data)):
            return True
        followed = {address for region in self.regions for address in region.pointers.values()}
        followed = set(filter(self.region_at, followed))
        held = (region.data for region in self.regions if region.data is not None)
        return any(word not in followed for data in held for word in _addresses(data))

    def region_at(self, address: int) -> Region | None:
        """An address just past the end of one belongs to it too, unless another starts there."""
        holders = (each for each in self.regions if 0 <= address - each.start <= each.size)
        return max(holders, key=lambda region: region.start, default=None)


def _addresses(data: bytes | np.ndarray) -> list[int]:
    words = words_of(data)
    return np.unique(words[(words >= _MAPPED.start) & (words < _MAPPED.stop)]).tolist()
