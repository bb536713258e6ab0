"""Where in a function's code each source variable changes, and where each line ends.

DWARF gives a variable a list of stretches of code, each with the register that holds it there:

    $L__tmp5:  mov.f32 %f1, 0      sum is in %f1 from here
               @%p1 bra skip
               add.f32 %f2, %f1, %f9
    $L__tmp6:                      sum is in %f2 from here
    skip:

A thread that took the branch is in the second stretch, and yet its `sum` is still in %f1. So the
start of a stretch is taken as an assignment, which only the threads that pass it carry out.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from gpulib.emulator.program import Program
from gpulib.emulator.ptx.debug import Place, Scope, SourceVariable, read_scopes
from gpulib.emulator.ptx.dwarf import read_dwarf
from gpulib.emulator.ptx.flow import JUMPS
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.undefined import Stack
from gpulib.faults import Line


@dataclass(frozen=True, eq=False)
class View:
    """A point in the source: its line, the inlined calls that led there, and what is in scope."""

    stack: Stack
    variables: tuple[SourceVariable, ...]
    only_continues: bool = False  # it is on this line only for a thread that already was


class Assignment(NamedTuple):
    variable: SourceVariable
    place: Place


@dataclass
class Hook:
    """What to do just before or just after an instruction, in this order."""

    keep: list[str] = field(default_factory=list)  # registers that it wrote and variables will want
    forget: list[SourceVariable] = field(default_factory=list)  # their scope begins anew
    assign: list[Assignment] = field(default_factory=list)
    ends: list[View] = field(default_factory=list)  # a run of instructions from one line is over


class Hooks:
    """Those of one function. Without debug information it has lines, but no variables."""

    def __init__(self, program: Program) -> None:
        self.program, self.labels = program, program.body.labels
        self.before: dict[Instruction, Hook] = defaultdict(Hook)
        self.after: dict[Instruction, Hook] = defaultdict(Hook)
        scope = read_scopes(read_dwarf(program.module.ptx), program.function, program.body)
        scopes = list(scope.walk()) if scope else []
        self.has_variables = any(each.variables for each in scopes)
        self.scope = scope if self.has_variables else None
        code = [instruction for block in program.blocks for instruction in block.code]
        self.views = {instruction: self.view_of(instruction) for instruction in code}
        self.by_index: dict[int, list[Instruction]] = defaultdict(list)  # some became several
        for instruction in code:
            self.by_index[instruction.index].append(instruction)
        jumps = [instruction for instruction in code if instruction.name in ("bra", "brx")]
        self.joins = {self.labels.get(label) for jump in jumps for label in jump.operands[-1]}
        for each in scopes:
            self.follow_variables(each)
        self.mark_ends_of_lines()
        self.before, self.after = dict(self.before), dict(self.after)

    def scopes_at(self, index: int) -> list[Scope]:
        """Outermost first."""
        chain, candidates = [], [self.scope] if self.scope else []
        while inside := [scope for scope in candidates if index in self.extent(scope)]:
            chain.append(inside[-1])
            candidates = chain[-1].inner
        return chain

    def extent(self, scope: Scope) -> range:
        return range(self.labels.get(scope.start, 0), self.labels.get(scope.end, 0))

    def view_of(self, instruction: Instruction) -> View | None:
        """None for a library's code. Where that was inlined, the line of its call stands for it."""
        location, files = instruction.location, self.program.module.own_files
        if location is None or self.scope is None:
            inlined = location.stack()[:-1] if location else []
            return View((*inlined, instruction.line), ()) if instruction.line else None
        stack: list[Line] = []
        variables: list[SourceVariable] = []  # of the function that the walk has come to
        visible: list[SourceVariable] = []  # of the innermost function that is the user's
        for scope in self.scopes_at(instruction.index):
            if scope.call:
                file, number = scope.call
                if file in files:
                    stack, visible = [*stack, Line(files[file], number)], variables
                variables = []
            variables = variables + scope.variables
        own_line = instruction.line if instruction.merged else location.line
        if own_line:
            stack, visible = [*stack, own_line], variables
        if not stack:
            return None
        declared = (each for each in visible if each.is_parameter or each.line <= stack[-1].number)
        return View(tuple(stack), tuple(declared))

    def hook_at(self, label: str) -> Hook:
        """A label follows the assignment that it marks, so it belongs to the line before it."""
        index = self.labels.get(label, -2)
        previous, following = self.by_index[index - 1], self.by_index[index]
        if index and previous and previous[-1].name not in JUMPS and index not in self.joins:
            return self.after[previous[-1]]
        return self.before[following[0]] if following else Hook()

    def follow_variables(self, scope: Scope) -> None:
        extent = self.extent(scope)
        for variable in scope.variables:
            assigned_early = variable.is_parameter
            places = self.places_of(variable)
            starts = [self.labels.get(place.start, 0) for place in places]
            ends = [*starts[1:], len(self.program.body.code)]
            for place, start, end in zip(places, starts, ends, strict=True):
                if place.start:
                    self.hook_at(place.start).assign.append(Assignment(variable, place))
                    assigned_early |= start < extent.start
                for writer in self.program.writers.get(place.register, []):
                    self.after[writer].keep.append(place.register)
                    if start <= writer.index < end:
                        self.after[writer].assign.append(Assignment(variable, place))
                        assigned_early |= writer.index < extent.start
            if not assigned_early:
                self.hook_at(scope.start).forget.append(variable)

    def mark_ends_of_lines(self) -> None:
        def stack_of(instruction: Instruction) -> Stack | None:
            view = self.views[instruction]
            return view.stack if view else None

        working = {stack_of(each) for each in self.views if not _is_move_or_jump(each)}
        for block in self.program.blocks:
            code = [each for each in block.code if not each.merged]
            for stack, instructions in groupby(code, stack_of):
                run = list(instructions)
                last, view = run[-1], self.views[run[-1]]
                if view is None:
                    continue
                if last is run[0] and last.name == "ret" and self.program.function.is_kernel:
                    continue  # the closing brace, which threads that leave early are not run to
                # Where branches join, a debug build has moves and jumps of its own, under some
                # line nearby. They are a line's own only if it has no other work, as in `break;`.
                has_no_line = run[0] is block.code[0] and self.inherits_location(run[0])
                if all(map(_is_move_or_jump, run)) and (stack in working or has_no_line):
                    view = replace(view, only_continues=True)
                if last.name == "call":  # its line is over once it has returned
                    if following := block.successors[0].code:
                        self.before[following[0]].ends.insert(0, view)
                elif last.name in JUMPS:
                    self.before[last].ends.append(view)
                else:
                    self.after[last].ends.append(view)

    def inherits_location(self, instruction: Instruction) -> bool:
        previous = self.by_index[instruction.index - 1]
        return bool(
            previous and instruction.location and previous[-1].location is instruction.location
        )

    def places_of(self, variable: SourceVariable) -> tuple[Place, ...]:
        """Numba describes a parameter as zero until its first use. Its argument is what counts.

        nvcc describes one as lying in the parameter buffer, from which the code loads it first.
        """
        for position, place in enumerate(variable.places if variable.is_parameter else ()):
            if register := self.register_loaded_from(place.symbol, variable.type.size):
                return (Place("", register=register),)
            writers = self.program.writers.get(place.register, [])
            if any(writer.has("param") for writer in writers):
                return place._replace(start=""), *variable.places[position + 1 :]
        return variable.places

    def register_loaded_from(self, parameter: str, size: int) -> str | None:
        """Of a parameter that fits one register."""
        loads = [
            register
            for register, writers in self.program.writers.items()
            for writer in writers
            if writer.name == "ld" and getattr(writer.operands[1], "base", None) == parameter
        ]
        return loads[0] if parameter and len(loads) == 1 and size <= 8 else None


def _is_move_or_jump(instruction: Instruction) -> bool:
    return instruction.name == "mov" or (instruction.name == "bra" and not instruction.guard)


@lru_cache(256)
def hooks_of(program: Program) -> Hooks:
    return Hooks(program)
