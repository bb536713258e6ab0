"""The tags of each kind of instruction's results. A short list means that the rest have none."""

from __future__ import annotations

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.checks.nan import products
from gpulib.emulator.checks.nan.origins import Operation, suspicion
from gpulib.emulator.checks.nan.step import COPIES, TaggedStep, register_key
from gpulib.emulator.checks.nan.tags import (
    IN_BYTE,
    NO_TAG,
    Tagged,
    Tags,
    bytes_in,
    earlier,
    inherited,
    inherited_in_warp,
    numbers_in,
    pieces_of,
)
from gpulib.emulator.instructions.matrix import fragments_of
from gpulib.emulator.instructions.rounding import FORMATS, FP8
from gpulib.emulator.instructions.warp import source_lanes
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import BOOL, I32, Value, spread

ARITHMETIC = (
    *("add", "sub", "mul", "div", "fma", "mad", "abs", "neg", "min", "max", "copysign", "cvt"),
    *("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"),
)
FROM_MEMORY = ("ld", "ldu", "atom", "wmma", "ldmatrix")

Loaded = list[tuple[int, Tagged]]  # what an instruction found in memory, by a vector's element


def of_results(step: TaggedStep, results: list[Value], loaded: Loaded) -> list[Tags]:
    instruction = step.instruction
    if converts_fp8(instruction):
        return [_with_fp8(step)]
    if instruction.name in ARITHMETIC and is_floating(instruction):
        return [_arithmetic(step, results[0])]
    if instruction.name == "mma" or instruction.has("mma"):
        return _product(step, results)
    if instruction.name in FROM_MEMORY:
        return _load(step, results, loaded)
    return _move(step, results)


def is_floating(instruction: Instruction) -> bool:
    return instruction.types[0].removesuffix("x2") in FORMATS


def converts_fp8(instruction: Instruction) -> bool:
    return instruction.name == "cvt" and any(kind[:4] in FP8 for kind in instruction.types)


def _with_fp8(step: TaggedStep) -> Tags:
    """Such a conversion makes no NaN, and an infinity becomes the largest number."""
    kind, sources = step.instruction.types[1], step.instruction.operands[1:]
    if kind[:4] in FP8:
        return {
            n: one.tag for n, one in enumerate(bytes_in(step.operand(sources[0]), kind[:4])[:2])
        }
    tag = NO_TAG
    for name in sources:
        for number in numbers_in(step.operand(name), kind).values():
            tag = earlier(tag, np.where(number.tag > 0, number.tag | IN_BYTE, NO_TAG))
    return {0: tag}


def _arithmetic(step: TaggedStep, result: Value) -> Tags:
    instruction = step.instruction
    result_type, source_type = instruction.types[0], instruction.types[-1]
    tags: Tags = {}
    for piece, (value, _) in numbers_in(Tagged(result, {}), result_type).items():
        if np.isfinite(value).all():
            continue
        sources = map(step.operand, instruction.operands[1:])
        numbers = [list(numbers_in(source, source_type).values()) for source in sources]
        if source_type.endswith("x2"):
            operands = [halves[piece] for halves in numbers]
        elif result_type.endswith("x2"):  # a conversion, whose first operand is the top half
            operands = numbers[1 - piece]
        else:
            operands = [number for (number,) in numbers]
        operation = Operation(instruction.name, result_type.removesuffix("x2"), operands)
        tags[piece] = step.follow(step.group.lanes, value, operation)
    return tags


def _product(step: TaggedStep, results: list[Value]) -> list[Tags]:
    product, lanes = fragments_of(step.instruction), step.group.lanes
    if product.result.kind not in FORMATS:
        return []
    elements = products.elements_of(product.result, [Tagged(value, {}) for value in results])
    if all(np.isfinite(element.number.value).all() for element in elements):
        return []
    sources = [
        [step.operand(name, fragment.word) for name in listed(operand)]
        for fragment, operand in zip(product[1:], step.instruction.operands[1:], strict=True)
    ]
    tags: list[Tags] = [{} for _ in results]
    each_operands = products.operands_of(product, sources, lanes.shape)
    for (register, piece, number), operands in zip(elements, each_operands, strict=True):
        operation = Operation("mma", product.result.kind, operands)
        tags[register][piece] = step.follow(lanes, number.value, operation)
    return tags


def _load(step: TaggedStep, results: list[Value], loaded: Loaded) -> list[Tags]:
    instruction, pieces = step.instruction, pieces_of(found for _, found in loaded)
    if instruction.name == "ldmatrix":
        return [inherited_in_warp(result, pieces, step.group.lanes) for result in results]
    if instruction.name == "wmma" or len(results) != len(listed(instruction.operands[0])):
        return [inherited(result, pieces) for result in results]
    return [
        inherited(result, pieces_of(found for element, found in loaded if element == position))
        for position, result in enumerate(results)
    ]


def _move(step: TaggedStep, results: list[Value]) -> list[Tags]:
    instruction = step.instruction
    names = [name for operand in instruction.operands[1:] for name in listed(operand)]
    sources = (
        list(map(step.operand, names)) if instruction.name in COPIES else step.in_registers(names)
    )
    if not any(source.tags for source in sources):
        return []
    if instruction.name == "selp":
        condition = step.read(instruction.operands[3], BOOL)
        return [_selected(condition, sources[0].tags, sources[1].tags)]
    if instruction.name == "shfl":
        return [_shuffled(step, sources[0].tags)]
    if instruction.name == "movmatrix":
        return [inherited_in_warp(results[0], pieces_of(sources), step.group.lanes)]
    if instruction.name == "mov" and len(sources) == len(results):
        return [sources[0].tags]
    return [inherited(result, pieces_of(sources)) for result in results]


def _selected(condition: Value, if_true: Tags, if_false: Tags) -> Tags:
    return {
        piece: np.where(condition, if_true.get(piece, NO_TAG), if_false.get(piece, NO_TAG))
        for piece in if_true.keys() | if_false.keys()
    }


def _shuffled(step: TaggedStep, tags: Tags) -> Tags:
    instruction, shape = step.instruction, step.group.lanes.shape
    thread, mode = (
        np.arange(shape[1], dtype=I32)[None],
        instruction.which("up", "down", "bfly", "idx"),
    )
    operand, packed = (step.read(name, I32) for name in instruction.operands[2:4])
    lane, _ = source_lanes(mode, thread, operand, packed)
    source = spread(np.minimum((thread & ~31) + lane, shape[1] - 1), shape)
    return {
        piece: np.take_along_axis(spread(tag, shape), source, axis=1) for piece, tag in tags.items()
    }


def pass_arguments(step: TaggedStep) -> None:
    depth = step.group.depth
    for position, name in enumerate(step.instruction.operands[2]):
        tags = step.tags.get(step.key(name), {})
        step.tags.assign((depth + 1, position), tags, step.group.lanes)


def pass_results(step: TaggedStep) -> None:
    *outer, caller = step.group.callers
    targets, names = caller.instruction.operands[0], step.instruction.operands[0]
    for target, name in zip(targets, names, strict=False):
        tags = step.tags.get(step.key(name), {})
        step.tags.assign(register_key(caller.program, len(outer), target), tags, step.group.lanes)


def of_stored(step: TaggedStep, element: int, value: Value) -> Tags:
    instruction = step.instruction
    if instruction.name not in ("st", "wmma", "stmatrix"):  # the others store no register
        return {}
    names = listed(instruction.operands[1])
    if instruction.name == "stmatrix":
        return inherited_in_warp(value, pieces_of(step.in_registers(names)), step.group.lanes)
    if instruction.name == "st":
        names = [names[element]]
    return inherited(value, pieces_of(step.in_registers(names)))


def of_atomic(step: TaggedStep, access: MemoryAccess, old: Tagged, new: Value) -> Tags:
    """The tags of what an atomic leaves in memory."""
    instruction, lanes = step.instruction, access.lanes
    kind = instruction.types[0]
    term = step.operand(instruction.operands[-2 if instruction.has("L2::cache_hint") else -1])
    if not (instruction.has("add") and is_floating(instruction)):
        return inherited(new, pieces_of([old, term]))
    olds, terms = numbers_in(old, kind), numbers_in(term, kind)
    tags: Tags = {}
    for piece, (total, _) in numbers_in(Tagged(new, {}), kind).items():
        if np.isfinite(total).all():
            continue
        # Of the lanes that meet at an address, the one with the most suspect term answers for all.
        order = np.argsort(-lanes.pick(suspicion(terms[piece])), kind="stable")
        addresses, first = np.unique(access.flat_index()[order], return_index=True)
        answers = np.zeros(lanes.count, bool)
        answers[order[first]] = True
        operation = Operation("atom", kind.removesuffix("x2"), [olds[piece], terms[piece]])
        tag = step.follow(lanes.where(lanes.place(answers)), total, operation)
        by_address = lanes.pick(tag)[order[first]]
        tags[piece] = lanes.place(by_address[addresses.searchsorted(access.flat_index())])
    return tags
