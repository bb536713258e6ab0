"""Undefined values: those from unwritten memory or registers, or from a lane that is not there.

Making one is no fault: compilers load early and wide, and structs have padding. So the value gets a
leading axis of four guesses at what it could be, and `engine/guesses.py` carries them through
every instruction. It is a fault once the guesses disagree on something that matters:

    int v = fresh[i];       [0, -1, 0x7f7f7f7f, 0xfefefefe]
    int a = v * 0;          [0, 0, 0, 0]: they agree, so `a` is defined after all
    if (v > 5) ...          [no, no, yes, no]: a branch depends on it

`checks/undefined_use.py` then finds the `Origin` that is to blame.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulib.emulator.memory import Region
from gpulib.emulator.values import BOOL, U8, Lane, Lanes, Value, unsigned
from gpulib.faults import Fault, Line

Stack = tuple[Line, ...]  # the calls under way, outermost first, and then the line itself

# Zero, NaN or -1, and huge numbers of either sign. Bytes that may be copied differ in the last.
GUESSES = np.array([0x00, 0xFF, 0x7F, 0xFE], U8)
COPYABLE = np.array([0x00, 0xFF, 0x7F, 0xFD], U8)


@dataclass(eq=False)
class Origin:
    """Where undefined values came in. A subclass says what fault it is to use one."""

    lanes: Lanes
    stack: Stack
    region: Region | None = None  # that a load took them from

    @property
    def line(self) -> Line | None:
        return self.stack[-1] if self.stack else None

    def fault(self, batch: Any, lane: Lane, effect: str, other_line: Line | None) -> Fault:
        """`effect` is like "a branch depends on it at line 9", and `other_line` is that line."""
        raise NotImplementedError


def _filled(guesses: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return guesses.repeat(dtype.itemsize).view(dtype).reshape(-1, 1, 1)


def copyable(dtype: np.dtype) -> Value:
    """An undefined value that may be copied anywhere. Every register starts as one."""
    return arbitrary(BOOL) if dtype is BOOL else _filled(COPYABLE, dtype)


def arbitrary(dtype: np.dtype) -> Value:
    """An undefined value. It is a fault to store it in global memory."""
    return _filled(GUESSES == 0xFF if dtype is BOOL else GUESSES, dtype)


def first_guess(value: Value) -> Value:
    """What a run goes on with: the value as if everything undefined had been zero."""
    return value[0] if value.ndim == 3 else value


def doubtful(value: Value) -> Value:
    """The lanes in which the guesses disagree."""
    if value.ndim < 3:
        return np.False_
    bits = unsigned(value)
    return (bits[1:] != bits[0]).any(axis=0)
