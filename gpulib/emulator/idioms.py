"""Tells from the code around a load what it is for, where that decides if it is a mistake."""

from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.parse import Instruction

CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")

# What turns a value into the first guess of a compare-and-swap, as in `__float_as_int(*cell)`.
_REPACKS = ("mov", "cvt", "selp", "setparam", "getparam")


def _looks_afresh(instruction: Instruction) -> bool:
    """Whether it is a load that is meant to see what other threads store meanwhile."""
    modifiers = ("volatile", "relaxed", "acquire", "cg", "cv", "test_wait", "try_wait")
    return instruction.name in ("ld", "mbarrier") and bool(instruction.which(*modifiers))


def polls(program: Program, instruction: Instruction) -> bool:
    """Whether this could be how a thread waits for another."""
    if instruction.name == "call":
        code = program.module.code_under(instruction.operands[1])
        return any(one.name == "atom" or _looks_afresh(one) for one in code)
    if instruction.name == "atom":
        return instruction.operands[0] in program.read
    if instruction.name in ("nanosleep", "membar", "fence"):
        return not instruction.has("proxy")
    return _looks_afresh(instruction) and decides_branch(program, instruction)


@remembered
def polling_in(program: Program, latch: BasicBlock) -> list[Instruction]:
    """Where the threads in a loop may be waiting for others."""
    return [one for member in latch.loop for one in member.code if polls(program, one)]


def polls_other_blocks(program: Program, latch: BasicBlock) -> bool:
    return any(not one.which("shared", "shared::cta") for one in polling_in(program, latch))


@remembered
def watches_flag(program: Program, load: Instruction) -> bool:
    """Whether a loop that stores nothing repeats a load at one address, or follows it to do so."""
    for block in program.blocks:
        code = [one for member in block.loop for one in member.code]
        changing = {name for one in code for name in program.effects[one].results}
        if all(one.name != "st" for one in code) and any(
            one.opcode == load.opcode
            and one.operands[1].base not in changing
            and (one.line == load.line or one.operands[1] == load.operands[1])
            for one in code
        ):
            return True
    return False


@remembered
def can_end_by_itself(program: Program, latch: BasicBlock) -> bool:
    """Whether a way out of a loop depends on a counter or a clock, and not on memory alone."""
    inside = {one for member in latch.loop for one in member.code}

    def computes(one: Instruction) -> bool:
        return one in inside and one.name not in ("ld", "atom", "call")

    def feeding(one: Instruction) -> set[Instruction]:
        return program.dataflow.flowing_into(program.effects[one].sources, computes) & inside

    def reads_clock(one: Instruction) -> bool:
        code = program.module.code_under(one.operands[1]) if one.name == "call" else [one]
        return any(each.name == "mov" and each.operands[1] in CLOCKS for each in code)

    def counts(one: Instruction) -> bool:
        sources = feeding(one)
        return one in sources and all(map(computes, sources))

    members = {latch, *latch.loop}
    exits = [block.code[-1] for block in latch.loop if not members.issuperset(block.successors)]
    return any(reads_clock(one) or counts(one) for jump in exits for one in feeding(jump))


def decides_branch(program: Program, load: Instruction) -> bool:
    """Whether a branch depends on what it loads, as on a flag, or may do so elsewhere."""
    return load in _deciding(program)


@remembered
def _deciding(program: Program) -> set[Instruction]:
    """The instructions whose results flow into a branch, a call, a result or a shared scalar."""
    names = []
    for one, effect in program.effects.items():
        if one.name in ("bra", "brx", "call", "ret"):
            names += effect.sources
        elif one.name == "st" and one.has("shared") and _is_fixed(program, one.operands[0].base):
            names += [name for name in effect.sources if name != one.operands[0].base]
    return program.dataflow.flowing_into(names, lambda one: one.name not in ("ld", "atom"))


def _is_fixed(program: Program, base: str) -> bool:
    """Whether an address is a variable's own, and so the same for every thread."""
    writers = program.writers.get(base, [])
    return all(one.name == "mov" and not program.effects[one].sources for one in writers)


def starts_swap(program: Program, load: Instruction) -> bool:
    """Whether it only makes the first guess for a loop of compare-and-swap."""
    return load in _guessing(program)


@remembered
def _guessing(program: Program) -> set[Instruction]:
    names = []
    for one, effect in program.effects.items():
        if one.has("cas"):
            names.append(one.operands[2])
        elif one.name == "call" and any(
            inner.has("cas") for inner in program.module.code_under(one.operands[1])
        ):
            names += effect.sources  # a debug build calls atomicCAS
    return program.dataflow.flowing_into(names, lambda one: one.name in (*_REPACKS, "call"))


@remembered
def stores_alone(program: Program, store: Instruction) -> bool:
    """Whether it stores one number with none beside it, and so cannot be copying a struct."""
    if store.name != "st" or isinstance(store.operands[1], list):
        return False
    base, offset = store.operands[0]
    others = (one.operands[0] for one in program.effects if one.name == "st")
    return not any(other.base == base and other.offset != offset for other in others)
