"""Vector clocks for the warps of a batch.

An agent is anything whose work others must wait for: a warp, an mbarrier, or a queue of products or
of bulk stores. Each has a time that only grows. A warp's clock has, for every agent of its cluster,
the time up to which it knows that agent's work to have ended:

    a TMA copy is stamped (its mbarrier, 3)     it ends with that barrier's third phase
    a warp's wait at the barrier succeeds       its clock has 3 there, so it may read the tile
    __syncthreads()                             and now so may the other warps

A clock has a second layer, with what a `fence.proxy.async` has made visible to TMA and `wgmma`.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from gpulib.emulator.batch import Batch
from gpulib.emulator.memory import Region
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import I32, Lane, Lanes, by_warp, spread
from gpulib.faults import EmulatorRefusal

KNOWN, FENCED = 0, 1
OTHER_AGENTS = 160  # for each block: its mbarriers and its queues

Clock = np.ndarray  # [layer, agent]


@dataclass(eq=False)
class Barrier:
    region: Region
    row: int
    offset: int
    agent: int
    arrived: Clock  # what all that have arrived knew
    released: Clock  # the same, when the last phase ended
    phases: int = 0  # that have ended
    phase_bits: int = 0  # as last seen in memory

    @property
    def word(self) -> int:
        return int(self.region.data[self.row, self.offset : self.offset + 8].view("i8")[0])


@dataclass(eq=False)
class Queue:
    """One thread's bulk stores, or one warp's products. A wait for a group gives its clock."""

    agent: int
    latest: Clock
    groups: list[Clock] = field(default_factory=list)
    started: dict[Instruction, int] = field(default_factory=dict)  # the latest time of each


class Clocks:
    def __init__(self, batch: Batch) -> None:
        self.size, self.warps = batch.run.cluster_size, batch.machine.block_warps
        self.cluster_warps = self.size * self.warps
        shape = batch.shape[0] * self.warps, 2, self.cluster_warps + self.size * OTHER_AGENTS
        self.of_warps = np.zeros(shape, I32)  # by the warp's number in the batch
        self.agents: dict[Hashable, int] = {}  # besides the warps
        self.barriers: dict[tuple[Region, int, int], Barrier] = {}
        self.queues: dict[str, dict[Lane, Queue]] = {"wgmma": {}, "cp": {}}
        self.meetings: dict[Hashable, Clock] = {}  # what those who came there knew
        self.now = 0  # for the queues
        self.tick(np.arange(shape[0]))

    def blank(self) -> Clock:
        return np.zeros_like(self.of_warps[0])

    def warp_of(self, lane: Lane) -> int:
        return lane[0] * self.warps + (lane[1] >> 5)

    def warps_with(self, lanes: Lanes) -> np.ndarray:
        mask = spread(lanes.mask, lanes.shape)
        return np.flatnonzero(by_warp(mask, lanes.shape[1]).any(axis=-1))

    def time_of(self, warps: np.ndarray) -> np.ndarray:
        return self.of_warps[warps, KNOWN, warps % self.cluster_warps]

    def tick(self, warps: np.ndarray) -> None:
        """What they do from here on is not among what others have just learnt."""
        self.of_warps[warps, KNOWN, warps % self.cluster_warps] += 1

    def agent(self, row: int, *name: Hashable) -> int:
        """All clusters of the batch use the same numbers."""
        key = row % self.size, *name
        if key not in self.agents:
            if len(self.agents) == self.size * OTHER_AGENTS:
                raise EmulatorRefusal(f"the emulator follows {OTHER_AGENTS} mbarriers at most.")
            self.agents[key] = self.cluster_warps + len(self.agents)
        return self.agents[key]

    def release(self, warps: np.ndarray, into: Clock) -> None:
        np.maximum(into, self.of_warps[warps].max(axis=0), out=into)
        self.tick(warps)

    def acquire(self, warps: np.ndarray | int, clock: Clock) -> None:
        self.of_warps[warps] = np.maximum(self.of_warps[warps], clock)

    def fence(self, warps: np.ndarray) -> None:
        self.of_warps[warps, FENCED] = self.of_warps[warps, KNOWN]
        self.tick(warps)

    def sync_blocks(self, rows: np.ndarray) -> None:
        blocks = self.of_warps.reshape(-1, self.warps, *self.of_warps.shape[1:])
        blocks[rows] = blocks[rows].max(axis=1, keepdims=True)
        self.tick((rows[:, None] * self.warps + np.arange(self.warps)).ravel())

    def meet(
        self, place: Hashable, warps: np.ndarray, reach: int, gives: bool, takes: bool
    ) -> None:
        """At a barrier or a flag, which each `reach` warps have one of."""
        for party in np.unique(warps // reach).tolist():
            members = warps[warps // reach == party]
            clock = self.meetings.setdefault((place, party), self.blank())
            if gives:
                self.release(members, clock)
            if takes:
                self.acquire(members, clock)

    def barrier(self, region: Region, row: int, offset: int) -> Barrier:
        key = region, row, offset
        if key not in self.barriers:
            agent = self.agent(row, region, offset)
            self.barriers[key] = Barrier(*key, agent, self.blank(), self.blank())
        return self.barriers[key]

    def queue(self, name: str, lane: Lane, sharers: int) -> Queue:
        """So many threads' queues are one agent."""
        if lane not in self.queues[name]:
            agent = self.agent(lane[0], name, lane[1] // sharers)
            self.queues[name][lane] = Queue(agent, self.blank())
        return self.queues[name][lane]
