"""Follows fences and flags in global memory, by which one thread hands data over to another.

The writer needs a fence, or a release, between its accesses and its write to the flag. Fence, write
and read must each have a scope that takes in the other thread.

PTX also asks the reader for a fence, or an acquire. CUDA's own last-block reduction has none, nor
do most polls of a volatile flag, so here that is asked only of a thread that takes a lock, and of
an access that calls itself `.relaxed`.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.races.block_order import BlockOrder
from gpulib.emulator.checks.races.fences import Fences
from gpulib.emulator.checks.races.kinds import needs_fence
from gpulib.emulator.checks.races.knowledge import (
    Cover,
    EarlierAccess,
    Flag,
    Knowledge,
    Release,
    Search,
    Sighting,
)
from gpulib.emulator.checks.races.shadow import ShadowBudget
from gpulib.emulator.values import I32, I64, Lanes, Value, lazy, spread

OBJECT_BYTES = 400  # about what a release or a node takes

# A thread has three nodes: what it knows, and what it would after a fence of each scope.
NOW, AFTER_BLOCK_FENCE, AFTER_DEVICE_FENCE = range(3)


class Threads:
    """A batch's part in the handovers."""

    def __init__(self, batch: Batch) -> None:
        self.shape, self.first = batch.shape, batch.first
        self.order = batch.state(BlockOrder)
        self.met_block: Value = np.int32(0)  # when each lane last did, but for plain barriers
        self.has_fenced = self.has_seen = False
        self.has_news = np.zeros(self.shape[0], bool)  # blocks that have learnt since their barrier

    @lazy
    def near(self) -> Fences:
        """Of any scope."""
        return Fences(self.shape)

    @lazy
    def far(self) -> Fences:
        """For the whole device."""
        return Fences(self.shape)

    @lazy
    def nodes(self) -> np.ndarray:
        """[which of the three, block, thread]: numbers of `Knowledge`, or 0."""
        return np.zeros((3, *self.shape), I32)

    @lazy
    def sighted(self) -> np.ndarray:
        """Each lane's latest sighting, as flag, serial, far and needs-a-fence. It becomes a node
        only when that matters, since a thread that polls makes very many.
        """
        return np.zeros((4, self.shape[0] * self.shape[1]), I64)

    @lazy
    def released_to(self) -> np.ndarray:
        """The flag that each lane has written since it last had anything new to vouch for."""
        return np.zeros(self.shape, I32)

    def fence(self, lanes: Lanes, time: int, device_wide: bool) -> None:
        met_warp, barrier = self.order.last_meetings(*lanes.indices)
        met = met_warp, np.maximum(barrier, lanes.pick(self.met_block))
        for fences in [self.near, self.far] if device_wide else [self.near]:
            fences.add(lanes, time, *met)
        self.released_to[lanes.indices], self.has_fenced = 0, True

    def share_fences(self, lanes: Lanes, whole_block: bool) -> None:
        if self.has_fenced:
            self.far.share(lanes, whole_block)
            self.released_to[self.near.share(lanes, whole_block)] = 0


class Handovers:
    """A launch's flags, and what each thread has learnt from them."""

    def __init__(self, budget: ShadowBudget) -> None:
        self.budget, self.search = budget, Search()
        self.at_address: dict[int, Flag] = {}
        self.flags: list[Flag] = [Flag(0)]  # by number
        self.nodes: list[Knowledge] = [Knowledge(())]
        self.serial = 0

    def fence(self, threads: Threads, lanes: Lanes, device_wide: bool) -> None:
        """The reader's side of a fence."""
        if threads.has_seen:
            self.settle(threads, lanes.flat)
            nodes = threads.nodes.reshape(3, -1)
            level = AFTER_DEVICE_FENCE if device_wide else AFTER_BLOCK_FENCE
            nodes[:level, lanes.flat] = nodes[level, lanes.flat]
            threads.has_news[lanes.indices[0]] = True

    def strong_access(self, threads: Threads, access: MemoryAccess) -> None:
        """Its lanes take their turns in order, so each sees the releases of those before it."""
        serials = np.arange(self.serial, self.serial + access.lanes.count)
        self.serial += access.lanes.count
        for addresses in _words(access):
            if access.writes:
                self.write(threads, access, addresses, serials)
            if self.at_address and access.transfer.looks:
                self.read(threads, access, addresses, serials)

    def flags_at(self, addresses: np.ndarray) -> np.ndarray:
        """Their numbers, or 0."""
        distinct, inverse = np.unique(addresses, return_inverse=True)
        flags = map(self.at_address.get, distinct.tolist())
        return np.array([flag.number if flag else 0 for flag in flags], I64)[inverse]

    def write(
        self, threads: Threads, access: MemoryAccess, addresses: np.ndarray, serials: np.ndarray
    ) -> None:
        lanes = access.lanes
        if access.site.instruction.name == "st":
            for address in self.at_address.keys() & addresses.tolist():
                del self.at_address[address]
        if not threads.has_fenced:
            return
        releasing = threads.near.can_vouch.take(lanes.flat)
        numbers = self.flags_at(addresses)
        releasing &= (numbers == 0) | (numbers != threads.released_to.take(lanes.flat))
        if access.site.instruction.name == "st":  # of several lanes, the last one's store stays
            last = len(addresses) - 1 - np.unique(addresses[::-1], return_index=True)[1]
            releasing &= np.isin(np.arange(len(addresses)), last)
        flat = lanes.flat[releasing]
        self.budget.spend(OBJECT_BYTES * len(flat))
        self.settle(threads, flat)
        for lane, address, serial, node, near, far in zip(
            flat.tolist(),
            addresses[releasing].tolist(),
            serials[releasing].tolist(),
            threads.nodes[NOW].take(flat).tolist(),
            threads.near.vouched(flat),
            [None] * len(flat) if access.site.scope == "cta" else threads.far.vouched(flat),
            strict=True,
        ):
            if address not in self.at_address:
                self.at_address[address] = Flag(len(self.flags))
                self.flags.append(self.at_address[address])
            flag, (row, thread) = self.at_address[address], divmod(lane, lanes.shape[1])
            knew = self.nodes[node] if node else None
            flag.add(Release(serial, threads.first + row, thread, near, far, knew))
            threads.released_to[row, thread] = flag.number

    def read(
        self, threads: Threads, access: MemoryAccess, addresses: np.ndarray, serials: np.ndarray
    ) -> None:
        numbers = self.flags_at(addresses)
        flagged = numbers.nonzero()[0]
        if not flagged.size:
            return
        new = np.empty((4, len(flagged)), I64)
        new[0] = numbers[flagged]
        new[1] = serials[flagged] if access.writes else serials[0]
        new[2], new[3] = access.site.scope != "cta", needs_fence(access.site.instruction)
        flat = access.lanes.flat[flagged]
        old = threads.sighted[:, flat]
        threads.has_seen = threads.has_news[flat // threads.shape[1]] = True
        self.settle(threads, flat[(old != new)[[0, 2, 3]].any(axis=0)])
        threads.sighted[:, flat] = new

    def settle(self, threads: Threads, flat: np.ndarray) -> None:
        """Turn these lanes' latest sightings into nodes."""
        if not threads.has_seen:
            return
        flat = flat[threads.sighted[0, flat] != 0]
        if not flat.size:
            return
        nodes, blocks = threads.nodes.reshape(3, -1), threads.first + flat // threads.shape[1]
        made: dict[tuple[int, Sighting], int] = {}

        def extended(node: int, sighting: Sighting) -> int:
            if (node, sighting) not in made:
                made[node, sighting] = self.add_node([node], sighting)
            return made[node, sighting]

        results = []
        rows = np.concatenate([threads.sighted[:, flat], nodes[:, flat], [blocks]]).T.tolist()
        for flag, serial, far, unfenced, now, in_block, on_device, block in rows:
            sighting = Sighting(self.flags[flag], serial, block, bool(far))
            on_device = extended(on_device, sighting)
            if unfenced:
                in_block = extended(in_block, sighting._replace(far=False))
            else:
                now, in_block = extended(now, sighting), extended(in_block, sighting)
            results.append((now, in_block, on_device))
        nodes[:, flat], threads.sighted[0, flat] = np.transpose(results), 0

    def add_node(self, parents: list[int], sighting: Sighting | None = None) -> int:
        self.budget.spend(OBJECT_BYTES + 8 * len(parents))
        self.nodes.append(Knowledge(tuple(self.nodes[n] for n in parents if n), sighting))
        return len(self.nodes) - 1

    def meet(self, threads: Threads, lanes: Lanes, whole_block: bool) -> None:
        """These lanes learn all that their warp, or their block, has learnt."""
        threads.share_fences(lanes, whole_block)
        if not threads.has_news.any():
            return
        count, mask = lanes.shape[1], spread(lanes.mask, lanes.shape)
        rows = (threads.has_news & mask.any(axis=1)).nonzero()[0]
        self.settle(threads, (rows[:, None] * count + np.arange(count)).ravel())
        size = count if whole_block else 32
        starts, known = np.arange(0, count, size), threads.nodes[:, rows]
        differ = np.minimum.reduceat(known, starts, 2) != np.maximum.reduceat(known, starts, 2)
        differ &= np.logical_or.reduceat(mask[rows], starts, 1)
        made: dict[tuple[int, ...], int] = {}
        for level, position, party in np.argwhere(differ).tolist():
            row, members = rows[position], slice(party * size, (party + 1) * size)
            nodes = threads.nodes[level, row, members]
            parents = sorted(set(nodes[nodes > 0].tolist()), reverse=True)  # the newest first
            if tuple(parents) not in made:
                made[tuple(parents)] = self.add_node(parents) if len(parents) > 1 else parents[0]
            nodes[mask[row, members]] = made[tuple(parents)]
        if whole_block:
            threads.has_news[rows[mask[rows].all(axis=1)]] = False

    def first_unordered(
        self, threads: Threads, flat: np.ndarray, blocks: Value, earlier: Value, times: Value
    ) -> int | None:
        """Of pairs of a lane and an earlier access, the first that no handover orders."""
        if not threads.has_seen:
            return 0
        self.settle(threads, np.unique(flat[threads.sighted[0, flat] != 0]))
        nodes = threads.nodes[NOW].take(flat)
        # A release mostly vouches for a whole block, so one answer settles a run of like pairs.
        order = np.lexsort((earlier, times, blocks, nodes))
        keys = np.stack([nodes, blocks, times])[:, order]
        starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)]).tolist()
        runs = zip(starts, [*starts[1:], len(order)], keys[:, starts].T.tolist(), strict=True)
        in_order = earlier[order].tolist()
        for start, end, (node, block, time) in runs:
            previous = None
            for position in range(start, end):
                thread = in_order[position]
                if thread == previous:
                    continue
                cover = self.search.cover(self.nodes[node], EarlierAccess(block, thread, time))
                if cover is Cover.NOBODY:
                    return int(order[position])
                if cover is Cover.BLOCK:
                    break
                previous = thread
        return None


def _words(access: MemoryAccess) -> Iterator[np.ndarray]:
    """The lanes' addresses, for each 4-byte word that they touch."""
    addresses = access.lanes.pick(access.offsets) + access.region.base
    for offset in range(0, access.site.width, 4):
        yield addresses + offset
