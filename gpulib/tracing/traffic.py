"""Counts what each line's accesses would cost a GPU. The rules are fitted to an H100.

A request is one warp's access. In global memory it costs a sector for each aligned 32 bytes that it
touches. Shared memory has 32 banks, of words of 4 bytes, and a wavefront serves one word from each.
So a request there costs as many wavefronts as it has different words in its busiest bank:

    tile[t]         words 0, 1, 2, ...      one in each bank     1 wavefront
    tile[2 * t]     words 0, 2, 4, ...      two in each even one 2
    tile[0]         one word for all                             1

The ideal is what the same bytes would cost if they lay side by side, but never more than the count.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from gpulib.emulator.access import MemoryAccess, Transfer
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code
from gpulib.emulator.engine.table import Label
from gpulib.emulator.engine.transfer import distances_of, each_part
from gpulib.emulator.group import Group
from gpulib.emulator.native import Record, Variable, give, record, take, when
from gpulib.emulator.observer import Observer
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I64, by_warp, same_in_all_blocks, spread
from gpulib.faults import Fault, Line
from gpulib.tracing.widening import widened

SECTOR, WAVEFRONT, BANKS = 32, 128, 32  # the first two in bytes
IDLE = -1  # in place of the address of a lane that takes no part
PATTERNS_KEPT = 4096
MIX = 6364136223846793005


@record
class Pattern(Record):
    """An instruction's latest access to shared memory. Most are just like the one before."""

    digest: int
    repeats: int  # since then, which Python has not heard of


def _skip_if_repeated(m: Any, step: Any, address: Any, following: Any) -> None:
    pattern, digest, lanes = Pattern.at(address), Variable(1), Variable(np.zeros(32, I64))
    for part, _ in each_part(m):
        digest.set((digest * MIX + part.start) * MIX + part.mask + (part.warp << 32))
        lanes.set(lanes * MIX + distances_of(part))
    for lane in range(32):
        digest.set(digest * MIX + take(lanes.get(), lane))
    with when(digest == pattern.digest):
        pattern.repeats += 1
        give(following)
    pattern.digest = digest


class Traffic(Observer):
    """`totals` has the requests, the count and the ideal, for each line and memory space."""

    spaces = ("global", "host", "shared")

    def __init__(self) -> None:
        self.totals: dict[tuple[Line, str], np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
        self.known: dict[object, np.ndarray] = {}  # the cost to one block, where all do the same
        self.latest: dict[Transfer, list[tuple[Line, np.ndarray]]] = {}  # the cost of each pattern

    @classmethod
    def steps_after_access(cls, code: Code, transfer: Transfer) -> None:
        counted = Label()
        if transfer.site.space == "shared" and transfer.site.instruction.line:
            pattern = transfer.kept[cls] = Pattern()
            code.kept.setdefault(cls, []).append(pattern)
            code.add(_skip_if_repeated, pattern, counted)
            code.tell(cls, lambda traffic, group: traffic.count_repeats(transfer))
        super().steps_after_access(code, transfer)
        code.mark(counted)

    def start_launch(self, run: KernelRun) -> None:
        for pattern in run.code.kept.get(Traffic, ()):
            pattern.digest = pattern.repeats = 0

    def count_repeats(self, transfer: Transfer) -> None:
        pattern = transfer.kept[Traffic]
        for line, cost in self.latest.pop(transfer, ()):
            self.totals[line, "shared"] += pattern.repeats * cost
        pattern.repeats = 0

    def end_launch(self, run: KernelRun) -> None:
        for transfer in list(self.latest):
            self.count_repeats(transfer)

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        self.end_launch(batch.run)
        return fault

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        space = "global" if access.region.space == "host" else access.region.space
        instruction = access.site.instruction
        if instruction.name in ("call", "mbarrier"):
            return
        width, line = _width(group, access), group.line(instruction)
        if not width or line is None:
            return
        offsets, mask, (blocks, threads) = access.offsets, access.lanes.mask, access.lanes.shape
        if same_in_all_blocks(offsets) and same_in_all_blocks(mask):
            key = instruction, space, offsets.tobytes(), mask.tobytes()
            if key not in self.known:
                if len(self.known) == PATTERNS_KEPT:
                    self.known.clear()
                self.known[key] = _cost(access, space, width, (1, threads))
            cost = blocks * self.known[key]
        else:
            cost = _cost(access, space, width, (blocks, threads))
        self.totals[line, space] += cost
        if Traffic in access.transfer.kept:
            self.latest.setdefault(access.transfer, []).append((line, cost))


def _width(group: Group, access: MemoryAccess) -> int:
    """The bytes that a lane moves in machine code, or 0 if this is part of another access."""
    site = access.site
    instruction = site.instruction
    if access.transfer.reserves:
        return 0  # the emulator only marks the place, and stores there when the copy lands
    is_accumulator = instruction.name == "wmma" and instruction.types[0] in ("f32", "s32")
    if is_accumulator and instruction.has("row"):  # a lane's two neighbours move together
        return 0 if access.lanes.pick(access.offsets)[0] % 8 else 8
    return widened(group.program).get(instruction, site.width)


def _cost(access: MemoryAccess, space: str, width: int, shape: tuple[int, int]) -> np.ndarray:
    """The requests, the count and the ideal."""
    offsets = access.offsets + access.region.base % WAVEFRONT
    if not access.lanes.full:
        offsets = np.where(access.lanes.mask, offsets, IDLE)
    # `by_warp` fills a last, short warp with zeros, which must turn into IDLE.
    addresses = by_warp(spread(offsets - IDLE, shape), shape[1]).reshape(-1, 32) + IDLE
    active = _per_row(addresses != IDLE)
    if space == "global":
        counts, unit = _per_row(_first_of_each(addresses // SECTOR)[1]), SECTOR
    else:
        counts, unit = wavefronts(addresses, width, _kind(access.site.instruction)), WAVEFRONT
    ideal = np.minimum(counts, -(-active * width // unit))
    return np.array([np.count_nonzero(active), counts.sum(), ideal.sum()])


def _per_row(flags: np.ndarray) -> np.ndarray:
    """How many of each 32 are true. A sum along the axis takes ten times as long."""
    return np.bitwise_count(np.packbits(flags).view(np.uint32)).astype(np.int64)


def _kind(instruction: Instruction) -> str:
    """Hardware adds 1 for all lanes at once, so such an atomic costs what a store does."""
    is_atomic = instruction.name in ("atom", "red")
    if is_atomic and instruction.has("add") and instruction.operands[-1] == "1":
        return "st"
    return instruction.name


def _first_of_each(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row sorted, and the places in it where a new value begins that is not IDLE."""
    ordered = np.sort(rows, axis=1)
    is_new = ordered != IDLE
    is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return ordered, is_new


def _busiest_bank(addresses: np.ndarray, width: int, lanes: int, shares: bool) -> np.ndarray:
    """For each run of `lanes` lanes. A wide access takes neighbouring banks, which count as one."""
    size = max(width, 4)
    words, counted = _first_of_each(addresses.reshape(-1, lanes) // size)
    if not shares:
        counted = words != IDLE
    banks = words % (WAVEFRONT // size) + BANKS * np.arange(len(words))[:, None]
    loads = np.bincount(banks[counted], minlength=BANKS * len(words))
    return loads.reshape(-1, BANKS).max(axis=1)


def wavefronts(addresses: np.ndarray, width: int, instruction: str) -> np.ndarray:
    """For each row of 32 addresses in shared memory.

    A wavefront carries 128 bytes, so 8-byte accesses go by half warps and 16-byte ones by quarters.
    A load can serve two such parts at once, if their lanes ask in pairs for the same address and
    no bank is wanted twice.
    """
    part = WAVEFRONT // max(width, 4)
    shares = instruction not in ("atom", "red")  # atomics on one word take turns
    counts = _busiest_bank(addresses, width, part, shares)
    if width > 4 and instruction == "ld":
        both = addresses.reshape(-1, 2 * part)
        in_pairs = _agree(both, distance=1) | _agree(both, distance=2)
        at_once = in_pairs & (_busiest_bank(both, width, 2 * part, shares) == 1)
        counts = np.where(at_once, 1, counts.reshape(-1, 2).sum(axis=1))
    return counts.reshape(len(addresses), -1).sum(axis=1)


def _agree(rows: np.ndarray, distance: int) -> np.ndarray:
    """Whether each lane's partner, `distance` away, is idle or has the same address."""
    partners = rows[:, np.arange(rows.shape[1]) ^ distance]
    return ((rows == partners) | (rows == IDLE) | (partners == IDLE)).all(axis=1)
