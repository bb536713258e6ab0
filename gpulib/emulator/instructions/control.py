"""Branches, calls and the end of a thread. Each rule gives the function that ends a block."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpulib.emulator.group import Frame, Group
from gpulib.emulator.instructions.library import LIBRARY
from gpulib.emulator.memory import ON_CHIP_WINDOWS
from gpulib.emulator.program import Program, rule
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Instruction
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
        group.turns = 0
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
        program.callees.add(target)
        return lambda group: enter(group, target)
    if target not in LIBRARY:
        raise program.refusal(f"the external function `{target}`", instruction)
    return built_in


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
