"""Barriers in shared memory. A phase ends when all arrivals, and all expected bytes, have come."""

from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import AccessSite, Pointer
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.instructions.moves import SCOPES, SPACES, pointer_to, space_of
from gpulib.emulator.ptx.parse import Address, Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.values import I32, I64, Value, choose

# From the lowest bit up: the arrivals pending, those of each phase, the bytes pending, the phase.
COUNT, BYTES = 1 << 20, 1 << 21
BYTES_AT, PHASE_AT = 40, 61


class BarrierState(NamedTuple):
    phase: int  # modulo 8
    pending: int
    arrivals: int
    nbytes: int  # that are still expected. Negative if more have come

    @classmethod
    def of(cls, word: int) -> "BarrierState":
        nbytes = ((word >> BYTES_AT) + BYTES // 2) % BYTES - BYTES // 2
        return cls(word >> PHASE_AT & 7, word % COUNT, word // COUNT % COUNT, nbytes)


def advance(state: Value, arrivals: Value, nbytes: Value) -> Value:
    """After so many arrivals, and with so many more bytes expected."""
    expected = (state >> BYTES_AT) + nbytes & BYTES - 1
    state = (state & ~(BYTES - 1 << BYTES_AT) | expected << BYTES_AT) - arrivals
    next_phase = state + (1 << PHASE_AT) + (state >> 20 & COUNT - 1)
    return choose((state & COUNT - 1 == 0) & (expected == 0), next_phase, state)


def add_arrival(
    code: Code, instruction: Instruction, pointer: Pointer, arrivals: Operand, nbytes: Operand
) -> Operand:
    """Gives the state before it."""

    def arrive(span: Any, state: Value, arrivals: Value, nbytes: Value) -> Value:
        return advance(state - arrivals * COUNT * instruction.has("arrive_drop"), arrivals, nbytes)

    site = AccessSite(instruction, space_of(instruction), I64, 1, "atomic", is_barrier=True)
    code.hook("steps_at_fence", instruction, "cta")
    return access.update(code, site, pointer, arrive, [arrivals, nbytes], looks=True)


@rule(
    "mbarrier",
    "init inval arrive arrive_drop noComplete test_wait try_wait parity expect_tx complete_tx "
    f"{SPACES} {SCOPES}",
)
def memory_barrier(code: Code, instruction: Instruction) -> None:
    position = next(n for n, one in enumerate(instruction.operands) if isinstance(one, Address))
    address, *rest = instruction.operands[position:]
    site = AccessSite(instruction, space_of(instruction), I64, 1, "atomic", is_barrier=True)
    waits = instruction.which("test_wait", "try_wait")
    wide = waits and not instruction.has("parity")
    default = "0" if instruction.name == "cp" and not instruction.has("noinc") else "1"
    given, pointer = code.temporary(8), pointer_to(code, address)
    code.move(given, code.operand(rest[0] if rest else default, I64 if wide else I32))
    code.require("a barrier", given)
    out = code.target(instruction.operands[0] if position else "_")

    def has_passed(state: Value, given: Value) -> Value:
        phase = state >> PHASE_AT
        return phase != given >> PHASE_AT if wide else phase & 1 != given & 1

    if instruction.has("init"):
        state = code.result_of(lambda expected: expected * (COUNT + 1), 8, (given, I64))
        access.store(code, site, pointer, [state])
    elif waits or instruction.has("inval"):
        state = code.temporary(8)
        access.load(code, site, pointer, [state])
        code.require("a barrier", state)
        code.apply(has_passed, [out], (state, I64), (given, I64))
    else:
        arrivals, nbytes = given, code.constant(np.int64(0))
        if instruction.which("expect_tx", "complete_tx"):
            arrives = instruction.which("arrive", "arrive_drop")
            arrivals, nbytes = code.constant(np.int64(bool(arrives))), given
        if instruction.has("complete_tx"):
            nbytes = code.result_of(np.negative, 8, (given, I64))
        code.move(out, add_arrival(code, instruction, pointer, arrivals, nbytes))
