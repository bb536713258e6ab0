"""Decides which threads of a batch run next.

Threads at the same step form a group. At a branch a group splits, and one part goes into the
queue. Basic blocks are ranked so that a join comes after both of its arms, and the group with the
lowest rank always runs first. That alone makes the parts reconverge:

    rank 0:  if (t < 16)       32 threads split: 16 go to rank 1, and 16 to rank 2
    rank 1:      x = f(t);     these run first, and then queue at rank 3
    rank 2:  else x = 0;       rank 2 is now the lowest, so these run before anyone goes on
    rank 3:  out[t] = x;       the two groups merge, each lane keeping its own x

A group in a loop may be waiting for a thread of a higher rank, as at a lock. So after some turns it
rests, until the others have had theirs.

With a seed for the order, one warp runs at a time, the `focus`, until it has to wait.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from gpulib.emulator.engine.machine import (
    Launch,
    Request,
    Row,
    Step,
    ask,
    operand,
    running,
)
from gpulib.emulator.native import (
    Record,
    Variable,
    as_bits,
    break_if,
    count,
    fill,
    forever,
    give,
    record,
    routine,
    skip_if,
    when,
)
from gpulib.emulator.values import BOOL, I64, U32, U64

PATIENCE = 4096  # turns of a loop before other threads get theirs
PAUSE = 8 * PATIENCE  # and before other blocks do, if no thread has left it meanwhile
POLL = PATIENCE // 2  # what a turn counts for in a loop that polls
NEVER = 1 << 62
ANY_WARP = -1
DEPTH_SHIFT = 40


class Status(IntEnum):
    READY = 0
    WOKEN = 1  # ready to try again, after it has waited or rested
    WAITING = 2  # at a collective
    RESTING = 3  # it gave way in a loop


@record
class Queued(Record):
    """A group that is not running. The masks of an entry that is not in use are all 0."""

    step: int
    depth: int
    status: int
    priority: int
    masks: int


@record
class Spin(Record):
    """How a loop is getting on. While threads keep leaving it, it is not waiting for anyone."""

    lanes: int  # that went round it last time
    fewest: int  # that ever have
    toward_rest: int
    toward_pause: int
    splits: int  # how often its threads have parted within this turn


def priority(step: Any, depth: Any) -> Any:
    """The lowest runs first. A call is finished before its caller's other threads go on."""
    return Step.at(step).rank - (depth << DEPTH_SHIFT)


@routine
def entry_for(m: Any, step: Any, status: Any) -> Any:
    """The group that threads which come to this step should join. It is made if there is none."""
    with when(status == Status.READY.value):
        m.lowest = np.minimum(m.lowest, priority(step, m.depth))
    for number in count(m.queued):
        entry = Queued.at(m.queue, number)
        with when((entry.step == step) & (entry.depth == m.depth) & (entry.status == status)):
            give(entry.address)
    entry = Queued.at(m.queue, m.queued)
    entry.step, entry.depth, entry.status = step, m.depth, status
    entry.priority = priority(step, m.depth)
    m.queued += 1
    return entry.address


@routine
def list_active(m: Any) -> None:
    found = Variable(0)
    for warp in count(m.warps):
        m.active[found] = warp
        found.set(found + (m.masks[warp] != 0))
    m.active_count = found


@routine
def _drop_idle(m: Any) -> None:
    """Take the warps that have no running lanes left off the list."""
    kept = Variable(0)
    for warp in running(m):
        m.active[kept] = warp.number
        kept.set(kept + (warp.mask != 0))
    m.active_count = kept


@routine
def send(m: Any, step: Any, status: Any, leaving: Any) -> None:
    """Move some running threads, whose masks are at `leaving`, to the queue."""
    masks, ends = Variable(m.living), (Step.at(step).ends != 0) & (status == Status.READY.value)
    with when(~ends):
        masks.set(Queued.at(entry_for(m, step, status)).masks)
    for warp in running(m):
        lanes = leaving[warp.number]
        masks[warp.number] ^= lanes
        m.masks[warp.number] = warp.mask ^ lanes
    m.progress |= ends
    _drop_idle(m)


@routine
def _take(m: Any, entry: Any, only: Any) -> None:
    """Let a queued group's threads run, beside any that do. `only` is a warp, or ANY_WARP."""
    left = Variable(0)
    for warp in count(m.warps):
        lanes = entry.masks[warp]
        taken = np.where((only == ANY_WARP) | (only == warp), lanes, 0)
        m.masks[warp] |= taken
        entry.masks[warp] = lanes ^ taken
        left.set(left | lanes ^ taken)
    with when(left == 0):  # the last entry takes its place, and gets its empty masks
        m.queued -= 1
        last, empty = Queued.at(m.queue, m.queued), entry.masks
        for name in ("step", "depth", "status", "priority", "masks"):
            setattr(entry, name, getattr(last, name))
        last.masks = empty
    list_active(m)


@routine
def _first_ready(m: Any) -> Any:
    """The ready entry of the lowest priority that has the focus, or 0. Sets `lowest` likewise."""
    best = Variable(0)
    m.lowest = NEVER
    for number in count(m.queued):
        entry = Queued.at(m.queue, number)
        skip_if((entry.status > Status.WOKEN.value) | (entry.priority >= m.lowest))
        with when(m.focus != ANY_WARP):
            skip_if(entry.masks[m.focus] == 0)
        m.lowest = entry.priority
        best.set(entry.address)
    return best


def _draw(m: Any, warp: Any) -> Any:
    """A warp's place in the order. It is the same in any batch, and in any build of the kernel."""
    row, number = m.row_of[warp], Launch.at(m.launch).seed
    block = (m.block_index[3 * row + axis] for axis in range(3))
    for part in (*block, warp - row * m.block_warps, m.barriers[warp]):
        number = (number ^ part) * 6364136223846793005
        number ^= (number.view(U64) >> 29).view(I64)
    return number & NEVER - 1


@routine
def _refocus(m: Any) -> None:
    """Turn to the warp that is first, of those that are ready."""
    first = Variable(NEVER)
    for number in count(m.queued):
        entry = Queued.at(m.queue, number)
        skip_if(entry.status > Status.WOKEN.value)
        for warp in count(m.warps):
            skip_if(entry.masks[warp] == 0)
            drawn = _draw(m, warp)
            skip_if(drawn >= first)
            first.set(drawn)
            m.focus = warp


@routine
def _may_meet(m: Any) -> Any:
    """Whether threads wait where only Python can tell if they have met."""
    for number in count(m.queued):
        entry = Queued.at(m.queue, number)
        skip_if(entry.status != Status.WAITING.value)
        family = Step.at(entry.step).family
        for earlier in count(number):
            other = Queued.at(m.queue, earlier)
            is_waiting = other.status == Status.WAITING.value
            with when(is_waiting & (Step.at(other.step).family == family)):
                give(1)


@routine
def begin_batch(m: Any) -> None:
    """Set up the blocks from number `first` on."""
    launch = Launch.at(m.launch)
    m.warps = m.rows * m.block_warps
    for row in count(m.rows):
        number = Variable(m.first + row)
        with when(launch.blocks):
            number.set(launch.blocks[number])
        line = number // launch.grid_x
        m.block_index[3 * row] = number - line * launch.grid_x
        m.block_index[3 * row + 1] = line % launch.grid_y
        m.block_index[3 * row + 2] = line // launch.grid_y
    for warp in count(m.warps):
        m.masks[warp] = m.living[warp] = m.full[warp]
        m.active[warp], m.barriers[warp] = warp, 0
    with when(m.doubts):
        fill(m.has_guesses, m.warp_bytes >> 5)
    fill(m.spins, m.spin_count * Spin.nbytes())
    m.active_count, m.depth, m.doubts, m.lowest, m.focus = m.warps, 0, 0, NEVER, ANY_WARP
    m.in_step = launch.shuffles == 0


@routine
def _next_batch(m: Any, step: Any) -> Any:
    with when(m.first + m.rows >= m.limit):
        ask(m, step, Request.END)
    m.first += m.rows
    m.rows = np.minimum(m.capacity, m.limit - m.first)
    begin_batch(m)
    return m.restart


@routine
def pick(m: Any, step: Any) -> Any:
    """No thread is running. Give the step of those that are to, or 0 after a request."""
    for _ in forever():
        with when(m.queued == 0):
            give(_next_batch(m, step))
        entry = Variable(0)
        with when((m.focus != ANY_WARP) | (Launch.at(m.launch).shuffles == 0)):
            entry.set(_first_ready(m))
        with when((entry == 0) & (Launch.at(m.launch).shuffles != 0)):
            _refocus(m)
            entry.set(_first_ready(m))
        with when(entry):
            group = Queued.at(entry.get())
            following, m.depth = group.step, group.depth
            _take(m, group, m.focus)
            _first_ready(m)
            give(following)
        # Those that wait look again, if anything has happened since they last did.
        with when((m.progress == 0) | (_may_meet(m) != 0)):
            ask(m, step, Request.WAITS)
        m.progress = 0
        for number in count(m.queued):
            Queued.at(m.queue, number).status = Status.WOKEN.value


@routine
def _give_way(m: Any, step: Any, target: Any, status: Any) -> Any:
    send(m, target, status, m.masks)
    return pick(m, step)


def go(m: Any, step: Any, target: Any) -> None:
    """Go on at `target`, unless other threads come before it or are there."""
    with when(priority(target, m.depth) < m.lowest):
        give(target)
    give(_give_way(m, step, target, Status.READY.value))


def spend(m: Any, step: Any, steps: Any, resume: Any = None) -> None:
    launch = Launch.at(m.launch)
    launch.fuel -= steps * m.active_count
    with when(launch.fuel < 0):
        ask(m, step, Request.TICK, resume)


def scratch_masks(m: Any) -> Any:
    """Room for a mask for each warp."""
    return m.masks + 8 * m.capacity * m.block_warps


# The steps.


def jump(m: Any, step: Any, target: Any) -> None:
    go(m, step, target)


def goto(m: Any, step: Any, target: Any) -> Any:
    """Within one instruction's steps."""
    return target


def work(m: Any, step: Any, steps: Any) -> None:
    """Count the steps of a function that begins here, so that there are ticks without loops."""
    spend(m, step, steps)


def pick_next(m: Any, step: Any) -> Any:
    return pick(m, step)


def reshuffle(m: Any, step: Any) -> None:
    """All warps have been together, so any may be the next."""
    with when(Launch.at(m.launch).shuffles):
        for warp in running(m):
            m.barriers[warp.number] += 1
        m.focus = ANY_WARP
        give(_give_way(m, step, step.next, Status.READY.value))


def _sort_lanes(m: Any, step: Any) -> tuple[Any, Any, Any]:
    """The masks of the running lanes whose predicate holds, whether any does, and any does not."""
    word, masks, yes, no = Row.of(operand(step, 0)), scratch_masks(m), Variable(0), Variable(0)
    for warp in running(m):
        holds = masks[warp.number] = as_bits(warp.read(word, BOOL)) & warp.mask
        yes.set(yes | holds)
        no.set(no | holds ^ warp.mask)
    return masks, yes != 0, no != 0


def _flip(m: Any, masks: Any) -> None:
    for warp in running(m):
        masks[warp.number] ^= warp.mask


def branch(m: Any, step: Any, taken: Any, passed: Any, loop: Any) -> None:
    """`loop` is the number of the one that both ways stay in, or 0."""
    masks, some_do, some_do_not = _sort_lanes(m, step)
    with when(~(some_do & some_do_not)):
        go(m, step, np.where(some_do, taken, passed))
    Spin.at(m.spins, loop).splits += 1
    is_nearer = Step.at(taken).rank < Step.at(passed).rank
    with when(is_nearer):
        _flip(m, masks)
    send(m, np.where(is_nearer, passed, taken), Status.READY.value, masks)
    go(m, step, np.where(is_nearer, taken, passed))


def switch(m: Any, step: Any, table: Any, loop: Any) -> Any:
    """Each thread goes to the step that its operand picks. Python is asked if there is none."""
    word, masks = operand(step, 0), scratch_masks(m)
    for _ in forever():
        break_if(m.active_count == 0)
        index = Variable(0)
        for warp in running(m):
            index.set(warp.read_first(word, U32))
            break_if(True)
        with when(index >= table[-1]):
            ask(m, step)
        with when(table[index] == 0):
            ask(m, step)
        for warp in running(m):
            masks[warp.number] = as_bits(warp.read(word, U32) == index.astype(U32)) & warp.mask
        Spin.at(m.spins, loop).splits += 1
        send(m, table[index], Status.READY.value, masks)
    return pick(m, step)


def enter(m: Any, step: Any, deepest: Any) -> None:
    with when(m.depth >= deepest):
        ask(m, step)
    m.depth += 1


def leave(m: Any, step: Any) -> None:
    m.depth -= 1


def end(m: Any, step: Any) -> Any:
    for warp in running(m):
        m.living[warp.number] ^= warp.mask
        m.masks[warp.number] = 0
    m.active_count, m.progress = 0, 1
    return pick(m, step)


def count_lanes(m: Any) -> Any:
    lanes = Variable(0)
    for warp in running(m):
        lanes.set(lanes + np.bitwise_count(warp.mask))
    return lanes.get()


def repeat(
    m: Any, step: Any, head: Any, loop: Any, steps: Any, to_rest: Any, to_pause: Any
) -> None:
    """Go round a loop, unless its threads may be waiting for others to run."""
    spin, lanes = Spin.at(m.spins, loop), count_lanes(m)
    has_shrunk = (lanes < spin.fewest) | (spin.fewest == 0)
    is_alone = (m.queued == 0) | (lanes < spin.lanes)
    spin.toward_rest = np.where(is_alone, 0, spin.toward_rest + to_rest)
    spin.toward_pause = np.where(has_shrunk, 0, spin.toward_pause) + to_pause
    spin.lanes, spin.fewest = lanes, np.where(has_shrunk, lanes, spin.fewest)
    spin.splits = 0
    with when((spin.toward_pause >= PAUSE) & (m.may_pause != 0)):
        spin.toward_pause = 0
        ask(m, step, Request.PAUSE, step.address)
    spend(m, step, steps, step.address)
    with when(spin.toward_rest >= PATIENCE):
        spin.toward_rest, m.in_step, m.progress = 0, 0, 1
        give(_give_way(m, step, head, Status.RESTING.value))
    go(m, step, head)


def gather(m: Any, step: Any, met: Any, is_block_wide: Any, counts: Any) -> None:
    """Take in the threads that came to a collective earlier. With no others anywhere, all met."""
    last = m.queued - 1
    for number in count(last + 1):  # backwards, since taking an entry moves the last one
        entry = Queued.at(m.queue, last - number)
        with when((entry.step == step.address) & (entry.depth == m.depth)):
            _take(m, entry, np.where(is_block_wide, ANY_WARP, m.focus))
    with when((m.queued == 0) & (counts == 0)):
        give(met)


def wait_unless(m: Any, step: Any, again: Any) -> None:
    """The threads whose predicate does not hold wait, to try `again`."""
    masks, some_do, some_do_not = _sort_lanes(m, step)
    with when(some_do_not):
        _flip(m, masks)
        send(m, again, Status.WAITING.value, masks)
    with when(~some_do):
        give(pick(m, step))
    m.progress = 1
