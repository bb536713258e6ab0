"""The parameters and the variables through which a kernel's accesses reach global memory."""

from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.dataflow import Pointers
from gpulib.emulator.ptx.parse import Address, Instruction


def _global_address(instruction: Instruction) -> list[str]:
    """The register with its address in global memory, which comes last for a copy."""
    bases = [operand.base for operand in instruction.operands if isinstance(operand, Address)]
    return bases[-1:]


@remembered
def accessed_through(program: Program, instruction: Instruction) -> Pointers:
    return program.dataflow.pointers(_global_address(instruction))


@remembered
def written_through(program: Program) -> Pointers:
    """What the function's stores and atomics can reach in global memory."""
    names = []
    for one in program.effects:
        stores = one.name in ("st", "atom", "red") or one.name == "wmma" and one.has("store")
        if stores and not one.which("shared", "shared::cta", "local", "param"):
            names += _global_address(one)
    return _with_unknown_calls(program, program.dataflow.pointers(names))


def is_device_atomic(instruction: Instruction) -> bool:
    return instruction.name in ("atom", "red") and not instruction.has("cta")


@remembered
def accessed_without_atomics(program: Program) -> Pointers:
    names = []
    for one in program.effects:
        on_chip = one.which("shared", "shared::cta", "local", "param") and not one.has("global")
        if not (on_chip or is_device_atomic(one)):
            names += _global_address(one)
    return _with_unknown_calls(program, program.dataflow.pointers(names))


def _with_unknown_calls(program: Program, found: Pointers) -> Pointers:
    calls = (one.operands[1] for one in program.effects if one.name == "call")
    found.unknown |= any(target in program.slots for target in calls)  # to any function
    return found
