"""Whether a launch's result changes with the order of its blocks and warps, and through what."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.module import DecodedKernel
from gpulib.emulator.naming import name_region
from gpulib.emulator.observer import Observer
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rerun import RerunTooSlow, run_again
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import KernelRun
from gpulib.faults import Fault

_SEEDS = (1, 2)


def has_atomics(kernel: DecodedKernel) -> bool:
    """Without one, and without a race, every order gives the same result."""
    return any(_is_atomic(one) for program in kernel.programs for one in program.effects)


def _is_atomic(instruction: Instruction) -> bool:
    return instruction.name in ("atom", "red")


def _sums_floats(instruction: Instruction) -> bool:
    return instruction.has("add") and instruction.types[0].startswith(("f", "bf"))


def order_dependence(rewind: Rewind, seconds: float) -> Fault | None:
    """For a launch that has ended without a fault. Each run of it may take `seconds`."""
    run = rewind.run
    if run is None or not rewind.is_complete:
        return None
    with suppress(RerunTooSlow):
        for seed in _SEEDS:
            comparison = _Comparison(rewind)
            run_again(rewind, run.module, [comparison], run.blocks, seconds, (), order=seed)
            if comparison.changed:
                search = _Search(comparison.changed)
                with suppress(RerunTooSlow):  # the first few atomics will do
                    run_again(rewind, run.module, [search], run.blocks, seconds, ())
                return search.found[min(search.found)] if search.found else None
    return None


class _Comparison(Observer):
    def __init__(self, rewind: Rewind) -> None:
        self.rewind = rewind  # during a second run, it holds the results of the first
        self.changed: set[Region] = set()

    def end_launch(self, run: KernelRun) -> None:
        for (region, start), chunk in self.rewind.saved.items():
            now = region.data[0, max(start, region.skip) :][: chunk.data.size]
            if not np.array_equal(now, chunk.data):
                self.changed.add(region)


class _Search(Observer):
    """Finds the atomic that is most likely to have made the difference."""

    def __init__(self, changed: set[Region]) -> None:
        self.changed = changed
        self.found: dict[tuple[bool, bool], Fault] = {}  # the likeliest has the lowest key

    @classmethod
    def watches_access(cls, code: Code, transfer: Transfer) -> bool:
        instruction = transfer.site.instruction
        # Sums and extremes of integers come out the same, unless the kernel looks at the way there.
        shows_order = transfer.looks or instruction.has("exch") or instruction.has("cas")
        return _is_atomic(instruction) and (shows_order or _sums_floats(instruction))

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        instruction = access.site.instruction
        is_sum = _sums_floats(instruction)
        rank = access.region not in self.changed, not is_sum
        if rank in self.found:
            return
        argument, what = name_region(group.batch, access.region)
        message = f"what an atomic on {what} gives or keeps depends on which thread comes first"
        if is_sum:
            message = f"an atomic adds floats to {what} in no fixed order, and each sum is rounded"
        message += ".\nIt is no race. The same launch gave another result in another order."
        lane = access.lanes.first
        error = group.fault("nondeterminism", message, instruction, lane, argument=argument)
        self.found[rank] = error.fault
