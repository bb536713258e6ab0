"""The one interface through which a check or a trace watches a launch.

Override the methods that you need: one that nobody overrides costs nothing. Blocks run in batches,
and several batches can be under way at once, so keep what belongs to some blocks in
`batch.state(YourClass)`, and what belongs to the launch in the observer itself.

    @check
    class ZeroStores(Check):
        kinds = ("zero",)

        def before_access(self, group, access):
            if access.writes and (lanes := access.lanes.where(access.values[0] == 0)).count:
                group.report("zero", "stored a zero", access.site.instruction, lanes.first)

Values have the type that the instruction names, not the source's: an `int` is stored as `.u32`.

Each such call takes tens of microseconds. A check that is always on should add steps of its own
instead, which test in machine code, and call Python only to report:

        @classmethod
        def steps_before_access(cls, code, transfer):
            if transfer.writes:
                code.python_if(lambda v: v == 0, report_zero, (transfer.registers[0], I32))
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from gpulib.emulator.access import MemoryAccess, StrayAccess, Transfer
from gpulib.emulator.background import BulkCopy, WarpgroupProduct
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.machine import SPACE_BITS, Operand
from gpulib.emulator.group import Group
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.undefined import Origin
from gpulib.emulator.values import Lanes, by_warp, spread
from gpulib.faults import Fault


class Observer:
    """`group.lanes` are the threads that an event is about, and `group.read` their registers."""

    starts_awake = True  # see `KernelRun.set_awake`
    spaces: Collection[str] = tuple(SPACE_BITS)  # those whose accesses it hears of
    code_class: type[Code] = Code  # one observer of a launch may have a subclass make the steps

    # The launch.

    def start_launch(self, run: KernelRun) -> None:
        pass

    def end_launch(self, run: KernelRun) -> None:
        """Every thread has ended. Not called after a fault."""

    def start_batch(self, batch: Batch) -> None:
        """Before any other event of a batch. One that has none is never heard of."""

    def end_batch(self, batch: Batch) -> None:
        """Every thread of these blocks has ended. Not called after a fault."""

    def tick(self, run: KernelRun) -> None:
        """Some milliseconds' work has been done."""

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        """The launch stops, at `batch.running`. Return the fault, or a better one."""
        return fault

    # Instructions.

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        """Whether to call the next two for an instruction. The answer is kept between launches."""
        return False

    def before_step(self, group: Group, instruction: Instruction) -> None:
        """Read the operands now: a result may take the place of one."""

    def after_step(self, group: Group, instruction: Instruction) -> None:
        """The results are in their registers. Not called for a branch, a call or a return."""

    # Memory.

    @classmethod
    def watches_access(cls, code: Code, transfer: Transfer) -> bool:
        """Whether to call the next two for an access."""
        return True

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        pass

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        pass

    def stray_access(self, group: Group, stray: StrayAccess) -> None:
        """An access cannot be carried out. Some observer must raise."""

    # TMA and `wgmma` (see `background.py`).

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        pass

    def after_copy(self, group: Group, copy: BulkCopy) -> None:
        """Its mbarrier, if it has one, has counted the bytes."""

    def multiplied(self, group: Group, products: list[WarpgroupProduct], sums: np.ndarray) -> None:
        """`sums` are about to go into the registers, as [product, warp, register, lane]."""

    # Values that are not defined (see `undefined.py`).

    def undefined_made(self, group: Group, instruction: Instruction, origin: Origin) -> None:
        """An instruction's result is undefined in some lanes."""

    def undefined_used(
        self, group: Group, instruction: Instruction, lanes: Lanes, use: str
    ) -> None:
        """Something that matters, such as "a branch", depends on an undefined value."""

    def undefined_stored(self, group: Group, access: MemoryAccess) -> None:
        pass

    # Synchronisation.

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        """`scope` is "cta" for the block, or else "gpu" or "sys"."""

    def sync_warp(self, group: Group, instruction: Instruction) -> None:
        """Lanes of a warp have met."""

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        """The marked [block, warp] pass a numbered barrier or, without waiting, arrive at it."""

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        """The group passes a barrier. It has every living thread of the blocks that it is in."""

    def stuck(self, batch: Batch) -> None:
        """Every living thread waits at a collective. Unless an observer raises, they go on."""

    def no_room(self, paused: list[Batch], unstarted: int) -> None:
        """These batches fill the GPU, or are all that was chosen. The first gets another turn."""

    # Steps. These are called while a kernel's code is put together, once for all its launches.
    # As they stand, they add the steps that call the events above.

    @classmethod
    def steps_at_start(cls, code: Code) -> None:
        """Of each batch."""

    @classmethod
    def steps_before(cls, code: Code, instruction: Instruction) -> None:
        if _overrides(cls, "before_step") and cls.watches(code.program, instruction):
            _tell(cls, code, "before_step", instruction)

    @classmethod
    def steps_after(cls, code: Code, instruction: Instruction) -> None:
        if _overrides(cls, "after_step") and cls.watches(code.program, instruction):
            _tell(cls, code, "after_step", instruction)

    @classmethod
    def steps_before_access(cls, code: Code, transfer: Transfer) -> None:
        """Its parts have been found (see `engine/transfer.py`), and nothing has moved yet."""
        if _overrides(cls, "before_access") and cls.watches_access(code, transfer):
            transfer.tell(code, cls, "before_access")

    @classmethod
    def steps_after_access(cls, code: Code, transfer: Transfer) -> None:
        if _overrides(cls, "after_access") and cls.watches_access(code, transfer):
            transfer.tell(code, cls, "after_access")

    @classmethod
    def steps_at_fence(cls, code: Code, instruction: Instruction, scope: str) -> None:
        _tell(cls, code, "fence", instruction, scope)

    @classmethod
    def steps_at_warp_sync(cls, code: Code, instruction: Instruction, members: Operand) -> None:
        _tell(cls, code, "sync_warp", instruction)

    @classmethod
    def steps_at_barrier(cls, code: Code, instruction: Instruction) -> None:
        _tell(cls, code, "sync_block", instruction)

    @classmethod
    def steps_at_numbered_barrier(cls, code: Code, number: Operand, waits: bool) -> None:
        def tell(observer: Observer, group: Group) -> None:
            numbers, shape = group.plain(number), group.lanes.shape
            for one in np.unique(group.lanes.pick(numbers)).tolist():
                lanes = by_warp(spread(group.lanes.mask & (numbers == one), shape), shape[1])
                observer.sync_warps(group, one, np.asarray(lanes.any(axis=-1)), waits)

        if _overrides(cls, "sync_warps"):
            code.tell(cls, tell)

    @classmethod
    def steps_while_incomplete(cls, code: Code, collective: Collective) -> None:
        """Threads have come to a collective, and others of their batch are elsewhere."""


def _overrides(cls: type[Observer], event: str) -> bool:
    return getattr(cls, event) is not getattr(Observer, event)


@cache
def watches_closely(cls: type[Observer]) -> bool:
    """Whether it is called for instructions or for accesses."""
    events = ("before_step", "after_step", "before_access", "after_access")
    return any(_overrides(cls, event) for event in events)


def _tell(cls: type[Observer], code: Code, event: str, *arguments: Any) -> None:
    if _overrides(cls, event):
        code.tell(cls, lambda observer, group: getattr(observer, event)(group, *arguments))


class Check(Observer):
    """An observer that every launch gets a new one of."""

    kinds: tuple[str, ...] = ()  # of the faults that it looks for

    def __init__(self, run: KernelRun) -> None:
        self.run = run

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return True


CHECKS: list[type[Check]] = []
SomeObserver = TypeVar("SomeObserver", bound=Observer)
SomeCheck = TypeVar("SomeCheck", bound=type[Check])


def check(cls: SomeCheck) -> SomeCheck:
    """Register a check."""
    CHECKS.append(cls)
    return cls


class Observers:
    """Several observers as one: an event goes to each that listens to it, in order."""

    def __init__(self, members: Sequence[Observer]) -> None:
        self.members = members
        self.classes = tuple(map(type, members))

    def of(self, cls: type[SomeObserver]) -> list[SomeObserver]:
        return [member for member in self.members if type(member) is cls]

    def __getattr__(self, event: str) -> Callable[..., None]:
        return partial(self.tell, event)

    def tell(self, event: str, *arguments: Any) -> None:
        for position in _listeners(self.classes, event):
            getattr(self.members[position], event)(*arguments)

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        for member in self.members:
            fault = member.faulted(batch, fault)
        return fault


@cache
def _listeners(classes: tuple[type[Observer], ...], event: str) -> list[int]:
    return [position for position, cls in enumerate(classes) if _overrides(cls, event)]
