"""Chooses the build and the blocks to run again, and gives a fault its thread's variables."""

from __future__ import annotations

from dataclasses import replace

from gpulib.emulator.debugger.hooks import hooks_of
from gpulib.emulator.debugger.witness import Witness
from gpulib.emulator.idioms import polls
from gpulib.emulator.module import PtxModule
from gpulib.emulator.rerun import RerunTooSlow, run_again
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import KernelRun, warning_key
from gpulib.faults import CompileError, Dim3, EmulatorRefusal, Fault

SECONDS_FOR_A_FAULT = 5.0  # of CPU time; a fault's variables are not worth a longer wait


def build_with_variables(run: KernelRun) -> PtxModule | None:
    """A build of the launched kernel that describes its variables, if the emulator can run one."""
    try:
        module = run.module.debug_build or run.module
        program = module.kernel(run.kernel.program.function.name).program
    except (CompileError, EmulatorRefusal):
        return None
    return module if hooks_of(program).has_variables else None


def blocks_communicate(run: KernelRun) -> bool:
    """Whether a block may learn something from another, so that none can be run alone."""
    return any(
        polls(program, instruction) and not instruction.which("shared", "shared::cta", "local")
        for program in run.kernel.programs
        for instruction in program.effects
        if instruction.name != "call"
    )


def flat_number(index: Dim3, extent: Dim3) -> int:
    """A block's or a thread's number, with x running fastest."""
    return index[0] + extent[0] * (index[1] + extent[1] * index[2])


def is_same_fault(fault: Fault, again: Fault | None) -> bool:
    def essence(fault: Fault) -> tuple[object, ...]:
        offset = fault.access.offsets[0] if fault.access else None
        who: object = fault.cuda_line, fault.block, fault.thread
        if fault.other_thread:  # a race's accesses may come in the other order, from other threads
            who = {(fault.cuda_line, fault.block), (fault.other_line, fault.other_block)}
        return fault.kind, offset, who  # Numba gives a shared array another name in each build

    return again is not None and essence(fault) == essence(again)


def _lost_its_line(fault: Fault, again: Fault) -> bool:
    """The optimiser splits a 64-bit division into a quick case and a slow one, with no line."""
    if fault.kind != "division_by_zero" or fault.cuda_line == again.cuda_line:
        return False
    return is_same_fault(replace(fault, cuda_line=again.cuda_line), again)


def with_variables(rewind: Rewind, fault: Fault) -> Fault:
    """A fault or a warning with its thread's variables, if the debug build gives the same."""
    run = rewind.run
    if not (run and rewind.is_complete and fault.cuda_line and fault.block and fault.thread):
        return fault
    if fault.kind == "deadlock" and run.kernel.polls:  # it takes a GPU full of blocks to see again
        return fault
    # Only a second run follows constant infinities, so a NaN has one even without variables.
    build = build_with_variables(run) or (run.module if fault.kind == "nan" else None)
    if build is None:
        return fault
    blocks = [flat_number(index, run.grid) for index in (fault.block, fault.other_block) if index]
    witness = Witness(blocks[0], flat_number(fault.thread, run.block), fault.cuda_line)
    chosen = None if blocks_communicate(run) else blocks
    try:
        again = run_again(
            rewind, build, [witness], chosen, SECONDS_FOR_A_FAULT, stop_at=warning_key(fault)
        )
    except (RerunTooSlow, CompileError, EmulatorRefusal):
        return fault
    if again and _lost_its_line(fault, again):
        placed = replace(fault, cuda_line=again.cuda_line, cuda_stack=again.cuda_stack)
        return with_variables(rewind, replace(placed, message=again.message))
    if again is None or not is_same_fault(fault, again):
        return fault
    if fault.kind == "nan":  # this build knows the maths functions by name
        fault = replace(fault, message=again.message, other_line=again.other_line)
    return replace(fault, variables=witness.variables(fault.kind) or None)
