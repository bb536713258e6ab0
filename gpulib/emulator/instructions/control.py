"""Branches, calls and the end of a thread."""

import numpy as np

from gpulib.emulator.code import CALLERS_PLACE, RETURN_SITE, Code
from gpulib.emulator.engine import control
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.engine.table import Label
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.library import ARGUMENT_COUNTS, LIBRARY
from gpulib.emulator.memory import CODE_WINDOW
from gpulib.emulator.ptx.lower import words
from gpulib.emulator.ptx.parse import Instruction, Variable, malformed
from gpulib.emulator.rules import refusal, rule
from gpulib.emulator.values import BOOL, I64, U32, U64, Value, at


def _successors(code: Code) -> list[Label]:
    return [code.labels[block] for block in code.place.block.successors]


@rule("bra", "uni")
def branch(code: Code, instruction: Instruction) -> None:
    if not instruction.guard:
        return code.add(control.jump, _successors(code)[0])
    condition = code.operand(instruction.guard.lstrip("!"), BOOL)
    ways = _successors(code)[:: -1 if instruction.guard[0] == "!" else 1]
    code.add(
        control.branch,
        *ways,
        code.loop_kept_to(),
        sources=[condition],
        on_doubt=code.requiring("a branch", condition),
    )


@rule("brx", "idx uni")
def branch_by_table(code: Code, instruction: Instruction) -> None:
    targets, index = _successors(code), code.operand(instruction.operands[0], U32)

    def crash(group: Group) -> None:
        number = at(group.plain(index, U32), group.lanes.first)
        message = f"jumped to entry {number} of a table of {len(targets)}"
        raise group.fault("crash", message, instruction, code=718)

    code.require("a branch", index)
    code.add(control.switch, targets, code.loop_kept_to(), sources=[index], python=crash)


@rule("call", "uni")
def call(code: Code, instruction: Instruction) -> None:
    results, target, arguments = instruction.operands
    functions, following = code.module.source.functions, _successors(code)[0]
    if target not in code.program.slots and target not in functions:
        _call_library(code, instruction)
        return code.add(control.jump, following)
    if target in functions and (
        functions[target].is_kernel
        or not _same_layout(code, arguments, functions[target].parameters)
        or (results and not _same_layout(code, results, functions[target].results))
    ):
        raise malformed(instruction, f"does not fit the function `{target}`")

    def overflow(group: Group) -> None:
        raise group.overflow()

    for position, name in enumerate(arguments):
        code.move(code.in_callee(code.argument(position)), code.source(name, I64))
    code.move(code.in_callee(RETURN_SITE), code.word(len(code.return_sites)))
    has_line = instruction.line or code.program is code.kernel.program
    place = code.word(code.place_number()) if has_line else CALLERS_PLACE
    code.move(code.in_callee(CALLERS_PLACE), place)
    if target in functions:
        code.add(control.enter, code.kernel.depth, python=overflow)
        code.add(control.jump, code.entries[code.module.program(target)])
    else:
        index, entries = _function_picked(code, instruction)
        code.add(control.enter, code.kernel.depth, python=overflow)
        code.add(control.switch, entries, 0, sources=[index])
    code.return_sites.append(code.mark())
    code.add(control.leave)
    for position, name in enumerate(results):
        code.move(code.target(name), code.in_callee(code.argument(position)))
    code.add(control.jump, following)


def _function_picked(code: Code, instruction: Instruction) -> tuple[Operand, list[Label | None]]:
    """For a call through a pointer: the function's number, in the next frame, and each entry."""
    names, pointer = list(code.module.source.functions), code.pointer(instruction.operands[1])
    known = {program.function.name: program for program in code.kernel.programs[1:]}
    entries = [code.entries[known[name]] if name in known else None for name in names]
    valid = [CODE_WINDOW + 16 * number for number, entry in enumerate(entries) if entry]

    def check(group: Group) -> None:
        addresses = group.require(instruction, group.get(pointer, I64), "a call")
        wrong = group.lanes.where(~np.isin(addresses, valid))
        if wrong.count:
            address = at(addresses, wrong.first)
            number, rest = divmod(address - CODE_WINDOW, 16)
            if number in range(len(names)) and not rest:
                group.batch.run.module.program(names[number])  # it may be one that is refused
            message = f"called {address:#x}, which is not a function"
            raise group.fault("crash", message, instruction, wrong.first, code=718)

    code.python(check)
    index = code.temporary(4)
    code.apply(_function_number, [code.in_callee(index)], (pointer, U64))
    return index, entries


def _function_number(address: Value) -> Value:
    return address - CODE_WINDOW >> 4


def _call_library(code: Code, instruction: Instruction) -> None:
    results, target, arguments = instruction.operands
    if target not in LIBRARY:
        raise refusal(f"the external function `{target}`", instruction.line)
    if len(arguments) != ARGUMENT_COUNTS[target] or any(
        code.size(name) not in (0, 8) for name in [*arguments, *results]
    ):
        raise malformed(instruction, f"does not fit the function `{target}`")
    sources, targets = [code.operand(name, I64) for name in arguments], [*map(code.target, results)]

    def call_it(group: Group) -> None:
        value = LIBRARY[target](group, instruction, *map(group.get, sources))
        for register in targets if value is not None else ():
            group.put(register, value)

    code.python(call_it)


def _same_layout(code: Code, names: list[str], variables: list[Variable]) -> bool:
    """Whether these registers are as many, and as wide, as those that carry the variables."""
    sizes = [
        one.size if one.space == "reg" else 8 for one in variables for _ in words(one.name, one)
    ]
    return len(names) == len(sizes) and all(
        code.size(name) in (0, size) for name, size in zip(names, sizes, strict=True)
    )


@rule("ret", "uni")
def leave(code: Code, instruction: Instruction) -> None:
    if code.program is code.kernel.program:
        return code.add(control.end)
    for position, name in enumerate(instruction.operands[0]):
        code.move(code.argument(position), code.source(name, I64))
    code.add(control.switch, code.return_sites, 0, sources=[RETURN_SITE])


@rule("exit")
def stop(code: Code, instruction: Instruction) -> None:
    code.add(control.end)


@rule("trap")
def trap(code: Code, instruction: Instruction) -> None:
    syncs_grid = any("%envreg1" in one.operands for one in code.program.effects)

    def end(group: Group) -> None:
        message = "the kernel ran a trap instruction"
        if syncs_grid and not group.batch.run.cooperative:
            message += ", as grid.sync() does unless the launch is cooperative"
            message += " (enable_cooperative_groups=True)"
        raise group.fault("crash", message, instruction, code=719)

    code.python(end)
