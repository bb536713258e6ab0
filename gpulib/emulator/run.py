"""One launch while it runs: what was asked for, who observes it, and what they have warned of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_int64
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Launch, Machine, Span
from gpulib.emulator.gpus import Gpu
from gpulib.emulator.memory import ON_CHIP, WINDOW_BITS, Region
from gpulib.emulator.module import DecodedKernel, PtxModule
from gpulib.emulator.ptx.dataflow import Pointers
from gpulib.emulator.values import coordinate, lazy
from gpulib.faults import CheckOptions, DeviceError, Dim3, Fault, Line

WarningKey = tuple[str, frozenset[Line | None]]  # a kind of fault, and its lines in either order


class Argument(NamedTuple):
    """An argument that points into an allocation. Only an array has a layout."""

    name: str
    description: str  # such as "float32[100]"
    parameter: int | None = None  # where its pointer lies in the packed parameters, in bytes
    address: int = 0  # of the element at index zero
    itemsize: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # in bytes
    has_members: bool = False  # its elements are structs


# Given an allocation's address and size, every argument that points into it.
Describe = Callable[[int, int], Sequence[Argument]]


@dataclass(eq=False)
class KernelRun:
    module: PtxModule
    kernel: DecodedKernel
    gpu: Gpu
    grid: Dim3
    block: Dim3
    cluster: Dim3  # its size, in blocks
    blocks: Sequence[int]  # the numbers of those to run
    dynamic_shared: int
    parameters: bytes
    describe: Describe
    checks: Sequence[Any]  # the classes of those that it may have

    name: str = ""  # the kernel's, as the user knows it
    options: CheckOptions = CheckOptions()
    cooperative: bool = False
    quiet: bool = False  # `printf` prints nothing
    relocate: Callable[[Line], Line] = lambda line: line  # to where the user sees it, for a message
    registers: Callable[[], int | None] = lambda: None  # of a thread on that GPU, if ptxas can tell
    stop_at: WarningKey | None = None  # a warning that this run takes as its fault

    grid_workspace: int = field(init=False, default=0)  # the address that `grid.sync()` counts at
    threads: int = field(init=False)  # in each block
    cluster_size: int = field(init=False)
    observers: Any = field(init=False, default=None)  # an `Observers`, while it runs
    paused_blocks: int = field(init=False, default=0)
    code: Code = field(init=False)
    launch: Launch = field(init=False)
    machine: Machine = field(init=False)  # the one that is running
    spans: dict[int, Span] = field(init=False, default_factory=dict)  # by their own addresses
    _by_region: dict[Region | None, Span] = field(init=False, default_factory=dict)
    warnings: dict[WarningKey, Fault] = field(init=False, default_factory=dict)
    unchecked: set[str] = field(init=False, default_factory=set)  # kinds that a limit turned off

    def __post_init__(self) -> None:
        self.threads, self.cluster_size = prod(self.block), prod(self.cluster)

    @lazy
    def room(self) -> int:
        """How many blocks can be on the GPU at once."""
        return max(self.room_on(self.gpu), self.gpu.multiprocessors)

    def room_on(self, gpu: Gpu) -> int:
        shared = self.kernel.static_shared + self.dynamic_shared
        return gpu.room(self.threads, shared, self.registers())

    def finish(self) -> None:
        """Let go of all that only a running launch needs. Observers point back at the run."""
        for span in self.spans.values():
            span.region.stored += span.stored
        self.observers, self.spans, self._by_region = None, {}, {}
        self.__dict__.pop("machine", None)

    def set_awake(self, observer: object, is_awake: bool) -> None:
        """While it is not, an observer gets no event from the steps."""
        bit = 1 << self.code.observers.index(type(observer))
        self.launch.awake = self.launch.awake | bit if is_awake else self.launch.awake & ~bit

    def bind(self, region: Region | None) -> Span | None:
        """Make an allocation known to machine code, and give its span if that is new."""
        if region is None or region in self._by_region:
            return None
        region.settle()
        span, launch = Span.of(region), self.launch
        self.spans[span.address] = self._by_region[region] = span
        new = [span]
        if 4 * len(self.spans) > launch.span_mask:
            self.make_span_table(4 * (launch.span_mask + 1))
            new = list(self.spans.values())
        table, mask = launch.array("spans"), launch.span_mask
        for one in new:
            position = one.base >> WINDOW_BITS
            while table[position & mask]:
                position += 1
            table[position & mask] = one.address
        return span

    def make_span_table(self, length: int) -> None:
        self.launch.point("spans", (c_int64 * length)())
        self.launch.span_mask = length - 1

    def unbind(self, address: int) -> None:
        """An allocation is about to be freed."""
        if span := self._by_region.get(self.module.heap.find(address)):
            span.size = 0

    def span_at(self, address: int) -> Span:
        return self.spans.get(address) or self.machine.spans[address]

    def span_of(self, region: Region) -> Span | None:
        if region.space not in ON_CHIP:
            return self._by_region.get(region)
        return next((one for one in self.machine.spans.values() if one.region is region), None)

    def region_given(self, start: int) -> Region | None:
        """The allocation that a parameter points into, given its place among the packed ones."""
        return self.module.heap.find(int.from_bytes(self.parameters[start : start + 8], "little"))

    def may_write(self, region: Region) -> bool:
        """False if no store or atomic of the kernel is seen to lead to this allocation."""
        return self._may_reach(self.kernel.written, region)

    def only_atomics_reach(self, region: Region) -> bool:
        """As for a histogram: all that can touch the allocation is atomic for the whole device."""
        return not self._may_reach(self.kernel.raced_for, region)

    def _may_reach(self, pointers: Pointers, region: Region) -> bool:
        if pointers.unknown or region.name in pointers.variables:
            return True
        return region in map(self.region_given, pointers.parameters)

    def allows(self, kind: str, *lines: Line | None) -> bool:
        """Whether the user allows such a fault: anywhere, in this kernel, or at one of `lines`."""
        return bool(self.options.allow) and self.allowing()(kind, *lines)

    def allowing(self) -> Callable[..., bool]:
        """`allows`, for code that outlives the launch and must not keep its arguments."""
        options, name, relocate = self.options, self.name, self.relocate
        return lambda kind, *lines: (
            bool(options.allow)
            and options.allows(kind, name, (relocate(line) for line in lines if line))
        )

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
    """Only a race is in two places. A value's later use may have another line in each build."""
    lines = [fault.cuda_line, fault.other_line] if fault.kind == "race" else [fault.cuda_line]
    return fault.kind, frozenset(lines)


def _index(number: int, extent: Dim3) -> Dim3:
    x, y, z = (int(coordinate(number, extent, axis)) for axis in range(3))
    return x, y, z
