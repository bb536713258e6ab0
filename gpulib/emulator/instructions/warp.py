"""Instructions among the lanes of a warp: shuffles, votes, matches and reductions."""

from collections.abc import Callable

import numpy as np

from gpulib.emulator import undefined
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.program import Action, Collective, Program, Registers, Unsupported, rule
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.special import thread_numbers
from gpulib.emulator.values import BOOL, DTYPES, I32, Lane, Value, at, choose, spread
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


def by_warp(value: Value, threads: int) -> np.ndarray:
    """A value as [..., block, warp, lane], with zeros for lanes past the block's end."""
    outer = value.shape[:-1] or (1,)
    if threads % 32 or value.shape[-1:] != (threads,):
        padded = np.zeros((*outer, -(-threads // 32) * 32), value.dtype)
        padded[..., :threads] = value
        value = padded
    return value.reshape(*outer, -1, 32)


def by_thread(value: np.ndarray, threads: int) -> np.ndarray:
    """The inverse of `by_warp`. One value for a warp goes to each of its lanes."""
    return spread(value, (*value.shape[:-1], 32)).reshape(*value.shape[:-2], -1)[..., :threads]


def _pack(flags: np.ndarray) -> np.ndarray:
    return np.packbits(np.ascontiguousarray(flags), axis=-1, bitorder="little").view(I32)


def ballot(condition: Value, threads: int) -> np.ndarray:
    """For each thread, the lanes of its warp in which the condition holds, as bits."""
    return by_thread(_pack(by_warp(condition, threads)), threads)


def among_members(
    program: Program,
    instruction: Instruction,
    perform: Callable[..., list[Value]],
    *types: np.dtype,
    results: bool = True,
) -> Collective:
    """A collective of the lanes that the last operand names. Those that have exited are excused."""
    if not instruction.has("sync"):
        raise Unsupported
    names = instruction.operands[results:]
    inputs = [program.reader(name, t) for name, t in zip(names, [*types, I32], strict=True)]
    targets = [program.target(name) for name in listed(instruction.operands[0])] if results else []

    def complete(group: Group, absent: Value, *values: Value) -> Value:
        members = undefined.require(group, instruction, values[-1], "a warp's mask")
        threads = group.lanes.shape[1]
        if members.ndim or members != -1:
            strangers = group.lanes.where(members >> (thread_numbers(threads) & 31) & 1 == 0)
            if strangers.count:
                mask, lane = at(members, strangers.first) % 2**32, strangers.first[1] % 32
                name = instruction.name
                message = f"lane {lane} runs `{name}`, but its mask {mask:#010x} leaves it out"
                group.report("partial_warp", message, instruction, strangers.first)
        return ballot(absent, threads) & members == 0 if absent.ndim else np.True_

    def run(group: Group, *values: Value) -> list[Value]:
        return perform(group, *values[:-1], undefined.simplify(values[-1], group.lanes))

    return Collective(instruction, instruction.opcode, inputs, targets, complete, run)


def _present(group: Group, members: Value) -> Value:
    """The members that take part, as bits."""
    lanes = group.lanes
    if lanes.full and not lanes.shape[1] % 32:
        return members
    return members & ballot(lanes.mask, lanes.shape[1])


@rule("activemask")
def active_mask(program: Program, instruction: Instruction) -> Action:
    out = program.target(instruction.operands[0])

    def step(registers: Registers, group: Group) -> None:
        registers[out] = _present(group, np.int32(-1))

    return step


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
def shuffle(program: Program, instruction: Instruction) -> Collective:
    mode = instruction.which("up", "down", "bfly", "idx")

    def perform(
        group: Group, value: Value, operand: Value, packed: Value, members: Value
    ) -> list[Value]:
        operand = undefined.require(group, instruction, operand, "a shuffle's lane")
        packed = undefined.require(group, instruction, packed, "a shuffle's lane")
        shape = group.lanes.shape
        thread = thread_numbers(shape[1])
        source, valid = source_lanes(mode, thread, operand, packed)
        if value.ndim and value.shape[-1] > 1:
            index = np.minimum((thread & ~31) + source, shape[1] - 1)
            if len(index) == 1:
                value = value.take(index[0], axis=-1)
            else:
                whole = spread(value, (*value.shape[:-2], *shape))
                value = whole[..., np.arange(shape[0])[:, None], index]
        present = _present(group, members)
        if present.ndim or present != -1:
            lost = group.lanes.where(present >> source & 1 == 0)
            if lost.count:
                origin = AbsentLane(lost, group.stack(instruction))
                group.batch.observers.undefined_made(group, instruction, origin)
                value = choose(lost.mask, undefined.arbitrary(I32), value)
        return [value, valid]

    return among_members(program, instruction, perform, I32, I32, I32)


@rule("vote", "sync all any uni ballot")
def vote(program: Program, instruction: Instruction) -> Collective:
    def perform(group: Group, condition: Value, members: Value) -> list[Value]:
        present = _present(group, members)
        ayes = ballot(condition, group.lanes.shape[1]) & present
        if instruction.has("ballot"):
            return [ayes]
        if instruction.has("any"):
            return [ayes != 0]
        return [(ayes == present) | (ayes == 0) & instruction.has("uni")]

    return among_members(program, instruction, perform, BOOL)


@rule("match", "sync any all")
def match(program: Program, instruction: Instruction) -> Collective:
    def perform(group: Group, value: Value, members: Value) -> list[Value]:
        threads, present = group.lanes.shape[1], _present(group, members)
        warps = by_warp(undefined.require(group, instruction, value, "a match"), threads)
        equal = _pack(warps[..., :, None] == warps[..., None, :])[..., 0]
        peers = by_thread(equal, threads) & present
        return [peers] if instruction.has("any") else [peers * (peers == present), peers == present]

    return among_members(program, instruction, perform, DTYPES[instruction.types[0]])


@rule("redux", f"sync {' '.join(REDUCTIONS)}")
def reduce_warp(program: Program, instruction: Instruction) -> Collective:
    name, dtype = instruction.which(*REDUCTIONS), DTYPES[instruction.types[0]]
    limits, reduce = np.iinfo(dtype), REDUCTIONS[name].reduce
    neutral = dtype.type({"min": limits.max, "max": limits.min, "and": -1}.get(name, 0))

    def perform(group: Group, value: Value, members: Value) -> list[Value]:
        threads, present = group.lanes.shape[1], _present(group, members)
        rows = by_warp(value, threads)[..., None, :]
        if present.ndim or present != -1:
            takes_part = by_warp(present, threads)[..., None] >> np.arange(32, dtype=I32) & 1
            rows = np.where(takes_part, rows, neutral)
        return [by_thread(reduce(rows, axis=-1, dtype=dtype), threads)]

    return among_members(program, instruction, perform, dtype)
