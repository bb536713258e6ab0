"""Branches, calls and the end of a thread. Each rule gives the function that ends a block."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpulib.emulator.group import Frame, Group
from gpulib.emulator.instructions.library import ARGUMENT_COUNTS, LIBRARY
from gpulib.emulator.memory import ON_CHIP_WINDOWS
from gpulib.emulator.program import Program, refusal, rule
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.parse import Instruction, Variable, malformed
from gpulib.emulator.undefined import require
from gpulib.emulator.values import BOOL, I64, U32, Lanes, Value

End = Callable[[Group], BasicBlock | None]

MAX_DEPTH = 1024


def _by_value(lanes: Lanes, value: Value) -> list[tuple[int, Lanes]]:
    return [(int(one), lanes.where(value == one)) for one in np.unique(lanes.pick(value))]


@rule("bra", "uni")
def branch(program: Program, instruction: Instruction) -> End:
    taken = program.block.successors[0]
    if not instruction.guard:
        return lambda group: taken
    passed, slot = program.block.successors[1], program.source(instruction.guard.lstrip("!"), BOOL)
    if instruction.guard[0] == "!":
        taken, passed = passed, taken

    def end(group: Group) -> BasicBlock:
        condition = group.registers[slot]
        if not condition.ndim:
            return taken if condition else passed
        condition = require(group, instruction, condition, "a branch")
        yes = group.lanes.where(condition)
        if yes.count == group.lanes.count:
            return taken
        if not yes.count:
            return passed
        ways = [(yes, taken), (group.lanes.where(~condition), passed)]
        (group.lanes, nearer), further = ways if taken.rank < passed.rank else ways[::-1]
        group.batch.send(group, *further)
        return nearer

    return end


@rule("brx", "idx uni")
def branch_by_table(program: Program, instruction: Instruction) -> End:
    targets, read = program.block.successors, program.reader(instruction.operands[0], U32)

    def end(group: Group) -> None:
        index = require(group, instruction, read(group.registers), "a branch")
        for number, lanes in _by_value(group.lanes, index):
            if number >= len(targets):
                message = f"jumped to entry {number} of a table of {len(targets)}"
                raise group.fault("crash", message, instruction, lanes.first, code=718)
            group.batch.send(group, lanes, targets[number])

    return end


@rule("call", "uni")
def call(program: Program, instruction: Instruction) -> End:
    results, target, arguments = instruction.operands
    module, here = program.module, program.block
    sources = [program.source(name, I64) for name in arguments]

    def enter(group: Group, name: str) -> BasicBlock:
        callee, caller = module.program(name), group.registers
        arrays = len(group.batch.placed) + len(callee.on_chip)
        if len(group.callers) >= MAX_DEPTH or arrays > len(ON_CHIP_WINDOWS):
            message = f"the stack overflowed: calls are nested {len(group.callers):,} deep"
            raise group.fault("illegal_address", message, instruction, code=700)
        group.callers = (*group.callers, Frame(program, here, caller))
        group.program, group.registers = callee, callee.new_frame(group.batch, len(group.callers))
        for slot, source in zip(callee.parameter_slots, sources, strict=False):
            group.registers[slot] = caller[source]
        return callee.blocks[0]

    def through_pointer(group: Group) -> None:
        pointer = require(group, instruction, group.registers[program.slots[target]], "a call")
        for address, lanes in _by_value(group.lanes, pointer):
            if address not in module.code:
                message = f"called {address:#x}, which is not a function"
                raise group.fault("crash", message, instruction, lanes.first, code=718)
            part = group.part(lanes)
            part.block = enter(part, module.code[address])
            group.batch.enqueue(part)

    def built_in(group: Group) -> BasicBlock:
        value = LIBRARY[target](group, instruction, *[group.registers[slot] for slot in sources])
        for name in results:
            group.registers[program.target(name)] = value
        return here.successors[0]

    if target in program.slots:
        return through_pointer
    if target in module.source.functions:
        callee = module.source.functions[target]
        if (
            callee.is_kernel
            or not _same_layout(program, arguments, callee.parameters)
            or (results and not _same_layout(program, results, callee.results))
        ):
            raise malformed(instruction, f"does not fit the function `{target}`")
        program.callees.add(target)
        return lambda group: enter(group, target)
    if target not in LIBRARY:
        raise refusal(f"the external function `{target}`", instruction.line)
    if len(arguments) != ARGUMENT_COUNTS[target] or any(
        program.size(name) not in (0, 8) for name in [*arguments, *results]
    ):
        raise malformed(instruction, f"does not fit the function `{target}`")
    return built_in


def _same_layout(program: Program, names: list[str], variables: list[Variable]) -> bool:
    """Whether these registers are as many, and as wide, as those that carry the variables."""
    sizes = [
        one.size if one.space == "reg" else 8 for one in variables for _ in words(one.name, one)
    ]
    return len(names) == len(sizes) and all(
        program.size(name) in (0, size) for name, size in zip(names, sizes, strict=True)
    )


@rule("ret", "uni")
def leave(program: Program, instruction: Instruction) -> End:
    sources = [program.source(name, I64) for name in instruction.operands[0]]

    def end(group: Group) -> BasicBlock | None:
        if not group.callers:
            return None
        for variable in program.on_chip:
            if variable.space == "local":  # whatever still points here finds nothing
                region = group.batch.placed[variable, len(group.callers)]
                region.shadow(len(region.data))[group.lanes.flat] = 0
        caller, block, registers = group.callers[-1]
        registers = registers.copy()  # other parts of the group have yet to return to them
        for name, source in zip(block.code[-1].operands[0], sources, strict=False):
            registers[caller.target(name)] = group.registers[source]
        group.program, group.registers, group.callers = caller, registers, group.callers[:-1]
        return block.successors[0]

    return end


@rule("exit")
def stop(program: Program, instruction: Instruction) -> End:
    return lambda group: None


@rule("trap")
def trap(program: Program, instruction: Instruction) -> End:
    syncs_grid = any("%envreg1" in one.operands for one in program.effects)

    def end(group: Group) -> None:
        message = "the kernel ran a trap instruction"
        if syncs_grid and not group.batch.run.cooperative:
            message += ", as grid.sync() does unless the launch is cooperative"
            message += " (enable_cooperative_groups=True)"
        raise group.fault("crash", message, instruction, code=719)

    return end
