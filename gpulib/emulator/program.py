"""Decodes a function once, into closures over numbered register slots."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpulib.emulator.idioms import decides_branch
from gpulib.emulator.ptx import flow
from gpulib.emulator.ptx.dataflow import DataFlow
from gpulib.emulator.ptx.forms import check_operands, fits, has_form
from gpulib.emulator.ptx.lower import listed, words
from gpulib.emulator.ptx.parse import (
    DECIMAL,
    FLOAT_BITS,
    Instruction,
    PtxFunction,
    Variable,
    integer,
    is_number,
    malformed,
)
from gpulib.emulator.special import SPECIAL_REGISTERS
from gpulib.emulator.undefined import copyable
from gpulib.emulator.values import BOOL, DTYPES, F32, F64, SIGNED, UNSIGNED, Value, cast, resize
from gpulib.faults import CompileError, EmulatorRefusal, Line

if TYPE_CHECKING:
    from gpulib.emulator.batch import Batch
    from gpulib.emulator.group import Group
    from gpulib.emulator.module import PtxModule

Registers = list[Value]
Action = Callable[[Registers, "Group"], None]
Reader = Callable[[Registers], Value]
Rule = Callable[["Program", Instruction], Any]


class KnownRule(NamedTuple):
    decode: Rule
    modifiers: re.Pattern[str]


RULES: dict[str, KnownRule] = {}

# Names, modifiers and types, and special registers, that came after compute capability 8.0.
HOPPER = frozenset(
    [
        "wgmma",
        "cluster",
        "shared::cluster",
        "bulk",
        "tensormap",
        "setmaxnreg",
        "elect",
        "stmatrix",
        "mapa",
        "getctarank",
        "griddepcontrol",
        "multimem",
        "proxy",
        "expect_tx",
        "complete_tx",
        "try_wait",
        "s16x2",
        "u16x2",
        "%clusterid",
        "%nclusterid",
        "%cluster_ctaid",
        "%cluster_nctaid",
        "%cluster_ctarank",
        "%cluster_nctarank",
        "%is_explicit_cluster",
    ]
)
LATER = frozenset(
    ["e4m3", "e5m2", "e4m3x2", "e5m2x2", "e2m1", "e2m1x2", "e2m3x2", "e3m2x2", "tcgen05", "xorsign"]
)


class Unsupported(Exception):
    """A rule does not cover this form of its instruction."""


def refusal(what: str, line: Line | None, parts: Collection[str] = ()) -> EmulatorRefusal:
    """`parts` are the words of the instruction or the register, which may tell why."""
    if not HOPPER.isdisjoint(parts):
        reason = "is Hopper-only, and the emulator models compute capability 8.0"
    elif not LATER.isdisjoint(parts):
        reason = "needs a later GPU than the emulator's compute capability 8.0"
    else:
        reason = "is not one that the emulator has"
    place = f" ({line})" if line else ""
    return EmulatorRefusal(f"{what}{place} {reason}. Run this kernel on a GPU.")


def rule(names: str, modifiers: str = "") -> Callable[[Rule], Rule]:
    """Register the decoder of some instructions, with a pattern for each modifier that it knows.

    It returns an Action; for a jump, the end of a block; or a Collective.
    """

    def register(decode: Rule) -> Rule:
        known = re.compile("|".join(modifiers.split()))
        RULES.update(dict.fromkeys(names.split(), KnownRule(decode, known)))
        return decode

    return register


@dataclass
class Collective:
    """An instruction that threads carry out together. Each callable gets the inputs' values."""

    instruction: Instruction
    family: object  # threads at different instructions of one family can meet
    inputs: list[Reader]
    targets: list[int]
    complete: Callable[
        ..., Value
    ]  # (those present, the mask of those absent): which lanes can go on
    perform: Callable[..., list[Value]]  # (group): the results
    block_wide: bool = False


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
    return _wrap(integer(text), dtype.itemsize).view(dtype)


def _wrap(number: int, size: int) -> Value:
    return UNSIGNED[size].type(number % 256**size).view(SIGNED[size])


def _looks_afresh(instruction: Instruction) -> bool:
    """Whether it is a load that is meant to see what other threads store meanwhile."""
    modifiers = ("volatile", "relaxed", "acquire", "cg", "cv", "test_wait")
    return instruction.name in ("ld", "mbarrier") and bool(instruction.which(*modifiers))


class Program:
    def __init__(self, module: PtxModule, function: PtxFunction) -> None:
        self.module, self.function = module, function
        self.body = module.source.parse(function, module.file, module.own_files)
        for instruction in self.body.code:
            if isinstance(instruction, Instruction):
                self.check(instruction)
        self.dataflow = DataFlow(function, self.body)
        self.blocks, self.effects = self.dataflow.blocks, self.dataflow.effects
        first_rank = len(module.programs) << 32  # so that no two functions' blocks share one
        for block in self.blocks:
            block.rank += first_rank
        self.read = {name for _, sources in self.effects.values() for name in sources}
        flow.find_live(self.blocks, self.effects)
        self.slots = flow.assign_slots(self.blocks, self.effects)
        self.register_count = max(self.slots.values(), default=0) + 1
        self.template: Registers = [None] * (self.register_count + 1)  # the last one is a sink
        self.fixed: dict[object, int] = {}
        self.inputs: list[tuple[int, Callable[[Batch, int], Value]]] = []
        self.on_chip: set[Variable] = set()
        self.callees: set[str] = set()
        self.facts: dict[object, Any] = {}  # what analyses have found (see `idioms.remembered`)
        for name in self.blocks[0].live:
            self.template[self.slots[name]] = copyable(DTYPES[self.body.registers[name]])
        self.parameter_slots = [
            self.slots[word] if word in self.blocks[0].live else self.register_count
            for variable in function.parameters
            for word in words(variable.name, variable)
        ]
        for block in self.blocks:
            self.decode_block(block)

    @property
    def writers(self) -> dict[str, list[Instruction]]:
        return self.dataflow.writers

    def new_frame(self, batch: Batch, depth: int) -> Registers:
        registers = self.template.copy()
        for slot, supply in self.inputs:
            registers[slot] = supply(batch, depth)
        return registers

    def decode_block(self, block: flow.BasicBlock) -> None:
        self.block = block  # for the rules of jumps and barriers
        block.program = self
        block.live_slots = [self.slots[name] for name in block.live]
        for instruction in block.code:
            decoded = self.decode(instruction)
            if isinstance(decoded, Collective):
                block.collective, block.end = decoded, lambda group: group.batch.arrive(group)
            elif instruction.name in flow.JUMPS:
                block.end = decoded
            elif decoded is not None:
                block.steps[instruction] = decoded
        if block.end is None:
            following = block.successors[0]
            block.end = lambda group: following
        if block.loop:
            code = (one for member in block.loop for one in member.code)
            polls = [one for one in code if self.polls(one)]
            block.polls = bool(polls)
            block.polls_global = any(not one.which("shared", "shared::cta") for one in polls)
            block.end = lambda group: group.batch.repeat(group)

    def polls(self, instruction: Instruction) -> bool:
        """Whether this could be how a thread waits for another."""
        if instruction.name == "call":
            code = self.module.code_under(instruction.operands[1])
            return any(one.name == "atom" or _looks_afresh(one) for one in code)
        if instruction.name == "atom":
            return instruction.operands[0] in self.read
        if instruction.name in ("nanosleep", "membar", "fence"):
            return True
        return _looks_afresh(instruction) and decides_branch(self, instruction)

    def check(self, instruction: Instruction) -> None:
        """Refuse what the emulator lacks, and operands that no GPU would take either."""
        known = RULES[instruction.name].modifiers if instruction.name in RULES else None
        if not (
            known and all(map(known.fullmatch, instruction.modifiers)) and has_form(instruction)
        ):
            raise self.refusal(instruction)
        check_operands(instruction, self.body.registers)

    def decode(self, instruction: Instruction) -> Any:
        try:
            return RULES[instruction.name].decode(self, instruction)
        except Unsupported:
            raise self.refusal(instruction) from None

    def refusal(self, instruction: Instruction) -> EmulatorRefusal:
        parts = set(instruction.opcode.split("."))
        if (
            instruction.name in ("atom", "red")
            and parts & {"bf16", "bf16x2"}
            or (instruction.name in ("st", "red") and "async" in parts)
        ):
            parts = set(HOPPER)
        return refusal(f"the instruction `{instruction.opcode}`", instruction.line, parts)

    def expect(self, instruction: Instruction, names: list[str], kind: str, results: bool) -> None:
        """For the operands that `forms.py` leaves to a rule."""
        for name in names:
            if not fits(name, kind, self.body.registers, results):
                raise malformed(instruction, f"cannot take `{name}` as a .{kind}")

    def size(self, name: str) -> int:
        """A register's size in bytes; 0 for any other operand."""
        kind = self.body.registers.get(name)
        return DTYPES[kind].itemsize if kind else 0

    def target(self, name: str) -> int:
        if name != "_" and name not in self.slots:
            raise CompileError(f"the PTX is malformed: `{name}` is not a declared register.")
        return self.slots.get(name, self.register_count)

    def source(self, name: str, dtype: np.dtype) -> int:
        """The slot that holds an operand. Numbers and addresses get slots too."""
        if name in self.slots:
            return self.slots[name]
        if (name, dtype) not in self.fixed:
            slot = self.fixed[name, dtype] = len(self.template)
            self.template.append(None)
            found = self.operand(name, dtype)
            if callable(found):
                self.inputs.append((slot, found))
            else:
                self.template[slot] = found
        return self.fixed[name, dtype]

    def operand(self, text: str, dtype: np.dtype) -> Any:
        """An operand's value or, if that depends on the batch, a function that supplies it."""
        if is_number(text):
            return literal(text, dtype)
        if text in SPECIAL_REGISTERS:
            special = SPECIAL_REGISTERS[text]
            return lambda batch, depth: resize(special(batch), dtype.itemsize)
        name, _, rest = text.partition("+")
        offset, size = integer(rest or "0"), dtype.itemsize
        own = {variable.name: variable for variable in self.function.parameters}
        variable = self.body.variables.get(name) or own.get(name) or self.module.variable(name)
        if variable and variable.space == "param" and name not in self.function.offsets:
            raise CompileError(f"the PTX is malformed: the parameter `{name}` has no address.")
        if variable and variable.space in ("shared", "local", "param"):
            self.on_chip.add(variable)
            return lambda batch, depth: _wrap(batch.address_of(variable, depth) + offset, size)
        if variable or name in self.module.source.functions:
            return _wrap(self.module.address_of(name) + offset, size)
        if re.fullmatch(r"%[a-z]{1,2}\d+|[^%].*", text):
            raise CompileError(f"the PTX is malformed: `{text}` is not declared.")
        raise refusal(f"the special register `{text}`", None, text.split("."))

    def reader(self, name: str, dtype: np.dtype) -> Reader:
        """Reads an operand that may be negated, or held in a wider register."""
        slot = self.source(name.lstrip("!"), dtype)
        if name[0] == "!":
            return lambda registers: ~registers[slot]
        if self.size(name) > dtype.itemsize:
            return lambda registers: cast(resize(registers[slot], dtype.itemsize), dtype)
        return lambda registers: cast(registers[slot], dtype)

    def compute(
        self, instruction: Instruction, function: Callable[..., Value], *types: np.dtype
    ) -> Action:
        """The step that applies `function` to the sources, read as `types`."""
        result, *operands = instruction.operands
        names = [name for operand in operands for name in listed(operand)]
        typed = list(zip(names, types, strict=True))
        plain = all(name[0] != "!" and self.size(name) in (0, t.itemsize) for name, t in typed)
        if plain and isinstance(result, str) and len(types) in _PLAIN_STEPS:
            slots = [self.source(name, dtype) for name, dtype in typed]
            return _PLAIN_STEPS[len(types)](function, self.target(result), *slots, *types)
        readers = [self.reader(name, dtype) for name, dtype in typed]
        targets = [self.target(name) for name in listed(result)]

        def step(registers: Registers, group: Group) -> None:
            values = function(*[read(registers) for read in readers])
            if isinstance(result, str):
                values = [values]
            for slot, value in zip(targets, values, strict=True):
                registers[slot] = value

        return step


# Nearly every instruction runs through one of these three, so they spell out `cast`.


def _unary(function: Callable[..., Value], out: int, a: int, a_type: np.dtype) -> Action:
    def step(registers: Registers, group: Group) -> None:
        x = registers[a]
        registers[out] = function(x if x.dtype is a_type else x.view(a_type))

    return step


def _binary(
    function: Callable[..., Value], out: int, a: int, b: int, a_type: np.dtype, b_type: np.dtype
) -> Action:
    def step(registers: Registers, group: Group) -> None:
        x, y = registers[a], registers[b]
        registers[out] = function(
            x if x.dtype is a_type else x.view(a_type), y if y.dtype is b_type else y.view(b_type)
        )

    return step


def _ternary(
    function: Callable[..., Value], out: int, a: int, b: int, c: int, *types: Any
) -> Action:
    a_type, b_type, c_type = types

    def step(registers: Registers, group: Group) -> None:
        x, y, z = registers[a], registers[b], registers[c]
        registers[out] = function(
            x if x.dtype is a_type else x.view(a_type),
            y if y.dtype is b_type else y.view(b_type),
            z if z.dtype is c_type else z.view(c_type),
        )

    return step


_PLAIN_STEPS: dict[int, Callable[..., Action]] = {1: _unary, 2: _binary, 3: _ternary}
