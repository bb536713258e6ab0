"""One launch while it runs: what was asked for, who observes it, and what they have warned of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpulib.emulator.observer import Observers
from gpulib.emulator.special import coordinate
from gpulib.faults import CheckOptions, DeviceError, Dim3, Fault, Line

if TYPE_CHECKING:
    from gpulib.emulator.module import DecodedKernel, PtxModule
    from gpulib.emulator.naming import Describe

Place = tuple[str, frozenset[Line | None]]  # a kind of fault, and its lines in either order


@dataclass(eq=False)
class KernelRun:
    module: PtxModule
    kernel: DecodedKernel
    grid: Dim3
    block: Dim3
    parameters: bytes
    dynamic_shared: int
    describe: Describe
    source: str  # the CUDA C++, if there is any
    options: CheckOptions
    quiet: bool  # `printf` prints nothing
    observers: Observers = Observers(())
    warnings: dict[Place, Fault] = field(default_factory=dict)
    unchecked: set[str] = field(default_factory=set)  # the kinds that a limit turned off

    def report(self, fault: Fault) -> None:
        """Stop the launch with a fault or, if its kind is allowed, warn once for each place."""
        if fault.kind not in self.options.allow:
            raise DeviceError(fault)
        place = fault.kind, frozenset((fault.cuda_line, fault.other_line))
        self.warnings.setdefault(place, fault)

    def has_warned(self, kind: str, line: Line | None) -> bool:
        return any(kind == warned and line in lines for warned, lines in self.warnings)

    def give_up(self, kind: str, message: str) -> None:
        """Say that this launch is past a limit of the check for `kind`."""
        self.unchecked.add(kind)
        self.warnings.setdefault((f"unchecked {kind}", frozenset()), Fault("unchecked", message))

    def block_index(self, number: int) -> Dim3:
        return _index(number, self.grid)

    def thread_index(self, number: int) -> Dim3:
        return _index(number, self.block)


def _index(number: int, extent: Dim3) -> Dim3:
    x, y, z = (int(coordinate(number, extent, axis)) for axis in range(3))
    return x, y, z
