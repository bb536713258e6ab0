"""Where the values in a function's registers come from.

The order of the instructions is ignored: a register may hold what any of its writers gave it. So an
answer can name too much, but never too little.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from gpulib.emulator.ptx import flow
from gpulib.emulator.ptx.lower import lower
from gpulib.emulator.ptx.parse import Body, Instruction, PtxFunction, names_in

_KEEPS_POINTER = (
    *("mov", "cvta", "cvt", "selp", "setparam"),
    *("add", "sub", "and", "or", "xor", "min", "max"),
)
_MAKES_OFFSET = ("mul", "shl", "shr", "neg", "not", "div", "rem", "abs", "bfe")
_HARMLESS = {*_KEEPS_POINTER, *_MAKES_OFFSET, "mad", "setp"} - {"div", "rem"}  # on any integers
_INTEGER_TYPE = re.compile(r"[sub]\d+|pred")
_SAME_IN_EACH_BLOCK = ("%tid.", "%ntid.", "%nctaid.", "%laneid", "%lanemask_")


@dataclass
class Pointers:
    parameters: set[int] = field(default_factory=set)  # their places in the packed parameters
    variables: set[str] = field(default_factory=set)
    unknown: bool = False  # one may have come from memory, or from a caller


class DataFlow:
    """Making one lowers `body`."""

    def __init__(self, function: PtxFunction, body: Body) -> None:
        self.blocks = flow.build_blocks(lower(function, body))
        self.effects = {
            instruction: flow.effects(instruction, body.registers)
            for block in self.blocks
            for instruction in block.code
        }
        self._registers, self._variables = body.registers, body.variables
        self._offsets = function.offsets if function.is_kernel else {}

    @cached_property
    def writers(self) -> dict[str, list[Instruction]]:
        """The instructions that write each register."""
        writers: dict[str, list[Instruction]] = {}
        for instruction, effect in self.effects.items():
            for name in effect.results:
                writers.setdefault(name, []).append(instruction)
        return writers

    def flowing_into(
        self, names: Iterable[str], passes_on: Callable[[Instruction], bool]
    ) -> set[Instruction]:
        """The instructions that write these registers and, through those that pass on, more."""
        return self._walk(names, lambda one: self.effects[one].sources if passes_on(one) else [])

    def pointers(self, names: list[str]) -> Pointers:
        """The kernel's parameters and the variables that these operands may point into."""
        found = Pointers()

        def addresses(operands: Iterable[str]) -> list[str]:
            """The registers among them that are wide enough. Any other name is a variable's."""
            wide = []
            for name in operands:
                if name not in self._registers:
                    found.variables.add(name.partition("+")[0])
                elif self._registers[name].endswith("64"):
                    wide.append(name)
            return wide

        self._walk(addresses(names), lambda one: addresses(self._step_back(one, found)))
        return found

    def invariants(self) -> list[Instruction]:
        """A kernel's instructions that give each thread one result, the same in every block.

        Such as the address of `tile[threadIdx.x]`. Each comes after those that it needs.
        """
        found: list[Instruction] = []
        known: set[str] = set()  # the registers whose only writer so far is among them
        jumps = [(to.rank, block.rank) for block in self.blocks for to in block.successors]
        in_loops = {rank for head, tail in jumps for rank in range(head, tail + 1)}

        def is_known(name: str, block: flow.BasicBlock) -> bool:
            if name in self._registers:  # in a loop, a later writer may have run too
                return name in known and (
                    len(self.writers[name]) == 1 or block.rank not in in_loops
                )
            variable = self._variables.get(name.partition("+")[0])
            is_local = variable is not None and variable.space == "local"
            return name.startswith(_SAME_IN_EACH_BLOCK) or not (name[0] in "%!" or is_local)

        def qualifies(one: Instruction, block: flow.BasicBlock) -> bool:
            if one.name == "ld":
                return one.has("param") and one.operands[1].base in self._offsets
            return (
                one.name in _HARMLESS
                and (one.name == "mov" or all(map(_INTEGER_TYPE.fullmatch, one.types)))
                and all(is_known(name, block) for name in names_in(one.operands[1:]))
            )

        for block in self.blocks:
            for one in block.code:
                results = self.effects[one].results
                is_first = all(self.writers[name][0] is one for name in results)
                if is_first and qualifies(one, block) and self.blocks[0].live.isdisjoint(results):
                    found.append(one)
                    known.update(results)
                else:
                    known.difference_update(results)
        return found

    def _walk(
        self, names: Iterable[str], behind: Callable[[Instruction], list[str]]
    ) -> set[Instruction]:
        """Go from registers to their writers, and from each to the registers `behind` it."""
        found: set[Instruction] = set()
        pending = list(names)
        while pending:
            for writer in self.writers.get(pending.pop(), []):
                if writer not in found:
                    found.add(writer)
                    pending += behind(writer)
        return found

    def _step_back(self, writer: Instruction, found: Pointers) -> list[str]:
        """The operands of `writer` that could be the pointer which it passes on."""
        operands = writer.operands
        if writer.name == "mad":
            return [operands[3]]
        if writer.name in _KEEPS_POINTER and isinstance(operands[1], str):
            return list(names_in(operands[1:]))
        if writer.name == "ld" and operands[1].base in self._offsets:
            start = self._offsets[operands[1].base] + operands[1].offset
            found.parameters.update(range(start, start + 8 * len(self.effects[writer].results), 8))
        elif writer.name not in _MAKES_OFFSET:
            found.unknown = True
        return []
