"""Builds a table of steps, and runs one."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpulib.emulator.engine import control
from gpulib.emulator.engine.guesses import OnDoubt, run_carefully, run_step
from gpulib.emulator.engine.machine import (
    Machine,
    Operand,
    Operands,
    Request,
    Step,
    Warp,
    ask,
    frame_of,
    operand,
    row_address,
    running,
)
from gpulib.emulator.native import (
    Record,
    Variable,
    as_bits,
    break_if,
    callable_from_python,
    compile_function,
    count,
    fill,
    forever,
    give,
    load,
    store,
    traced,
    when,
)
from gpulib.emulator.values import BOOL, I64, SIGNED, U8, address_of, cast, resize

Supplier = Callable[[Warp], Any]  # works an operand out, as for a special register

# With so few, finding a warp's rows takes as long as the calculation. So that gets a second loop,
# for when all threads run.
FEW_OPERANDS = 4

_functions: dict[Hashable, int] = {}


class Label:
    """A step's place, which other steps can name before it is known."""

    address = 0
    note: Note


@dataclass(slots=True, eq=False)
class Note:
    """What Python knows of a step. The last three answer its requests."""

    place: Any
    function: Callable[..., Any]
    settings: tuple[Any, ...]
    results: Sequence[Operand]
    sources: Sequence[Operand]
    static: dict[str, Any]
    python: Any
    setup: Any
    on_doubt: Any
    number: int
    start: Note | None = None  # the first step of the access that it is part of
    address: int = 0


@dataclass(frozen=True)
class Calculation:
    """A function of some operands. Those with equal fields must calculate alike."""

    key: Hashable
    sources: tuple[tuple[int | Supplier, np.dtype], ...]  # each one's size, and how it is read
    results: tuple[int, ...]  # their sizes
    function: Callable[..., Any] = field(compare=False)

    @property
    def operands(self) -> int:
        return len(self.results) + sum(not callable(source) for source, _ in self.sources)

    def apply(self, warp: Warp, step: Any) -> list[Any]:
        values, position = [], len(self.results)
        for source, dtype in self.sources:
            if callable(source):
                value = traced(source(warp), None, warp.lanes)
                value = value.astype(U8) if value.dtype is BOOL else value
            else:
                held = BOOL if dtype is BOOL else SIGNED[source]
                value, position = warp.read(operand(step, position), held), position + 1
            values.append(
                value.astype(BOOL) if dtype is BOOL else cast(resize(value, dtype.itemsize), dtype)
            )
        found = self.function(*values)
        found = found if isinstance(found, list | tuple) else [found]
        return [traced(value, None, warp.lanes) for value in found]

    def carry_out(self, warp: Warp, step: Any) -> None:
        results = zip(self.apply(warp, step), self.results, strict=False)
        for position, (value, size) in enumerate(results):
            warp.write(operand(step, position), resize(value, size))


class _WholeWarp(Warp):
    """One whose living threads all run. In place of operands, it takes their rows' addresses."""

    def read(self, address: Any, dtype: np.dtype) -> Any:
        return load(address, dtype, 32)

    def write(self, address: Any, value: Any) -> None:
        store(address, value)


def calculate(m: Any, step: Any, *, calculation: Calculation) -> None:
    operands = Operands.of(step, calculation.operands)
    if calculation.operands <= FEW_OPERANDS:
        with when((m.queued | m.is_aside == 0) & (m.active_count == m.warps)):
            frame, masks, words = frame_of(m, 0), m.masks, operands.operands
            rows = [(row_address(frame, one), m.warp_bytes & one.of_frame) for one in words]
            for number in count(m.warps):
                addresses = Operands([first + number * pitch for first, pitch in rows])
                calculation.carry_out(_WholeWarp(m, number, None, masks[number]), addresses)
            give(step.next)
    for warp in running(m):
        calculation.carry_out(warp, operands)


def ask_if(m: Any, step: Any, *, calculation: Calculation) -> None:
    """Stop for Python if the calculation holds in any running lane."""
    operands = Operands.of(step, calculation.operands)
    for warp in running(m):
        with when(as_bits(calculation.apply(warp, operands)[0]) & warp.mask):
            ask(m, step)


def ask_always(m: Any, step: Any) -> None:
    ask(m, step)


def nothing(m: Any, step: Any) -> None:
    """For a step that is there to have its operands looked at."""


def stop(m: Any, step: Any) -> None:
    ask(m, step, Request.END)


def _compile_step(function: Callable[..., Any], settings: int, static: dict[str, Any]) -> int:
    def body(machine: Any, address: Any) -> Any:
        step, given = Step.at(address), address + Step.nbytes()
        found = function(Machine.at(machine), step, *(given[n] for n in range(settings)), **static)
        return step.next if found is None else found

    # There are hundreds of calculations, and more passes gain them little.
    return compile_function(body, 2, quickly="calculation" in static).address


class Table:
    """Steps are added in order, and `link` makes those since the last time ready to run."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._notes_by_address: dict[int, Note] = {}
        self.place: Any = None  # where in the program the steps that are added lie
        self.rank = 0
        self._pending: list[tuple[Note, list[int]]] = []
        self._labels: list[Label] = []  # that wait for the next step
        self._unlinked: list[Label] = []
        self._ends = False
        self._constants: dict[bytes, int] = {}
        self._spare = np.empty(0, np.uint8)
        self._alive: list[Any] = []  # all that the steps point at

    def mark(self, label: Label | None = None, ends: bool = False) -> Label:
        """Give the next step a label. With `ends`, threads that come there are finished."""
        label = label or Label()
        self._labels.append(label)
        self._ends |= ends
        return label

    @property
    def has_loose_labels(self) -> bool:
        return bool(self._labels)

    def add(
        self,
        function: Callable[..., Any],
        *settings: Any,
        results: Sequence[Operand] = (),
        sources: Sequence[Operand] = (),
        python: Callable[..., None] | None = None,
        setup: Callable[..., None] | None = None,
        on_doubt: Callable[..., None] | None = None,
        spreads: bool = False,
        family: int = 0,
        **static: Any,
    ) -> None:
        """A step that calls `function(m, step, *settings, **static)`.

        A setting is a number, a label, a list of labels or a record, and reaches the function as
        a traced value. The function is compiled once for each choice of `static`.
        """
        key = (function, len(settings), *static.values())
        compiled = _functions.get(key)
        if compiled is None:
            compiled = _functions[key] = _compile_step(function, len(settings), static)
        note = Note(
            self.place,
            function,
            settings,
            results,
            sources,
            static,
            python,
            setup,
            on_doubt,
            len(self.notes),
        )
        doubt = OnDoubt.MATTERS if on_doubt else OnDoubt.SPREADS if spreads else OnDoubt.IGNORES
        operands = len(results) + len(sources)
        fields = [compiled, 0, self.rank, doubt, len(results), operands, 0]
        self._pending.append((note, [*fields, family, self._ends]))
        self.notes.append(note)
        for label in self._labels:
            label.note = note
        self._unlinked += self._labels
        self._labels, self._ends = [], False

    def constant(self, value: Any) -> Operand:
        """A NumPy scalar, or an array with a value for each lane."""
        key = value.tobytes() if value.ndim else value.tobytes() * 32
        if key not in self._constants:
            if len(self._spare) < len(key):
                self._spare = np.empty(4096, np.uint8)
                self._alive.append(self._spare)
                self._spare = self._spare[-address_of(self._spare) % 64 :]
            row, self._spare = self._spare[: len(key)], self._spare[len(key) :]
            row[:] = np.frombuffer(key, np.uint8)
            self._constants[key] = address_of(row)
        return Operand(self._constants[key], value.itemsize)

    def values_of(self, constant: Operand) -> np.ndarray:
        row = ctypes.string_at(constant.word, 32 * constant.size)
        return np.frombuffer(row, SIGNED[constant.size])

    def link(self) -> None:
        sizes = [
            len(fields) + len(note.settings) + len(note.results) + len(note.sources)
            for note, fields in self._pending
        ]
        table = np.empty(sum(sizes), I64)
        address, words = address_of(table), []
        for (note, _), size in zip(self._pending, sizes, strict=True):
            note.address, self._notes_by_address[address] = address, note
            address += 8 * size
        for label in self._unlinked:
            label.address = label.note.address
        for (note, fields), size in zip(self._pending, sizes, strict=True):
            fields[Step.next.offset // 8] = note.address + 8 * size  # type: ignore[attr-defined]
            fields[Step.operands.offset // 8] = (  # type: ignore[attr-defined]
                note.address + 8 * (len(fields) + len(note.settings))
            )
            words += fields
            words += map(self._word, note.settings)
            words += [one.word for one in (*note.results, *note.sources)]
        table[:] = words
        self._alive.append(table)
        self.discard()

    def discard(self) -> None:
        """Drop the steps that have not been linked."""
        self._pending, self._unlinked, self._labels = [], [], []

    def _word(self, setting: Any) -> int:
        if isinstance(setting, list):
            addresses = [one.address if one else 0 for one in setting]
            self._alive.append(np.array([len(addresses), *addresses], I64))  # its length is at -1
            return address_of(self._alive[-1]) + 8
        return setting.address if isinstance(setting, Label | Record) else setting

    def note_at(self, address: int) -> Note:
        return self._notes_by_address[address]


@callable_from_python
def run_from(machine: Any, first: Any) -> None:
    """Run a machine until its next request. From step 0, its blocks begin.

    Since that keeps the GIL, other threads see the machine only while it stands still.
    """
    m, following = Machine.at(machine), Variable(first)
    with when(first == 0):
        control.begin_batch(m)
        fill(m.memos, 8 * (m.memo_count + 1))  # they may be another launch's
        following.set(m.start)
    for _ in forever():
        step = following.get()
        break_if(step == 0)
        is_plain = m.doubts == 0
        with when(is_plain):
            following.set(run_step(m, Step.at(step)))
        with when(~is_plain):
            following.set(run_carefully(m, step))
