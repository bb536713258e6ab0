"""Instructions among the lanes of a warp: shuffles, votes, matches and reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code, Collective
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.native import Variable, as_bits, count, take, traced
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.special import absent, present
from gpulib.emulator.values import BOOL, DTYPES, I32, LANE, Lane, Value, at, choose
from gpulib.faults import Fault, Line

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
WHOLE_WARP = np.int32(-1)


class AbsentLane(undefined.Origin):
    def fault(self, batch: Batch, lane: Lane, effect: str, other_line: Line | None) -> Fault:
        message = f"a shuffle read from a lane that took no part in it, and {effect}"
        return batch.fault("partial_warp", message, self.stack, lane, other_line=other_line)


def among_members(
    code: Code,
    instruction: Instruction,
    perform: Callable[..., None],
    *types: np.dtype,
    results: bool = True,
) -> None:
    """A collective of the lanes that the last operand names. Those that have exited are excused."""
    if not instruction.has("sync"):
        raise Unsupported
    names = instruction.operands[results:]
    sources = [code.operand(name, t) for name, t in zip(names, [*types, I32], strict=True)]
    targets = [code.target(name) for name in listed(instruction.operands[0])] if results else []
    members = sources[-1]

    def report_stranger(group: Group) -> None:
        masks = group.plain(members)
        lanes = np.arange(group.lanes.shape[1], dtype=I32)[None] & 31
        first = group.lanes.where(masks >> lanes & 1 == 0).first
        message = (
            f"lane {first[1] % 32} runs `{instruction.name}`, "
            f"but its mask {at(masks, first) % 2**32:#010x} leaves it out"
        )
        group.report("partial_warp", message, instruction, first)

    def complete(result: Operand, sources: list[Operand]) -> None:
        code.apply(lambda a, b: a & b == 0, [result], (absent, I32), (sources[-1], I32))

    if members != code.constant(WHOLE_WARP):
        code.require("a warp's mask", members)
        code.python_if(lambda mask: mask >> LANE & 1 == 0, report_stranger, (members, I32))
    code.collective(
        Collective(instruction, instruction.opcode, targets, sources, complete, perform)
    )


def _add(
    code: Code, function: Callable[..., Any], *types: np.dtype
) -> Callable[[list[Operand], list[Operand]], None]:
    """The `perform` of a function of the sources. It gets the members that take part, as bits."""

    def with_present(*values: Value) -> Any:
        return function(*values[:-2], values[-2] & values[-1])

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        code.apply(with_present, results, *zip(sources, [*types, I32], strict=True), (present, I32))

    return perform


@rule("activemask")
def active_mask(code: Code, instruction: Instruction) -> None:
    code.move(code.target(instruction.operands[0]), present)


def source_lanes(mode: str, thread: Value, operand: Value, packed: Value) -> tuple[Value, Value]:
    """The lane that each thread's shuffle reads, and whether that is the one that it asked for.

    `operand` is a lane, a distance or a mask to xor with. `packed` holds the bits of a lane's
    number that pick its segment of the warp, above the last lane that may be read.
    """
    lane, operand, segment = thread & 31, operand & 31, packed >> 8 & 31
    bound = lane & segment | packed & 31 & ~segment
    if mode == "idx":
        source = lane & segment | operand & ~segment
    elif mode == "bfly":
        source = lane ^ operand
    else:
        source = lane - operand if mode == "up" else lane + operand
    valid = source >= bound if mode == "up" else source <= bound
    return np.where(valid, source, lane), valid


@rule("shfl", "sync up down bfly idx")
def shuffle(code: Code, instruction: Instruction) -> None:
    mode = instruction.which("up", "down", "bfly", "idx")

    def exchange(value: Value, operand: Value, packed: Value, members: Value) -> list[Value]:
        source, valid = source_lanes(mode, traced(LANE), operand, packed)
        return [members >> source & 1 == 0, take(value, source), valid]

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        lost = code.temporary(1)

        def make_undefined(group: Group) -> None:
            lanes = group.lanes.where(group.plain(lost, BOOL))
            origin = AbsentLane(lanes, group.stack(instruction))
            group.batch.observers.undefined_made(group, instruction, origin)
            group.part(lanes).put(results[0], undefined.arbitrary(I32))

        code.require("a shuffle's lane", *sources[1:3])
        _add(code, exchange, I32, I32, I32)([lost, *results], sources)
        code.python_if(lambda is_lost: is_lost, make_undefined, (lost, BOOL))

    among_members(code, instruction, perform, I32, I32, I32)


@rule("vote", "sync all any uni ballot")
def vote(code: Code, instruction: Instruction) -> None:
    def outcome(condition: Value, members: Value) -> Value:
        ayes = as_bits(condition).astype(I32) & members
        if instruction.has("ballot"):
            return ayes
        if instruction.has("any"):
            return ayes != 0
        return (ayes == members) | (ayes == 0) & instruction.has("uni")

    among_members(code, instruction, _add(code, outcome, BOOL), BOOL)


@rule("elect", "sync")
def elect(code: Code, instruction: Instruction) -> None:
    def lowest(members: Value) -> list[Value]:
        leader = np.bitwise_count((members & -members) - 1).astype(I32)
        return [leader, leader == LANE]

    among_members(code, instruction, _add(code, lowest))


@rule("match", "sync any all")
def match(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]

    def find_peers(value: Value, members: Value) -> list[Value]:
        equal = Variable(np.zeros(32, I32))
        for lane in count(32):
            equal.set(equal | (value == take(value, lane)).astype(I32) << lane.astype(I32))
        peers = equal & members
        return [peers] if instruction.has("any") else [peers * (peers == members), peers == members]

    def perform(results: list[Operand], sources: list[Operand]) -> None:
        code.require("a match", sources[0])
        _add(code, find_peers, dtype)(results, sources)

    among_members(code, instruction, perform, dtype)


@rule("redux", f"sync {' '.join(REDUCTIONS)}")
def reduce_warp(code: Code, instruction: Instruction) -> None:
    name, dtype = instruction.which(*REDUCTIONS), DTYPES[instruction.types[0]]
    limits = np.iinfo(dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": -1}.get(name, 0)

    def total(value: Value, members: Value) -> Value:
        result = Variable(traced(neutral, dtype, 32))
        for lane in count(32):
            takes_part = members >> lane.astype(I32) & 1 != 0
            result.set(choose(takes_part, REDUCTIONS[name](result, take(value, lane)), result))
        return result.get()

    among_members(code, instruction, _add(code, total, dtype), dtype)
