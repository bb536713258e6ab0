"""The parameters and the variables through which a kernel's accesses reach global memory."""

from collections.abc import Callable, Iterable

from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.dataflow import Pointers
from gpulib.emulator.ptx.parse import Address, Instruction

_ON_CHIP = ("shared", "shared::cta", "local", "param")


def _global_address(instruction: Instruction) -> list[str]:
    """The register with its address in global memory, which comes last for a copy."""
    bases = [operand.base for operand in instruction.operands if isinstance(operand, Address)]
    return bases[-1:]


@remembered
def accessed_through(program: Program, instruction: Instruction) -> Pointers:
    return program.dataflow.pointers(_global_address(instruction))


def reached_by(counts: Callable[[Instruction], bool], programs: Iterable[Program]) -> Pointers:
    """What the instructions that count, in any of a kernel's functions, can reach."""
    found = Pointers()
    for program in programs:
        names = [name for one in filter(counts, program.effects) for name in _global_address(one)]
        its = program.dataflow.pointers(names)
        calls = (one.operands[1] for one in program.effects if one.name == "call")
        found.unknown |= its.unknown or any(target in program.slots for target in calls)
        found.parameters |= its.parameters
        found.variables |= its.variables
    return found


def may_write_global(one: Instruction) -> bool:
    stores = one.name in ("st", "atom", "red") or one.name == "wmma" and one.has("store")
    return stores and not one.which(*_ON_CHIP)


def is_device_atomic(instruction: Instruction) -> bool:
    return instruction.name in ("atom", "red") and not instruction.has("cta")


def may_race_in_global(one: Instruction) -> bool:
    """Any access there, but for an atomic of the whole device."""
    is_on_chip = one.which(*_ON_CHIP) and not one.has("global")
    return not (is_on_chip or is_device_atomic(one))
