"""Threads of a batch that are at the same place in the code, as Python sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulib.emulator.code import RETURN_SITE, Place
from gpulib.emulator.engine.machine import PLANES, SLOT_BYTES, Operand, Step
from gpulib.emulator.memory import ON_CHIP_WINDOWS, Region, on_chip_base
from gpulib.emulator.program import Program, literal
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Instruction, Variable, is_number
from gpulib.emulator.undefined import Stack, doubtful, first_guess
from gpulib.emulator.values import (
    BOOL,
    SIGNED,
    Lane,
    Lanes,
    Value,
    at,
    by_warp,
    cast,
    lazy,
    resize,
)
from gpulib.faults import DeviceError, Line

CodePosition = tuple[int, ...]  # the rank of each caller's basic block, and then of the group's own


@dataclass(eq=False)
class Group:
    """It reads the registers as they are when it is asked, so it is of no use after its event."""

    batch: Any  # a `Batch`, which makes groups
    lanes: Lanes
    place: Place
    depth: int

    @property
    def program(self) -> Program:
        return self.place.program

    @property
    def block(self) -> BasicBlock:
        return self.place.block

    @lazy
    def callers(self) -> tuple[Place, ...]:
        """The calls that are under way, outermost first."""
        sites, lane = self.batch.run.code.return_sites, self.lanes.first
        numbers = (at(self.get(RETURN_SITE, depth=n), lane) for n in range(1, self.depth + 1))
        return tuple(sites[number].note.place for number in numbers)

    @property
    def position(self) -> CodePosition:
        return (*(caller.block.rank for caller in self.callers), self.block.rank)

    def part(self, lanes: Lanes) -> Group:
        return Group(self.batch, lanes, self.place, self.depth)

    def caller(self, depth: int) -> Group:
        """The same threads, in the call at which they left that depth."""
        if depth == self.depth:
            return self
        return Group(self.batch, self.lanes, self.callers[depth], depth)

    # Registers.

    def _rows(self, operand: Operand, depth: int) -> tuple[np.ndarray, int]:
        """A register's memory as [plane, block, warp, lane], and its flag's position."""
        m, size = self.batch.machine, operand.size
        start = depth * m.frame_bytes + operand.word - size
        shape = PLANES, m.rows, m.block_warps, 32
        strides = m.plane_bytes, m.block_warps * m.warp_bytes, m.warp_bytes, size
        return np.ndarray(shape, SIGNED[size], m.array("registers"), start, strides), start >> 5

    def get(self, operand: Operand, dtype: np.dtype | None = None, depth: int = -1) -> Value:
        """Its value in every lane of the batch, of which only this group's count."""
        if operand.is_constant:
            row = self.batch.run.code.values_of(operand)
            value = np.resize(row, (1, self.lanes.shape[1])) if (row != row[0]).any() else row[0]
        else:
            rows, flag = self._rows(operand, self.depth if depth < 0 else depth)
            rows = rows if self.batch.machine.array("has_guesses")[flag] else rows[0]
            value = rows.copy().reshape(*rows.shape[:-2], -1)[..., : self.lanes.shape[1]]
        if dtype is None:
            return value
        return value != 0 if dtype is BOOL else cast(resize(value, dtype.itemsize), dtype)

    def put(self, register: Operand, value: Value) -> None:
        m, (rows, flag) = self.batch.machine, self._rows(register, self.depth)
        has_guesses = m.array("has_guesses")
        if value.ndim == 3 and not has_guesses[flag]:
            rows[1:], has_guesses[flag], m.doubts = rows[0], 1, m.doubts + 1
        value, mask = (
            by_warp(np.asarray(one), m.threads)
            for one in (cast(resize(value, register.size), rows.dtype), self.lanes.mask)
        )
        np.copyto(rows if has_guesses[flag] else rows[0], value, where=mask)

    def plain(self, operand: Operand, dtype: np.dtype | None = None) -> Value:
        """Its value without any guesses."""
        return first_guess(self.get(operand, dtype))

    def _words(self, registers: list[Operand]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All 32-bit registers as [plane, warp, slot, lane], and the slots and flags of some."""
        m, first = self.batch.machine, Operand.in_slot(0, 4).word - 4
        starts = self.depth * m.frame_bytes + np.array([one.word for one in registers]) - 4
        shape = PLANES, m.warps, m.warp_bytes // SLOT_BYTES, 32
        strides = m.plane_bytes, m.warp_bytes, SLOT_BYTES, 4
        table = np.ndarray(shape, SIGNED[4], m.array("registers"), first, strides)
        return table, starts // SLOT_BYTES, starts >> 5

    def get_words(self, registers: list[Operand], warps: np.ndarray) -> np.ndarray:
        """Many 32-bit registers of whole warps, as [one guess or all, *warps, register, lane]."""
        table, slots, flags = self._words(registers)
        has_guesses = self.batch.machine.array("has_guesses")[flags, None] != 0
        words = table[: PLANES if has_guesses.any() else 1, warps[..., None], slots]
        return np.where(has_guesses, words, words[0]) if len(words) > 1 else words

    def put_words(self, registers: list[Operand], warps: np.ndarray, words: np.ndarray) -> None:
        m, (table, slots, flags) = self.batch.machine, self._words(registers)
        has_guesses = m.array("has_guesses")
        if len(words) > 1:
            fresh = slots[has_guesses[flags] == 0]
            table[1:, :, fresh] = table[:1, :, fresh]
            has_guesses[flags], m.doubts = 1, m.doubts + len(fresh)
        table[: PLANES if has_guesses[flags].any() else 1, warps[..., None], slots] = words

    def value(self, register: str) -> Value:
        return self.get(self.batch.run.code.register(self.program, register))

    def read(self, text: str, dtype: np.dtype) -> Value:
        """For observers: an operand that the instruction names."""
        code = self.batch.run.code
        if text in self.program.slots:
            return self.get(code.register(self.program, text), dtype)
        if is_number(text):
            return literal(text, dtype)
        return self.get(self.call((text, dtype), lambda: code.operand(text, dtype)), dtype)

    def write(self, register: str, value: Value) -> None:
        """For observers: replace a result."""
        self.put(self.batch.run.code.register(self.program, register), value)

    def require(self, instruction: Instruction, value: Value, use: str) -> Value:
        """A value that is about to matter, without its guesses."""
        lanes = self.lanes.where(doubtful(value))
        if lanes.count:
            self.batch.observers.undefined_used(self, instruction, lanes, use)
        return first_guess(value)

    def prepare(self, key: Any, emit: Any) -> Any:
        """What `emit` returns. It is called only once, and adds the steps that `call` runs."""
        return self.batch.run.code.side_code((self.place, key), self.place, emit)[1]

    def call(self, key: Any, emit: Any) -> Any:
        start, made = self.batch.run.code.side_code((self.place, key), self.place, emit)
        self.batch.call(self, start.address)
        return made

    def skip_step(self) -> None:
        """For an `on_doubt` that has done its step's work."""
        m = self.batch.machine
        m.resume, m.excused = Step.from_address(m.step).next, 0

    def local(self, variable: Variable) -> int:
        """In a kernel that recurses, the address of a local variable at this depth."""
        m, key = self.batch.machine, (variable, self.depth)
        if key not in m.placed:
            if m.windows not in ON_CHIP_WINDOWS:
                raise self.overflow()
            base, copies = on_chip_base(m.windows), m.capacity * m.threads
            region = Region(base, variable.size, "local", variable.name, copies)
            region.align = variable.align
            m.place(key, region)
        return m.placed[key].base

    # Faults.

    def line(self, instruction: Instruction) -> Line | None:
        """The innermost line of the user's own that led to an instruction."""
        if instruction.line:
            return instruction.line
        return next(filter(None, (one.instruction.line for one in reversed(self.callers))), None)

    def stack(self, instruction: Instruction) -> Stack:
        """The user's lines that led to an instruction, through real calls and inlined ones."""
        lines: list[Line] = []
        for one in (*(caller.instruction for caller in self.callers), instruction):
            inlined = one.location.stack() if one.location else []
            if one.line and inlined[-1:] != [one.line]:
                inlined = [one.line]
            lines += inlined
        return tuple(lines)

    def overflow(self) -> DeviceError:
        message = f"the stack overflowed: calls are nested {self.depth:,} deep"
        return self.fault("illegal_address", message, self.place.instruction, code=700)

    def fault(
        self,
        kind: str,
        message: str,
        instruction: Instruction,
        lane: Lane | None = None,
        **fields: Any,
    ) -> DeviceError:
        """A fault that no thread can run past, for the caller to raise."""
        stack = self.stack(instruction)
        return DeviceError(
            self.batch.fault(kind, message, stack, lane or self.lanes.first, **fields)
        )

    def report(
        self,
        kind: str,
        message: str,
        instruction: Instruction,
        lane: Lane | None = None,
        **fields: Any,
    ) -> None:
        """Raise a fault or, if the user allows its kind, warn of it and return."""
        self.batch.run.report(self.fault(kind, message, instruction, lane, **fields).fault)
