"""What each tag stands for, and the rule that gives the result of arithmetic its tag."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.checks.nan.tags import IN_BYTE, NO_TAG, Number, earlier
from gpulib.emulator.undefined import Stack
from gpulib.emulator.values import Lanes, Value

LANE_BITS = 24  # a tag is an origin's number, and below it the position among that origin's lanes
# Origins that no tag refers to are dropped, once they hold this many lanes' operands.
SLACK, LEAST_WEIGHT = 1 << 20, 256


class Operation(NamedTuple):
    """`name` is an instruction's or a maths function's, or "constant"."""

    name: str
    result_type: str
    operands: list[Number]


@dataclass(eq=False)
class TagOrigin:
    """One step that made NaNs, or infinities, in some lanes."""

    kernel: str
    place: str  # its line in words, for a later launch that does not know its source
    launch: object  # what tells its launch from others
    stack: Stack
    lanes: np.ndarray  # their numbers in the batch
    operation: Operation  # with those lanes' operands only
    witnessed: Any = None

    @property
    def weight(self) -> int:
        return max(len(self.lanes), LEAST_WEIGHT)


class Origins:
    def __init__(self) -> None:
        self.by_number: dict[int, TagOrigin] = {}
        self.count = 0
        self.weight, self.limit = 0, SLACK

    def add(self, origin: TagOrigin, lanes: Lanes) -> Value:
        """The new tags, positive, and zero in other lanes."""
        self.count += 1
        self.by_number[self.count] = origin
        self.weight += origin.weight
        return lanes.place((self.count << LANE_BITS) + np.arange(lanes.count))

    def find(self, tag: int) -> tuple[TagOrigin, int]:
        """A tag's origin, and the position of its lane there."""
        number, position = divmod(abs(tag) & ~IN_BYTE, 1 << LANE_BITS)
        return self.by_number[number], position

    @property
    def is_crowded(self) -> bool:
        return self.weight > self.limit

    def keep_only(self, tags: Iterable[Value]) -> None:
        """Keep the origins of `tags`, and those of their operands."""
        kept = _numbers(tags)
        operations = (self.by_number[number].operation for number in kept)
        kept |= _numbers([operand.tag for each in operations for operand in each.operands])
        self.by_number = {number: self.by_number[number] for number in kept}
        self.weight = sum(origin.weight for origin in self.by_number.values())
        self.limit = 2 * self.weight + SLACK


def _numbers(tags: Iterable[Value]) -> set[int]:
    found: set[int] = set()
    for tag in map(np.atleast_1d, tags):
        found.update(np.unique(abs(tag[tag != 0]) >> LANE_BITS).tolist())
    return found


class Classified(NamedTuple):
    passed_on: Value  # the tags that the result has from its operands
    made_nan: Value  # the lanes in which it is a NaN and no operand is
    made_infinity: Value


def judge(result: Value, operands: list[Number]) -> Classified:
    is_nan, is_infinite = np.isnan(result), np.isinf(result)
    nans = [np.isnan(operand.value) for operand in operands]
    infinities = [np.isinf(operand.value) for operand in operands]
    tags = NO_TAG
    for (_, tag), was_nan, was_infinite in zip(operands, nans, infinities, strict=True):
        if tag is not NO_TAG:
            passes = np.where(tag > 0, is_nan & was_nan, is_infinite & was_infinite)
            tags = earlier(tags, np.where(passes, tag, NO_TAG))
    had_nan, had_infinity = reduce(or_, nans, np.False_), reduce(or_, infinities, np.False_)
    return Classified(tags, is_nan & ~had_nan, is_infinite & ~had_infinity)


def suspicion(number: Number) -> Value:
    """Ranks the terms of a sum by how much they explain: NaNs, infinities, then large numbers."""
    value, is_tagged = number.value, number.tag != 0
    size = np.arctan(abs(value.astype(np.float64)))  # below 2
    return np.select([np.isnan(value), np.isinf(value)], [4 + is_tagged, 2 + is_tagged], size)
