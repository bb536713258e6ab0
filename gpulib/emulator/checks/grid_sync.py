"""Finds a block that ends without a `grid.sync()` at which others wait.

At each sync, one thread of a block adds to a counter in the launch's workspace, and then polls it.
So a block that polls waits in vain if one that has ended made fewer additions.
"""

from math import prod

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Check, check
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import Lanes, blocks_of, spread
from gpulib.faults import format_index


@check
class GridSync(Check):
    kinds = ("deadlock",)

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.arrivals = np.zeros(prod(run.grid), int)
        self.ended = np.zeros(prod(run.grid), bool)

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.cooperative

    @classmethod
    def watches_access(cls, code: Code, transfer: Transfer) -> bool:
        return transfer.site.strength != "plain"

    def end_batch(self, batch: Batch) -> None:
        self.ended[batch.blocks] = True

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if access.region.base != self.run.grid_workspace:
            return
        batch = group.batch
        present = _blocks(batch, access.lanes)
        if access.writes:
            self.arrivals[present] += 1
            return
        self.ended[batch.blocks] = True
        self.ended[_blocks(batch, batch.living)] = False
        syncs = self.arrivals[batch.blocks[access.lanes.first[0]]]
        missing = np.flatnonzero(self.ended & (self.arrivals < syncs))
        if missing.size:
            message = (
                f"this block waits at its grid.sync() number {syncs:,}, but block "
                f"{format_index(self.run.block_index(int(missing[0])))} has ended without it. "
                "Every block must reach every grid.sync(), even one that has no work"
            )
            raise group.fault("deadlock", message, access.site.instruction, access.lanes.first)


def _blocks(batch: Batch, lanes: Lanes) -> np.ndarray:
    """The numbers of the blocks that these lanes are in."""
    return batch.blocks[spread(blocks_of(lanes.mask), (batch.shape[0], 1))[:, 0]]
