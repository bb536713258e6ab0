"""Carries undefined values (see `../undefined.py`) through the steps.

A register with guesses keeps them in further copies of its frame, the planes. While there is no
such register, none of this runs. Otherwise a step's operands are looked at first:

    no running lane has guesses that differ     the step runs, and its results go to every plane
    some lane has, and the step SPREADS them    it runs once on each plane
    some lane has, and the operand MATTERS      Python is asked
"""

from enum import IntEnum
from typing import Any

import numpy as np

from gpulib.emulator.engine.machine import PLANES, Request, Step, ask, frame_of, operand, running
from gpulib.emulator.native import (
    Variable,
    as_bits,
    as_flags,
    call,
    count,
    give,
    load,
    routine,
    skip_if,
    store,
    when,
)
from gpulib.emulator.values import SIGNED, U8


class OnDoubt(IntEnum):
    IGNORES = 0
    SPREADS = 1
    MATTERS = 2


def _flag(m: Any, word: Any) -> Any:
    return m.has_guesses + (m.depth * m.frame_bytes + word >> 5)


def has_guesses(m: Any, word: Any) -> Any:
    is_register = word & 31 != 0
    return is_register & (load(_flag(m, np.where(is_register, word, 0)), U8) != 0)


def _copy_lanes(m: Any, warp: Any, word: Any, mask: Any, plane: Any, source_plane: Any) -> None:
    row = frame_of(m, warp) + (word & ~31)
    for size, dtype in SIGNED.items():
        with when(word & 31 == size):
            to, source = row + plane * m.plane_bytes, row + source_plane * m.plane_bytes
            store(to, np.where(as_flags(mask), load(source, dtype, 32), load(to, dtype, 32)))


@routine
def _to_all_planes(m: Any, word: Any, masks: Any) -> None:
    for warp in count(m.warps):
        skip_if(masks[warp] == 0)
        for plane in count(PLANES, 1):
            _copy_lanes(m, warp, word, masks[warp], plane, 0)


@routine
def _differs(m: Any, word: Any, masks: Any) -> Any:
    for warp in count(m.warps):
        skip_if(masks[warp] == 0)
        row = frame_of(m, warp) + (word & ~31)
        for plane in count(PLANES, 1):
            for size, dtype in SIGNED.items():
                with when(word & 31 == size):
                    lanes = load(row, dtype, 32) != load(row + plane * m.plane_bytes, dtype, 32)
                    with when(as_bits(lanes) & masks[warp]):
                        give(1)


@routine
def _begin_guessing(m: Any, word: Any) -> None:
    with when(~has_guesses(m, word)):
        _to_all_planes(m, word, m.living)
        store(_flag(m, word), np.uint8(1))
        m.doubts += 1


@routine
def _stop_if_agreed(m: Any, word: Any) -> None:
    with when(_differs(m, word, m.living) == 0):
        store(_flag(m, word), np.uint8(0))
        m.doubts -= 1


def run_step(m: Any, step: Any) -> Any:
    return call(step.function, m.address, step.address)


def _on_every_plane(m: Any, step: Any) -> None:
    """For each plane, the operands that have guesses are made to point there."""
    for position in count(step.results):
        _begin_guessing(m, operand(step, position))
    for turn in count(PLANES):
        distance = (PLANES - 1 - turn) * m.plane_bytes
        for position in count(step.count):
            with when(has_guesses(m, operand(step, position))):
                step.operands[position] += distance
        run_step(m, step)
        for position in count(step.count):
            word = operand(step, position)
            with when((word & 31 != 0) & (word >= distance)):
                step.operands[position] -= distance
    for position in count(step.results):
        with when(has_guesses(m, operand(step, position))):
            _stop_if_agreed(m, operand(step, position))


@routine
def run_carefully(m: Any, address: Any) -> Any:
    """Run a step while some register has guesses, and give the next."""
    step, is_doubtful = Step.at(address), Variable(False)
    for position in count(step.count, step.results):
        with when(has_guesses(m, operand(step, position))):
            is_doubtful.set(is_doubtful | (_differs(m, operand(step, position), m.masks) != 0))
    with when(is_doubtful & (step.on_doubt == OnDoubt.SPREADS.value)):
        _on_every_plane(m, step)
        give(step.next)
    with when(is_doubtful & (step.on_doubt == OnDoubt.MATTERS.value) & (m.excused != address)):
        m.excused = address
        ask(m, step, Request.DOUBT, address)
    m.excused = 0
    following = run_step(m, step)
    for position in count(step.results):
        word = operand(step, position)
        with when(has_guesses(m, word)):
            _to_all_planes(m, word, m.masks)
            _stop_if_agreed(m, word)
    return following


def make_undefined(m: Any, step: Any, *, size: int) -> None:
    """A step whose one operand gets the guesses that its others are."""
    word = operand(step, 0)
    _begin_guessing(m, word)
    for warp in running(m):
        for plane in range(PLANES):
            guess = warp.read(operand(step, 1 + plane), SIGNED[size])
            warp.write(word + plane * m.plane_bytes, guess)
