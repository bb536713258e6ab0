"""The one interface through which a check or a trace watches a launch.

Override the methods that you need: one that nobody overrides is never called. Blocks run in
batches, and several batches can be under way at once, so keep what belongs to some blocks in
`batch.state(YourClass)`, and what belongs to the launch in the observer itself.

    @check
    class ZeroStores(Check):
        kinds = ("zero",)

        def before_access(self, group, access):
            if access.writes and (lanes := access.lanes.where(access.values[0] == 0)).count:
                group.report("zero", "stored a zero", access.site.instruction, lanes.first)

Values have the type that the instruction names, not the source's: an `int` is stored as `.u32`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpulib.emulator.values import Lanes, Value
from gpulib.faults import Fault

if TYPE_CHECKING:
    from gpulib.emulator.access import MemoryAccess, StrayAccess
    from gpulib.emulator.batch import Batch
    from gpulib.emulator.group import Group
    from gpulib.emulator.program import Program
    from gpulib.emulator.ptx.parse import Instruction
    from gpulib.emulator.run import KernelRun
    from gpulib.emulator.undefined import Origin


class Observer:
    """`group.lanes` are the threads that an event is about, and `group.read` their registers."""

    # The launch.

    def start_launch(self, run: KernelRun) -> None:
        pass

    def end_launch(self, run: KernelRun) -> None:
        """Every thread has ended. Not called after a fault."""

    def start_batch(self, batch: Batch) -> None:
        pass

    def end_batch(self, batch: Batch) -> None:
        """Every thread of these blocks has ended. Not called after a fault."""

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        """The launch stops, at `batch.running`. Return the fault, or a better one."""
        return fault

    # Steps.

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        """Whether to call the next two for an instruction. The answer is kept between launches."""
        return False

    def before_step(self, group: Group, instruction: Instruction) -> None:
        """Read the operands now: a result may take the place of one that is dead afterwards."""

    def after_step(self, group: Group, instruction: Instruction) -> None:
        """The results are in their registers. Not called for a branch, a call or a return."""

    def loop_turn(self, group: Group) -> None:
        """The group goes round a loop once more."""

    # Memory.

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        pass

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        """After a load, `access.values` are what it found, and may be replaced."""

    def stray_access(self, group: Group, stray: StrayAccess) -> None:
        """An access cannot be carried out. Some observer must raise."""

    # Values that are not defined (see `undefined.py`).

    def undefined_made(self, group: Group, instruction: Instruction, origin: Origin) -> None:
        """An instruction's result is undefined in some lanes."""

    def undefined_used(
        self, group: Group, instruction: Instruction, lanes: Lanes, use: str
    ) -> None:
        """Something that matters, such as "a branch", depends on an undefined value."""

    # Synchronisation.

    def fence(self, group: Group, instruction: Instruction, scope: str) -> None:
        """`scope` is "cta" for the block, or else "gpu" or "sys"."""

    def sync_warp(self, group: Group, members: Value) -> None:
        """Lanes of a warp have met. `members` has a bit for each, or is the scalar -1 for all."""

    def sync_warps(self, group: Group, barrier: int, warps: np.ndarray, waits: bool) -> None:
        """The marked [block, warp] pass a numbered barrier or, without waiting, arrive at it."""

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        """The group passes a barrier. It has every living thread of the blocks that it is in."""

    def barrier_waits(self, group: Group, instruction: Instruction) -> None:
        """The group is at a barrier for the whole block, and other threads are elsewhere."""

    def stuck(self, batch: Batch) -> None:
        """Every living thread is in `batch.waiting`. Unless an observer raises, they go on."""

    def no_room(self, paused: list[Batch], unstarted: int) -> None:
        """These batches fill the GPU, or are all that was chosen. The first gets another turn."""


class Check(Observer):
    """An observer that every launch gets a new one of."""

    kinds: tuple[str, ...] = ()  # of the faults that it looks for

    def __init__(self, run: KernelRun) -> None:
        self.run = run

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return True


CHECKS: list[type[Check]] = []
SomeCheck = TypeVar("SomeCheck", bound=type[Check])


def check(cls: SomeCheck) -> SomeCheck:
    """Register a check."""
    CHECKS.append(cls)
    return cls


_NOT_BROADCAST = ("faulted", "watches", "before_step", "after_step")
_EVENTS = [name for name in vars(Observer) if name[0] != "_" and name not in _NOT_BROADCAST]


@cache
def _listeners(classes: tuple[type[Observer], ...]) -> list[tuple[str, list[int]]]:
    """Each event that some of `classes` override, and their positions."""
    found = []
    for event in _EVENTS:
        default = getattr(Observer, event)
        positions = [n for n, cls in enumerate(classes) if getattr(cls, event) is not default]
        if positions:
            found.append((event, positions))
    return found


def _call_all(methods: list[Callable[..., None]]) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        for method in methods:
            method(*arguments)

    return methods[0] if len(methods) == 1 else call


class Observers(Observer):
    """Several observers as one: an event goes to each that listens to it, in order."""

    def __init__(self, members: Sequence[Observer]) -> None:
        self.members = members
        self.classes = tuple(map(type, members))
        for event, positions in _listeners(self.classes):
            setattr(self, event, _call_all([getattr(members[n], event) for n in positions]))

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        for member in self.members:
            fault = member.faulted(batch, fault)
        return fault
