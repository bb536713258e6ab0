"""One launch while it runs: what was asked for, who observes it, and what they have warned of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

from gpulib.emulator.observer import Observers
from gpulib.emulator.special import coordinate
from gpulib.faults import CheckOptions, DeviceError, Dim3, Fault, Line

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch
    from gpulib.emulator.module import DecodedKernel, PtxModule
    from gpulib.emulator.naming import Describe

# An A100's multiprocessors, and what each of them holds. Registers are not counted.
MULTIPROCESSORS = 108
BLOCKS_EACH, THREADS_EACH, SHARED_EACH = 32, 2048, 164 * 1024
SHARED_RESERVED = 1024  # for the system, in each block

WarningKey = tuple[str, frozenset[Line | None]]  # a kind of fault, and its lines in either order


def blocks_each(threads: int, shared: int) -> int:
    """How many blocks fit on a multiprocessor, given the threads and the shared bytes of one."""
    whole_warps = -(-threads // 32) * 32
    return min(BLOCKS_EACH, THREADS_EACH // whole_warps, SHARED_EACH // (shared + SHARED_RESERVED))


@dataclass(eq=False)
class KernelRun:
    module: PtxModule
    kernel: DecodedKernel
    name: str  # the kernel's, as the user knows it
    grid: Dim3
    block: Dim3
    parameters: bytes
    dynamic_shared: int
    describe: Describe
    blocks: Sequence[int]  # the numbers of those to run
    options: CheckOptions
    quiet: bool  # `printf` prints nothing
    relocate: Callable[[Line], Line]  # to where the user sees it, for the words of a message
    cooperative: bool
    stop_at: WarningKey | None = None  # a warning that this run takes as its fault

    grid_workspace: int = field(init=False, default=0)  # the address that `grid.sync()` counts at
    room: int = field(init=False)  # how many blocks can be on the GPU at once
    batch: Batch | None = field(init=False, default=None)  # the one that is running
    observers: Observers = field(init=False, default=Observers(()))
    warnings: dict[WarningKey, Fault] = field(init=False, default_factory=dict)
    unchecked: set[str] = field(init=False, default_factory=set)  # kinds that a limit turned off

    def __post_init__(self) -> None:
        fit = blocks_each(self.threads, self.kernel.static_shared + self.dynamic_shared)
        self.room = MULTIPROCESSORS * max(fit, 1)

    @property
    def threads(self) -> int:
        """In each block."""
        return prod(self.block)

    def allows(self, kind: str, *lines: Line | None) -> bool:
        """Whether the user allows such a fault: anywhere, in this kernel, or at one of `lines`."""
        as_shown = (self.relocate(line) for line in lines if line)
        return bool(self.options.allow) and self.options.allows(kind, self.name, as_shown)

    def is_allowed(self, fault: Fault) -> bool:
        return self.allows(fault.kind, fault.cuda_line, fault.other_line)

    def report(self, fault: Fault) -> None:
        """Stop the launch with a fault or, if it is allowed, warn of it."""
        if not self.is_allowed(fault):
            raise DeviceError(fault)
        self.warn(fault)

    def warn(self, fault: Fault) -> None:
        """Once for each place."""
        if warning_key(fault) == self.stop_at:
            raise DeviceError(fault)
        self.warnings.setdefault(warning_key(fault), fault)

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


def warning_key(fault: Fault) -> WarningKey:
    return fault.kind, frozenset((fault.cuda_line, fault.other_line))


def _index(number: int, extent: Dim3) -> Dim3:
    x, y, z = (int(coordinate(number, extent, axis)) for axis in range(3))
    return x, y, z
