"""Runs some blocks of a launch again, from the debug build, to learn what only that can tell."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.checks.bounds import Bounds
from gpulib.emulator.group import Group
from gpulib.emulator.module import DecodedKernel
from gpulib.emulator.observer import Observer, Observers
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.scheduler import run_blocks
from gpulib.faults import CompileError, DeviceError, EmulatorRefusal

MAX_TURNS = 100_000  # of loops: without the other blocks, these may never end


class Stop(Exception):
    """An observer has seen enough of a rerun."""


def debug_kernel(run: KernelRun) -> DecodedKernel | None:
    """The launch's kernel in the debug build, if there is one that the emulator can run."""
    try:
        module = run.module.debug_build
        return module.kernel(run.kernel.program.function.name) if module else None
    except (CompileError, EmulatorRefusal):
        return None


def rerun(run: KernelRun, blocks: Sequence[int], observers: Sequence[Observer]) -> None:
    """It starts from global memory as it is now, and leaves that as it was. A fault ends it."""
    kernel = debug_kernel(run)
    if kernel is None:
        return
    again = replace(
        run, module=kernel.program.module, kernel=kernel, blocks=blocks, quiet=True, warnings={}
    )
    no_trace = _NoTrace()
    again.observers = Observers([Bounds(again), no_trace, *observers])
    try:
        run_blocks(again)
    except (Stop, DeviceError):
        pass
    finally:
        no_trace.undo()


class _NoTrace(Observer):
    """Keeps what each store overwrites, and stops before whatever could not be undone."""

    def __init__(self) -> None:
        self.overwritten: list[tuple[MemoryAccess, list[np.ndarray]]] = []
        self.turns = 0

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if access.writes and access.region.space in ("global", "host"):
            self.overwritten.append((access, access.peek()))

    def undo(self) -> None:
        for access, values in reversed(self.overwritten):
            access.scatter(access.region.data.view(access.site.dtype), values)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return instruction.name == "call" and instruction.operands[1] in ("malloc", "free")

    def before_step(self, group: Group, instruction: Instruction) -> None:
        raise Stop

    def loop_turn(self, group: Group) -> None:
        self.turns += 1
        if self.turns > MAX_TURNS:
            raise Stop
