"""Which accesses of a batch lie behind a fence, and which threads are in a position to know it.

A thread's fence covers its own accesses, and those of threads that it has met since they made them.
It need not be the one that sets the flag: in many kernels all threads fence, pass a barrier, and
then one of them sets it. So threads that meet also learn what the others have fenced.
"""

from __future__ import annotations

import numpy as np

from gpulib.emulator.checks.races.knowledge import Vouched
from gpulib.emulator.values import I32, Lanes, by_thread, by_warp, spread


class Fences:
    """For fences of one scope. Each table is [block, thread]: up to when accesses are covered."""

    def __init__(self, shape: tuple[int, int]) -> None:
        # By this lane's own fences: its own accesses, its warp's and its block's.
        self.own, self.warp, self.block = np.zeros((3, *shape), I32)
        # This lane's accesses, by anyone's fence, as its warp and its block know from meeting.
        self.warp_knows, self.block_knows = np.zeros((2, *shape), I32)
        self.can_vouch = np.zeros(shape, bool)
        self.unshared = np.zeros(shape[0], bool)  # blocks with a fence since they last met

    def add(self, lanes: Lanes, time: int, met_warp: np.ndarray, met_block: np.ndarray) -> None:
        """The last two say when each of these lanes last met its warp and its block."""
        where = lanes.indices
        self.own[where], self.warp[where] = time, met_warp
        self.block[where] = np.maximum(self.block[where], met_block)
        self.can_vouch[where] = self.unshared[where[0]] = True

    def share(self, lanes: Lanes, whole_block: bool) -> np.ndarray:
        """These lanes meet. Gives the blocks in which that tells anyone something new."""
        if not self.unshared.any():
            return np.empty(0, int)
        threads, mask = lanes.shape[1], spread(lanes.mask, lanes.shape)
        rows = (self.unshared & mask.any(axis=1)).nonzero()[0]
        if not rows.size:
            return rows
        mask = mask[rows]
        in_warp = by_warp(self.warp[rows], threads).max(axis=-1, keepdims=True)
        covered = np.maximum(self.own[rows], by_thread(in_warp, threads))
        covered = np.maximum(covered, self.block[rows].max(axis=1, keepdims=True))
        if whole_block:
            self.block_knows[rows], self.unshared[rows] = covered, False
            of_all = covered.min(axis=1, keepdims=True)
            self.block[rows] = np.maximum(self.block[rows], of_all * mask)
        else:
            self.warp_knows[rows] = np.where(mask, covered, self.warp_knows[rows])
        self.can_vouch[rows] |= mask
        return rows

    def vouched(self, flat: np.ndarray) -> list[Vouched | None]:
        """What each of these lanes can vouch for now."""
        tables = (self.can_vouch, self.own, self.warp, self.block)
        columns = [flat // self.own.shape[1], *(table.take(flat) for table in tables)]
        keys = list(zip(*(column.tolist() for column in columns), strict=True))
        made: dict[tuple[int, ...], Vouched | None] = {}
        rows: dict[tuple[int, int], list[np.ndarray | None]] = {}
        latest = [table.max(axis=1).tolist() for table in (self.warp_knows, self.block_knows)]
        for key in set(keys):
            row, can_vouch, own, warp, block = key
            if (row, block) not in rows:  # a row is kept only if it adds to the block's time
                known = zip((self.warp_knows, self.block_knows), latest, strict=True)
                rows[row, block] = [a[row].copy() if b[row] > block else None for a, b in known]
            made[key] = Vouched(own, warp, block, *rows[row, block]) if can_vouch else None
        return [made[key] for key in keys]
