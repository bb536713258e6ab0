"""What a thread knows to have happened, as a graph of the flags that it and others have seen.

A write to a flag after a fence is a `Release`: it vouches for some accesses of the writer's block,
and for all that the writer knew. A thread that reads the flag gets a `Knowledge` node that points
to the flag's releases so far. An access is ordered before a thread if a release that vouches for it
can be reached from the thread's node. Nothing is searched until two accesses conflict, and then the
release is nearly always one step away.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpulib.emulator.checks.races.shadow import PastLimit

SEARCH_STEPS, STEPS_A_QUESTION = 20_000_000, 100  # what all of a launch's searches may take


class Cover(IntEnum):
    """Whose accesses at some time a release vouches for."""

    NOBODY = 0
    THREAD = 1
    BLOCK = 2


class Vouched(NamedTuple):
    """Up to when a flag's writer can vouch for accesses (see `fences.py`)."""

    own: int
    warp: int
    block: int
    warp_knows: np.ndarray | None  # for each thread of the block
    block_knows: np.ndarray | None

    def cover(self, writer: int, thread: int, time: int) -> Cover:
        if time < self.block:
            return Cover.BLOCK
        until = self.own if thread == writer else 0
        if thread >> 5 == writer >> 5:
            until = max(until, self.warp, 0 if self.warp_knows is None else self.warp_knows[thread])
        if self.block_knows is not None:
            until = max(until, self.block_knows[thread])
        return Cover.THREAD if time < until else Cover.NOBODY


class Release(NamedTuple):
    serial: int  # releases are numbered in the order in which they happen
    block: int
    thread: int
    near: Vouched | None  # to its own block
    far: Vouched | None  # to others, if its fence and its write both reach that far
    knew: Knowledge | None


@dataclass(slots=True, eq=False)
class Flag:
    """The releases that a word of memory carries. Atomics add to them; a store starts afresh."""

    number: int
    releases: list[Release] = field(default_factory=list)
    by_block: dict[int, list[Release]] = field(default_factory=dict)
    by_thread: dict[tuple[int, int], Release] = field(default_factory=dict)  # the latest

    def add(self, release: Release) -> None:
        self.releases.append(release)
        self.by_block.setdefault(release.block, []).append(release)
        self.by_thread[release.block, release.thread] = release


class Sighting(NamedTuple):
    """A thread of `block` read a flag, when the releases before number `serial` had happened."""

    flag: Flag
    serial: int
    block: int
    far: bool  # whether its scope takes in other blocks

    def view(self, release: Release) -> Vouched | None:
        if release.serial >= self.serial:
            return None
        if release.block == self.block:
            return release.near
        return release.far if self.far else None


class EarlierAccess(NamedTuple):
    """An earlier access."""

    block: int
    thread: int
    time: int


@dataclass(slots=True, eq=False)
class Knowledge:
    parents: tuple[Knowledge, ...]
    sighting: Sighting | None = None
    answers: dict[EarlierAccess, Cover] | None = None  # what searches from here have found


class Search:
    def __init__(self) -> None:
        self.steps_left = SEARCH_STEPS

    def cover(self, start: Knowledge, question: EarlierAccess) -> Cover:
        self.steps_left += STEPS_A_QUESTION
        found = Cover.NOBODY
        if start.sighting and (found := self.directly(start.sighting, question)):
            return found
        for node in self.reachable(start):
            if node.answers and question in node.answers:
                found = node.answers[question]
            elif node.sighting and node is not start:
                found = self.directly(node.sighting, question)
            if found:
                if node is not start:
                    start.answers = start.answers or {}
                    start.answers[question] = found
                break
        return found

    def directly(self, sighting: Sighting, question: EarlierAccess) -> Cover:
        block, thread, time = question
        releases = sighting.flag.by_block.get(block)
        if not releases:
            return Cover.NOBODY
        likeliest = [sighting.flag.by_thread.get((block, thread), releases[-1])]
        for candidates in (likeliest, reversed(releases)):
            for release in candidates:
                self.step()
                vouched = sighting.view(release)
                if vouched and (found := vouched.cover(release.thread, thread, time)):
                    return found
        return Cover.NOBODY

    def reachable(self, start: Knowledge) -> Iterator[Knowledge]:
        """Nearest first: a thread's own sightings, and then what those who wrote the flags knew."""
        seen, nodes = {start}, deque([start])
        writers: deque[Iterator[Knowledge]] = deque()
        while nodes or writers:
            if nodes:
                node = nodes.popleft()
                yield node
                further = list(node.parents)
                if node.sighting:
                    writers.append(self.known_to_writers(node.sighting))
            else:  # a flag may have very many, so the flags take turns
                known = writers.popleft()
                further = [one] if (one := next(known, None)) else []
                if further:
                    writers.append(known)
            for one in further:
                self.step()
                if one not in seen:
                    seen.add(one)
                    nodes.append(one)

    def known_to_writers(self, sighting: Sighting) -> Iterator[Knowledge]:
        for release in reversed(sighting.flag.releases):
            self.step()
            if release.knew and sighting.view(release):
                yield release.knew

    def step(self) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise PastLimit("its threads are ordered through chains of flags too long to follow")
