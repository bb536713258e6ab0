"""Logic, shifts and bit fields. NumPy's shifts, like PTX's, give 0 or the sign past the width."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from gpulib.emulator.code import Code
from gpulib.emulator.native import highest_bit, reverse_bits
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.rules import rule
from gpulib.emulator.values import DTYPES, I32, U32, U64, UNSIGNED, Value, choose, join, unsigned

LOGIC: dict[str, Callable[..., Value]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
    "popc": lambda a: np.bitwise_count(unsigned(a)).astype(I32),
    "clz": lambda a: (8 * a.itemsize - 1 - highest_bit(a)).astype(I32),
    "brev": reverse_bits,
}
# For each `prmt` mode and selector, the four source bytes as nibbles.
PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _ones(count: Value, dtype: np.dtype) -> Value:
    return ~(~dtype.type(0) << count.astype(dtype))


@rule(" ".join(LOGIC))
def logic(code: Code, instruction: Instruction) -> None:
    types = [DTYPES[instruction.types[0]]] * (len(instruction.operands) - 1)
    return code.compute(instruction, LOGIC[instruction.name], *types)


@rule("lop3")
def lookup_logic(code: Code, instruction: Instruction) -> None:
    def apply(a: Value, b: Value, c: Value, table: Value) -> Value:
        terms = (
            (a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) & -(table >> n & 1)
            for n in range(8)
        )
        return reduce(operator.or_, terms)

    return code.compute(instruction, apply, I32, I32, I32, I32)


@rule("shl shr")
def shift(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]
    apply = operator.lshift if instruction.name == "shl" else operator.rshift
    if instruction.name == "shr" and instruction.types[0][0] == "b":
        dtype = UNSIGNED[dtype.itemsize]
    if (
        instruction.operands[2].isdigit()
        and int(instruction.operands[2]) < 64
        or dtype.itemsize == 4
    ):
        return code.compute(instruction, apply, dtype, dtype)
    return code.compute(
        instruction, lambda a, b: apply(a, np.minimum(b, 64).astype(dtype)), dtype, U32
    )


@rule("shf", "l r clamp wrap")
def funnel_shift(code: Code, instruction: Instruction) -> None:
    def apply(low: Value, high: Value, count: Value) -> Value:
        count = np.minimum(count, 32) if instruction.has("clamp") else count & 31
        if instruction.has("l"):
            return high << count | low >> 32 - count
        return high << 32 - count | low >> count

    return code.compute(instruction, apply, U32, U32, U32)


@rule("bfind", "shiftamt")
def find_top_bit(code: Code, instruction: Instruction) -> None:
    def apply(a: Value) -> Value:
        position = highest_bit(choose(a < 0, ~a, a)).astype(I32)
        if instruction.has("shiftamt"):
            return choose(position < 0, position, 8 * a.itemsize - 1 - position)
        return position

    return code.compute(instruction, apply, DTYPES[instruction.types[0]])


@rule("fns")
def find_nth_bit(code: Code, instruction: Instruction) -> None:
    def apply(mask: Value, base: Value, offset: Value) -> Value:
        found, left = np.int32(-1), np.maximum(abs(offset), 1)
        for distance in range(32):
            position = base + distance * np.sign(offset)
            hit = mask >> unsigned(position) & 1 == 1
            left = left - hit
            found = choose(hit & (left == 0), position, found)
        return found

    return code.compute(instruction, apply, U32, I32, I32)


@rule("bfe")
def extract_field(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]

    def apply(a: Value, start: Value, length: Value) -> Value:
        start, length = (start & 255).astype(dtype), (length & 255).astype(dtype)
        mask = _ones(length, dtype)
        field = a >> start & mask
        if dtype.kind == "u":
            return field
        return field | ~mask * (a >> start + length - 1 & 1) * (length != 0)

    return code.compute(instruction, apply, dtype, U32, U32)


@rule("bfi")
def insert_field(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]

    def apply(field: Value, into: Value, start: Value, length: Value) -> Value:
        start = (start & 255).astype(dtype)
        mask = _ones(length & 255, dtype) << start
        return into & ~mask | field << start & mask

    return code.compute(instruction, apply, dtype, dtype, U32, U32)


@rule("bmsk szext", "clamp wrap")
def mask_or_extend(code: Code, instruction: Instruction) -> None:
    dtype = DTYPES[instruction.types[0]]

    def limited(count: Value) -> Value:
        return np.minimum(count, 32) if instruction.has("clamp") else count & 31

    def extend(a: Value, count: Value) -> Value:
        spare = (32 - limited(count)).astype(dtype)
        return a << spare >> spare

    if instruction.name == "szext":
        return code.compute(instruction, extend, dtype, U32)
    return code.compute(instruction, lambda a, b: _ones(limited(b), U32) << limited(a), U32, U32)


@rule("prmt", " ".join(PERMUTATIONS))
def permute(code: Code, instruction: Instruction) -> None:
    table = PERMUTATIONS[instruction.modifiers[0]] if instruction.modifiers else ()

    def apply(a: Value, b: Value, selector: Value) -> Value:
        choice = selector & 3
        for number, nibbles in enumerate(table):
            selector = np.where(choice == number, nibbles, selector)
        source, octets = unsigned(join(a, b)), []
        for position in range(4):
            nibble = selector >> 4 * position
            octet = (source >> (8 * (nibble & 7)).astype(U64)).astype(np.int8)
            octets.append(choose(nibble & 8 != 0, octet >> 7, octet))
        return join(*octets)

    return code.compute(instruction, apply, U32, U32, U32)
