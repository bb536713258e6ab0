"""The parameters and the variables through which a kernel's accesses reach global memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpulib.emulator.idioms import remembered
from gpulib.emulator.ptx.dataflow import Pointers
from gpulib.emulator.ptx.parse import Address, Instruction

if TYPE_CHECKING:
    from gpulib.emulator.memory import Region
    from gpulib.emulator.program import Program
    from gpulib.emulator.run import KernelRun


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
def _accessed_without_atomics(program: Program) -> Pointers:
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


def may_write(run: KernelRun, region: Region) -> bool:
    """False if no store or atomic of the launch's kernel is seen to lead to this allocation."""
    return _may_reach(run, map(written_through, run.kernel.programs), region)


def only_atomics_reach(run: KernelRun, region: Region) -> bool:
    """As for a histogram: all that can touch the allocation is atomic for the whole device."""
    return not _may_reach(run, map(_accessed_without_atomics, run.kernel.programs), region)


def _may_reach(run: KernelRun, of_programs: Iterable[Pointers], region: Region) -> bool:
    for pointers in of_programs:
        if pointers.unknown or region.name in pointers.variables:
            return True
        for start in pointers.parameters:
            address = int.from_bytes(run.parameters[start : start + 8], "little")
            if run.module.heap.find(address) is region:
                return True
    return False
