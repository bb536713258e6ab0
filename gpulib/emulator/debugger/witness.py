"""Takes one thread's variables at the moment that a fault speaks of.

That is often not the moment at which the run stops. A NaN is made, or an unwritten value is loaded,
many turns of a loop before it does harm.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.nan import FirstNan
from gpulib.emulator.debugger.hooks import View, hooks_of
from gpulib.emulator.debugger.variables import Followed, VariableFollower, VariableValues
from gpulib.emulator.group import Group
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.undefined import Origin
from gpulib.emulator.values import Value, at
from gpulib.faults import Fault, Line

BLAMED_ON_AN_ORIGIN = ("uninitialized_read", "division_by_zero", "partial_warp")


class Witness(VariableFollower):
    """`block` and `thread` are numbers, and `line` is the one that the fault will name."""

    def __init__(self, block: int, thread: int, line: Line) -> None:
        super().__init__([block])
        self.thread, self.line = thread, line
        self.first_nan: FirstNan | None = None
        self.at_origin: VariableValues | None = None
        self.at_access: VariableValues | None = None
        self.at_stop: VariableValues | None = None
        self.at_last_line: VariableValues | None = None
        self.accesses: Counter[Instruction] = Counter()

    def variables(self, kind: str) -> dict[str, Any] | None:
        snapshot = self.at_stop
        if snapshot is None and max(self.accesses.values(), default=0) == 1:
            snapshot = self.at_access  # in a loop, it is not known which turn was the guilty one
        if kind == "deadlock":  # the thread may be one that never came to the barrier
            snapshot = snapshot or self.at_last_line
        elif kind == "nan" and self.first_nan and self.first_nan.blamed:
            snapshot = self.first_nan.blamed.witnessed
        elif kind in BLAMED_ON_AN_ORIGIN:
            snapshot = self.at_origin or snapshot
        self.finish()
        return snapshot.of_lane((0, self.thread), self.pointers) if snapshot else None

    def look(self, group: Group, instruction: Instruction) -> VariableValues | None:
        """A snapshot, if the thread is in `group` and on the line."""
        followed = self.followed.get(group.batch)
        if followed is None or not at(group.lanes.mask, (followed.rows[0], self.thread)):
            return None
        # In a library's function, the variables are those of the user's that called it.
        frames = [(call.program, call.instruction) for call in group.callers]
        frames.append((group.program, instruction))
        for depth, (program, position) in reversed(list(enumerate(frames))):
            if view := hooks_of(program).views.get(position):
                is_there = view.stack[-1] == self.line
                return followed.snapshot(view, program, depth) if is_there else None
        return None

    def start_launch(self, run: KernelRun) -> None:
        for observer in run.observers.members:
            if isinstance(observer, FirstNan):
                self.first_nan, observer.tags.witness = observer, self.look

    def undefined_made(self, group: Group, instruction: Instruction, origin: Origin) -> None:
        self.at_origin = self.at_origin or self.look(group.part(origin.lanes), instruction)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        instruction = access.site.instruction
        if access.region.space != "local" and (snapshot := self.look(group, instruction)):
            self.at_access = snapshot
            self.accesses[instruction] += 1

    def line_ended(self, group: Group, followed: Followed, mask: Value, view: View) -> None:
        if at(mask, (0, self.thread)):
            self.at_last_line = followed.snapshot(view, group.program, group.depth)

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        for group in batch.groups_at_fault():
            for instruction in reversed(group.block.code):
                self.at_stop = self.at_stop or self.look(group, instruction)
        return fault
