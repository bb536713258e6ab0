"""Turns a kernel's functions into steps, by the rules of `instructions/`."""

from collections.abc import Container
from typing import Any

from gpulib.emulator import instructions  # noqa: F401  (fills the table of rules)
from gpulib.emulator.code import Code, Place
from gpulib.emulator.engine import control
from gpulib.emulator.engine.guesses import make_undefined
from gpulib.emulator.engine.machine import MachineState
from gpulib.emulator.engine.solo import Solo, compile_loop, run_alone
from gpulib.emulator.engine.table import nothing
from gpulib.emulator.idioms import polling_in, polls, polls_other_blocks
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.flow import COLLECTIVES, JUMPS, BasicBlock
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import RULES, Unsupported, refuse
from gpulib.emulator.undefined import copyable
from gpulib.emulator.values import DTYPES

BLOCKS_A_FUNCTION = 1 << 24  # so that no two functions' blocks share a rank


def assemble(code: Code) -> None:
    early = _done_early(code)
    for number, program in enumerate(code.kernel.programs):
        code.rank = number * BLOCKS_A_FUNCTION
        _add_prologue(code, program)
        ways_in = [successor for block in program.blocks for successor in block.successors]
        joins = _repeated(ways_in)
        for block, following in zip(program.blocks, [*program.blocks[1:], None], strict=True):
            code.rank = number * BLOCKS_A_FUNCTION + block.rank
            _add_block(code, program, block, early)
            falls_through = block.code and block.code[-1].name not in JUMPS
            if falls_through and (block.successors[0] is not following or following in joins):
                code.add(control.jump, code.labels[block.successors[0]])
            elif code.has_loose_labels:  # a block's steps must have its own rank
                code.add(nothing)
    _add_start(code, early)
    code.mark(code.pick)
    code.add(control.pick_next)
    code.link()


def _done_early(code: Code) -> dict[Instruction, Place]:
    """The instructions whose results the first batch leaves to all that follow it."""
    program = code.kernel.program
    if any(cls.watches(program, one) for cls in code.observers for one in program.invariants):
        return {}
    blocks = {one: block for block in program.blocks for one in block.code}
    return {one: Place(program, blocks[one], one) for one in program.invariants}


def _repeated(blocks: list[BasicBlock]) -> set[BasicBlock]:
    seen: set[BasicBlock] = set()
    repeated = set()
    for block in blocks:
        if block in seen:
            repeated.add(block)
        seen.add(block)
    return repeated


def _first_instruction(block: BasicBlock) -> Instruction:
    """What stands for a block, even for the empty one that closes a loop."""
    return block.code[0] if block.code else block.successors[0].code[-1]


def _add_prologue(code: Code, program: Program) -> None:
    entry = program.blocks[0]
    code.begin(Place(program, entry, _first_instruction(entry)))
    code.mark(code.entries[program])
    code.add(control.work, len(program.effects))
    given = [] if program is code.kernel.program else program.parameter_words
    for position, word in enumerate(given):
        if word in entry.live:
            code.move(code.register(program, word), code.argument(position))
    for name in sorted(entry.live.difference(given)):
        guesses = copyable(DTYPES[program.body.registers[name]]).ravel()
        operands = [code.register(program, name), *map(code.constant, guesses)]
        code.add(make_undefined, sources=operands, size=program.size(name))


def _reset(m: Any, step: Any, *, kind: type[MachineState]) -> None:
    kind.reset(m)


def _add_start(code: Code, early: dict[Instruction, Place]) -> None:
    """What a machine's first batch begins with, and then what each does."""
    program = code.kernel.program
    code.rank = 0
    code.mark(code.start)
    for instruction, place in early.items():
        code.begin(place)
        add_instruction(code, instruction)
    code.begin(Place(program, program.blocks[0], _first_instruction(program.blocks[0])))
    code.mark(code.restart)
    code.hook("steps_at_start")
    for kind in MachineState.kinds:
        if kind in code.states:
            code.add(_reset, kind=kind)
    code.add(control.reshuffle)
    code.add(control.goto, code.entries[program])


def _add_block(
    code: Code, program: Program, block: BasicBlock, early: Container[Instruction]
) -> None:
    first = _first_instruction(block)
    ends = bool(block.code) and first.name in ("ret", "exit") and program is code.kernel.program
    code.mark(code.labels[block], ends)
    for instruction in block.code:
        code.begin(Place(program, block, instruction))
        code.hook("steps_before", instruction)
        results = program.effects[instruction].results
        if not (instruction in early and program.steady.issuperset(results)):
            add_instruction(code, instruction)
        if instruction.name not in JUMPS:
            code.hook("steps_after", instruction)
    if block.loop:
        code.begin(Place(program, block, first))
        steps = sum(len(member.code) for member in block.loop)
        to_rest = control.POLL if polling_in(program, block) else 1
        to_pause = control.POLL if polls_other_blocks(program, block) else 1
        head = code.labels[block.successors[0]]
        if all(_can_run_alone(program, one) for member in block.loop for one in member.code):
            _add_solo(code, block, steps)
        code.add(control.repeat, head, code.loops[block], steps, to_rest, to_pause)


def _can_run_alone(program: Program, instruction: Instruction) -> bool:
    """Whether the order of the threads can make no difference to it, unless they race."""
    if program.function.maps_tiles:  # Triton counts on a warp to stay in step
        return False
    if instruction.name == "call":
        return instruction.operands[1] == "__assertfail"
    together = (*COLLECTIVES, "activemask", "atom", "red", "cp", "mbarrier", "tensormap")
    return instruction.name not in together and not polls(program, instruction)


def _add_solo(code: Code, latch: BasicBlock, steps: int) -> None:
    head, first = code.labels[latch.successors[0]], len(code.notes)
    solo = Solo(steps)

    def compile_it(run: Any) -> None:
        compile_loop(solo, code, code.notes[head.note.number : first + 2], head)

    # Arithmetic is far cheaper for one thread than an access, with its checks, is.
    accesses = any(one.name in ("ld", "st") for block in latch.loop for one in block.code)
    code.add(run_alone, solo, code.loops[latch], steps, 12 if accesses else 26, setup=compile_it)


def add_instruction(code: Code, instruction: Instruction) -> None:
    try:
        RULES[instruction.name].emit(code, instruction)
    except Unsupported:
        raise refuse(instruction) from None
