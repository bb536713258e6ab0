"""One function, checked and cut into basic blocks, with what is known of it before it runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from gpulib.emulator.ptx import flow
from gpulib.emulator.ptx.dataflow import DataFlow
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.parse import (
    DECIMAL,
    FLOAT_BITS,
    INTEGER,
    Instruction,
    PtxFunction,
    PtxSource,
    integer,
    names_in,
)
from gpulib.emulator.rules import check_known
from gpulib.emulator.values import BOOL, DTYPES, F32, F64, SIGNED, UNSIGNED, Value

Analysis = TypeVar("Analysis", bound=Callable[..., Any])

MAX_INVARIANTS = 128  # each keeps a slot to itself


def literal(text: str, dtype: np.dtype) -> Value:
    if dtype is not BOOL and FLOAT_BITS.fullmatch(text):
        kind = F32 if text[1] in "fF" else F64
        number = UNSIGNED[kind.itemsize].type(int(text[2:], 16)).view(kind)
        if kind.itemsize == dtype.itemsize:
            return number.view(dtype)
        with np.errstate(all="ignore"):
            return number.astype(dtype)
    if dtype.itemsize > 1 and DECIMAL.fullmatch(text):
        return np.dtype(f"f{dtype.itemsize}").type(text).view(dtype)
    if dtype is BOOL:
        return np.bool_(integer(text))
    return wrap(integer(text), dtype.itemsize).view(dtype)


def wrap(number: int, size: int) -> Value:
    return UNSIGNED[size].type(number % 256**size).view(SIGNED[size])


class Functions:
    """A module's functions. `file` is its own source, and `own_files` are all of the user's."""

    def __init__(self, ptx: str, source: PtxSource, file: str, own_files: dict[int, str]) -> None:
        self.ptx, self.source, self.file, self.own_files = ptx, source, file, own_files
        self._programs: dict[str, Program] = {}
        self._code_under: dict[str, list[Instruction]] = {}

    def program(self, name: str) -> Program:
        if name not in self._programs:
            self._programs[name] = Program(self, self.source.functions[name])
        return self._programs[name]

    def code_under(self, name: str) -> list[Instruction]:
        """The instructions of a function and of all that it calls, without checking them."""
        if name not in self._code_under:
            code = self._code_under[name] = []
            if name in self.source.functions:
                body = self.source.parse(self.source.functions[name], self.file, self.own_files)
                code += [one for one in body.code if isinstance(one, Instruction)]
                calls = [one.operands for one in code if one.name == "call"]
                for callee in {word for call in calls for word in call if isinstance(word, str)}:
                    code += set(self.code_under(callee)).difference(code)
        return self._code_under[name]


class Program:
    def __init__(self, module: Functions, function: PtxFunction) -> None:
        self.module, self.function = module, function
        self.body = module.source.parse(function, module.file, module.own_files)
        for instruction in self.body.code:
            if isinstance(instruction, Instruction):
                check_known(instruction, self.body.registers)
        self.dataflow = DataFlow(function, self.body)
        self.blocks, self.effects = self.dataflow.blocks, self.dataflow.effects
        self.read = {name for _, sources in self.effects.values() for name in sources}
        flow.find_live(self.blocks, self.effects)
        used = self.read.union(*(results for results, _ in self.effects.values()))
        self.invariants = self.dataflow.invariants()[:MAX_INVARIANTS] if function.is_kernel else []
        lasting = {name for one in self.invariants for name in self.effects[one].results}
        self.steady = {name for name in lasting if len(self.writers[name]) == 1}  # never changed
        self.slots = flow.assign_slots(
            self.blocks, self.effects, {name: self.size(name) for name in used}, lasting
        )
        self.parameter_words = [
            word for variable in function.parameters for word in words(variable.name, variable)
        ]
        self.facts: dict[object, Any] = {}  # see `remembered`

    @property
    def writers(self) -> dict[str, list[Instruction]]:
        return self.dataflow.writers

    @cached_property
    def constants(self) -> dict[str, Value]:
        """The registers that only ever hold one integer, as the operands of a shuffle often do."""
        return {
            name: wrap(integer(writer.operands[1]), self.size(name))
            for name, (writer, *others) in self.writers.items()
            if writer.opcode in ("mov.u32", "mov.b32")
            and not (others or name in self.blocks[0].live or name in self.parameter_words)
            and writer.operands[0] == name
            and INTEGER.fullmatch(str(writer.operands[1]))
        }

    @cached_property
    def symbols(self) -> list[str]:
        """The other names among its operands. Fetching a kernel's parameter does not count."""
        names = (
            name.partition("+")[0]
            for one in self.effects
            if not (
                one.name == "ld"
                and one.has("param")
                and one.operands[1].base in self.function.offsets
            )
            for name in names_in(one.operands)
            if name and name not in self.slots
        )
        return list(dict.fromkeys(names))

    def size(self, name: str) -> int:
        """A register's size in bytes; 0 for any other operand."""
        kind = self.body.registers.get(name)
        return DTYPES[kind].itemsize if kind else 0


def remembered(analysis: Analysis) -> Analysis:
    """Keep the answers of a function of a program and more, for as long as the program lives."""

    @wraps(analysis)
    def look_up(program: Program, *arguments: Any) -> Any:
        key = (analysis, *arguments)
        if key not in program.facts:
            program.facts[key] = analysis(program, *arguments)
        return program.facts[key]

    return cast(Analysis, look_up)
