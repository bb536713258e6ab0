"""Compiles a whole loop for one thread, where so few lanes are left in it that vectors are waste.

Each thread in turn then runs the loop until it leaves it, or has looped for long. The loop's steps
are written out one after another, from their solo forms:

    @solo_form(calculate)
    def _(thread, step, *, calculation):
        calculation.carry_out(thread, step)

A form needs to cover only the usual case. For anything else it calls `thread.leave_if`, and the
thread goes back to the table, to the step at which it is or to the start of its access. So does a
thread that comes to a step with no form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpulib.emulator.engine import control, guesses
from gpulib.emulator.engine.control import Queued, Spin, Status
from gpulib.emulator.engine.machine import (
    Launch,
    Machine,
    Operand,
    Operands,
    Request,
    Span,
    Warp,
    ask,
    frame_of,
    running,
)
from gpulib.emulator.engine.table import Calculation, Label, Note, Table, ask_if, calculate, nothing
from gpulib.emulator.engine.transfer import LastSpan, fits, locate, move_in, move_out
from gpulib.emulator.native import (
    Gap,
    Record,
    Target,
    Variable,
    bits,
    call,
    compile_function,
    count,
    give,
    load,
    record,
    store,
    traced,
    when,
)
from gpulib.emulator.values import BOOL, I32, I64, SIGNED, U8, U32, cast

HOT = 1 << 15  # turns with few lanes, after which a loop is compiled: that takes about as long
TURN = 1 << 16  # the steps that one thread may take before the next
SHORT, SKIPS = 48, 16  # after threads have taken so few steps each, so many chances are let pass

FORMS: dict[Callable[..., Any], Callable[..., None]] = {}


def solo_form(function: Callable[..., Any]) -> Callable[[Callable[..., None]], None]:
    """Register what a step does for one thread. Its settings are Python's, and not traced."""
    return lambda form: FORMS.update({function: form})


@record
class Solo(Record):
    """One loop's. It outlives launches."""

    until_hot: int
    function: int
    exits: int  # the steps at which a thread can leave, by the number that the function gives
    registers: int  # all that it uses, after their count
    skips: int

    def __init__(self, steps: int) -> None:
        super().__init__(until_hot=HOT * (16 + steps))


class Thread(Warp):
    """A warp of one lane. Its registers are variables, which every write also stores."""

    lanes = 0

    span: Any  # of the access that is under way
    offset: Any  # among all copies of its region

    def __init__(self, table: Table, notes: Sequence[Note], m: Any, warp: Any, lane: Any) -> None:
        super().__init__(m, warp, frame_of(m, warp), 1 << lane)
        self.table, self.index, self.lane, self._row = table, lane, lane.astype(I32), m.row_of[warp]
        self.targets = {note: Target() for note in notes}
        self.exits: dict[Note, Target] = {}
        self.note, self.steps = notes[0], Variable(0)
        self.after_checks: list[Callable[[], None]] = []
        self.registers = {
            word: Variable(load(self._address(word), SIGNED[word & 31]))
            for word in _registers_of(notes)
        }
        self._spans = {note: LastSpan() for note in notes if note.function is locate}

        self._kept: dict[object, Any] = {}
        self._entry = Gap()

    @property
    def row(self) -> Any:
        return self._row

    def _address(self, word: int) -> Any:
        return self.frame + (word & ~31) + (word & 31) * self.index

    def lanes_from(self, address: Any, dtype: np.dtype) -> Any:
        return load(address + dtype.itemsize * self.index, dtype)

    def read(self, word: int, dtype: np.dtype) -> Any:
        if word & 31:
            value = self.registers[word].get()
        else:
            value = traced(self.table.values_of(Operand(word, dtype.itemsize))[0])
        return value != 0 if dtype is BOOL else cast(value, dtype)

    def write(self, word: int, value: Any) -> None:
        value = value.astype(U8) if value.dtype is BOOL else value
        self.registers[word].set(cast(value, SIGNED[word & 31]))
        store(self._address(word), value)

    def once(self, work_out: Callable[["Thread"], Any]) -> Any:
        """Something that cannot change during the loop, and so is worked out before it."""
        if work_out not in self._kept:
            with self._entry.filling():
                self._kept[work_out] = work_out(self)
        return self._kept[work_out]

    def exit_at(self, note: Note) -> Target:
        return self.exits.setdefault(note, Target())

    def target_of(self, note: Note) -> Target:
        return self.targets.get(note) or self.exit_at(note)

    def leave_if(self, condition: Any) -> None:
        self.exit_at(self.note.start or self.note).jump_if(condition)

    def find_span(self, address: Any, space: str, spaces: int, width: int) -> None:
        last = self._spans[self.note]
        with when(~fits(last, address - last.base, width)):
            last.look_up(self.m, address, space, spaces)
            self.leave_if(~fits(last, address - last.base, width))
        self.span, self.offset = Span.at(last.address.get()), address - last.base
        if space != "global":
            thread = self.first_thread + self.index
            self.offset += self.row * last.block_pitch + thread * last.thread_pitch


def _registers_of(notes: Sequence[Note]) -> list[int]:
    operands = (one for note in notes for one in (*note.results, *note.sources))
    return sorted({one.word for one in operands if not one.is_constant})


def compile_loop(solo: Solo, table: Table, notes: Sequence[Note], head: Label) -> None:
    """`notes` are the loop's steps, in the order of the table."""
    exits: list[Note] = []

    def body(machine: Any, warp: Any, lane: Any) -> None:
        thread = Thread(table, notes, Machine.at(machine), warp, lane)
        thread.target_of(head.note).jump_if(True)
        for note in notes:
            thread.targets[note].place()
            thread.note, following = note, table.notes[note.number + 1]
            step = Operands([one.word for one in (*note.results, *note.sources)])
            if note.function in FORMS:
                FORMS[note.function](thread, step, *note.settings, **note.static)
            else:
                thread.leave_if(True)
            while thread.after_checks and following.start is not note.start:
                thread.after_checks.pop()()
            thread.target_of(following).jump_if(True)
        for number, (note, target) in enumerate(thread.exits.items()):
            exits.append(note)
            target.place()
            give(thread.steps << 32 | number)

    function = compile_function(body, 3)
    registers = _registers_of(notes)
    solo.point("exits", np.array([note.address for note in exits], I64))
    solo.point("registers", np.array([len(registers), *registers], I64))
    solo.function = function.address


def run_alone(m: Any, step: Any, address: Any, loop: Any, steps: Any, worth: Any) -> Any:
    """The step before a loop's `repeat`. It asks for `compile_loop` when that is due."""
    solo, spin = Solo.at(address), Spin.at(m.spins, loop)
    # A step costs as much as `worth` lanes' alone, and more for each warp. Threads that part
    # take more steps.
    few = (worth + 6 * m.active_count) * (2 + spin.splits) >> 1
    with when(spin.lanes > few):
        give(step.next)
    lanes = control.count_lanes(m)
    with when(lanes > few):
        give(step.next)
    with when(solo.function == 0):
        solo.until_hot -= steps * m.active_count
        with when(solo.until_hot < 0):
            ask(m, step, Request.SETUP)
        give(step.next)
    with when(solo.skips):
        solo.skips -= 1
        give(step.next)
    for position in count(np.where(m.doubts, solo.registers[0] + 1, 0), 1):
        with when(guesses.has_guesses(m, solo.registers[position])):
            give(step.next)
    taken = Variable(0)
    for warp in running(m):
        for lane in bits(warp.mask):
            outcome = call(solo.function, m.address, warp.number, lane)
            entry = control.entry_for(m, solo.exits[outcome & 0xFFFFFFFF], Status.READY.value)
            Queued.at(entry).masks[warp.number] |= 1 << lane
            taken.set(taken + (outcome >> 32))
        m.masks[warp.number] = 0
    m.active_count, solo.skips = 0, np.where(taken < SHORT * lanes, SKIPS, 0)
    Launch.at(m.launch).fuel -= taken >> 3
    spin.toward_rest += taken // (lanes * steps)
    spin.toward_pause += taken // (lanes * steps)
    return control.pick(m, step)


# The forms of the engine's own steps.


@solo_form(calculate)
def _(thread: Thread, step: Any, *, calculation: Calculation) -> None:
    calculation.carry_out(thread, step)


@solo_form(ask_if)
def _(thread: Thread, step: Any, *, calculation: Calculation) -> None:
    thread.leave_if(calculation.apply(thread, step)[0])


@solo_form(nothing)
def _(thread: Thread, step: Any) -> None:
    pass


@solo_form(run_alone)
def _(thread: Thread, step: Any, *_: Any) -> None:
    pass


@solo_form(control.jump)
def _(thread: Thread, step: Any, target: Label) -> None:
    thread.target_of(target.note).jump_if(True)


@solo_form(control.branch)
def _(thread: Thread, step: Any, taken: Label, passed: Label, loop: int) -> None:
    thread.target_of(taken.note).jump_if(thread.read(step.operands[0], BOOL))
    thread.target_of(passed.note).jump_if(True)


@solo_form(control.switch)
def _(thread: Thread, step: Any, targets: list[Label], loop: int) -> None:
    for number, target in enumerate(targets):
        thread.target_of(target.note).jump_if(thread.read(step.operands[0], U32) == number)
    thread.leave_if(True)


@solo_form(control.repeat)
def _(thread: Thread, step: Any, head: Label, loop: int, steps: int, *_: int) -> None:
    thread.steps.set(thread.steps + steps)
    thread.leave_if(thread.steps > TURN)
    thread.target_of(head.note).jump_if(True)


@solo_form(locate)
def _(
    thread: Thread,
    step: Any,
    offset: int,
    spaces: int,
    memo: int,
    *,
    size: int,
    width: int,
    space: str,
    guarded: bool,
) -> None:
    thread.leave_if(guarded)
    address = thread.read(step.operands[0], I64 if size == 8 else U32).astype(I64) + offset
    thread.find_span(address, space, spaces, width)


@solo_form(move_in)
def _(thread: Thread, step: Any, *, size: int, elements: int, plane: str = "data") -> None:
    def move() -> None:
        for element, word in enumerate(step.operands):
            address = getattr(thread.span, plane) + thread.offset + size * element
            thread.write(word, load(address, SIGNED[size]))

    thread.after_checks.append(move)  # since one that follows may still start the access afresh


@solo_form(move_out)
def _(thread: Thread, step: Any, *, size: int, elements: int, plane: str = "data") -> None:
    def move() -> None:
        for element, word in enumerate(step.operands):
            address = getattr(thread.span, plane) + thread.offset + size * element
            store(address, thread.read(word, SIGNED[size]))

    thread.after_checks.append(move)
