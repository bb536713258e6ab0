"""Tells whether threads that ended before a barrier took a `return`, or only skipped the barrier.

    if (i >= n) return;              if (i < n) {
    __syncthreads();                     __syncthreads();
                                     }

The left one is common, and hardware excuses the threads that have left. The right one is a bug. The
optimiser gives both the same PTX, but in the debug build each `return` is a jump of its own. So the
block runs again from that build, as far as the barrier, to see which threads take such a jump.
"""

import linecache
import re
from contextlib import suppress

import numpy as np

from gpulib.emulator.checks.bounds import Bounds
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Observer
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rerun import RerunTooSlow, run_again
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import spread
from gpulib.faults import CompileError, EmulatorRefusal, Line

SECONDS = 2.0  # of CPU time; by itself, a block that waits for others never reaches the barrier


class _SeenEnough(Exception):
    pass


def without_return(
    run: KernelRun, block: int, barrier: Line | None, ended: np.ndarray
) -> np.ndarray:
    """Which of the threads marked in `ended` are known to have run to the kernel's last brace."""
    watcher = _Returns(barrier, ended)
    with suppress(CompileError, EmulatorRefusal, RerunTooSlow, _SeenEnough):
        build = run.module.debug_build
        if build is None:
            return watcher.without_return
        if not any(map(_early_exits, build.kernel(run.kernel.program.function.name).programs)):
            return ended
        run_again(_rewind_of(run), build, [watcher], [block], SECONDS, checks=[Bounds])
    for span in run.spans.values():  # rewinding may have given regions other marks
        span.refresh()
    return watcher.without_return


def _rewind_of(run: KernelRun) -> Rewind:
    """What the launch has overwritten, if that was kept. If not, memory as it is now must do."""
    for observer in run.observers.members:
        if isinstance(observer, Rewind) and observer.is_complete:
            return observer
    rewind = Rewind()
    rewind.start_launch(run)
    return rewind


@remembered
def _early_exits(program: Program) -> set[Instruction]:
    """Each `exit`, and in a kernel the jump of each `return` that is not its last statement."""
    exits = {instruction for instruction in program.effects if instruction.name == "exit"}
    if not program.function.is_kernel:
        return exits
    in_text = {instruction.index: instruction for instruction in program.effects}
    for block in program.blocks:
        jump = block.code[-1] if block.code else None
        if jump is None or jump.name != "bra" or jump.guard or not block.successors[0].code:
            continue
        target = block.successors[0].code[0]
        if target.name != "ret":
            continue
        if target.merged:  # Numba's build
            is_return = _says_return(jump)
        else:
            # With one way out, `ret` has a `.loc`. One that several jumps share has none.
            before = in_text.get(target.index - 1)
            shared = before is None or target.location is before.location
            is_return = shared and jump is not before
        if is_return:
            exits.add(jump)
    return exits


def _says_return(jump: Instruction) -> bool:
    """Python ends each path with a `return None`. Only the source tells which ones were typed."""
    if jump.location is None:
        return False
    text = linecache.getline(jump.location.path, jump.location.number)
    return not text or "return" in re.findall(r"\w+", text.partition("#")[0])


def _frees(instruction: Instruction) -> bool:
    return instruction.name == "call" and instruction.operands[1] == "free"


class _Returns(Observer):
    def __init__(self, barrier: Line | None, ended: np.ndarray) -> None:
        self.barrier, self.ended = barrier, ended
        self.returned = np.zeros_like(ended)
        self.without_return = np.zeros_like(ended)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        return instruction in _early_exits(program) or _frees(instruction)

    def before_step(self, group: Group, instruction: Instruction) -> None:
        if _frees(instruction):  # which could not be undone
            raise _SeenEnough
        self.returned |= spread(group.lanes.mask, group.lanes.shape)[0]

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        ended = ~spread(group.lanes.mask, group.lanes.shape)[0]
        if group.line(instruction) == self.barrier and (ended == self.ended).all():
            self.without_return = ended & ~self.returned
            raise _SeenEnough
