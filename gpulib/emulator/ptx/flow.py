"""A function's control flow: its blocks, the order to run them in, and which registers are live."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulib.emulator.ptx.lower import LoweredCode
from gpulib.emulator.ptx.parse import Address, Instruction, names_in
from gpulib.faults import CompileError

JUMPS = ("bra", "brx", "ret", "exit", "trap", "call")
_TENSOR_CORES = ("wmma", "mma", "ldmatrix", "stmatrix", "movmatrix", "wgmma")
COLLECTIVES = ("bar", "barrier", "shfl", "vote", "match", "redux", "elect", *_TENSOR_CORES)
_NO_RESULT = ("bra", "brx", "ret", "bar", "barrier", "nanosleep", "cp", "pmevent", "setmaxnreg")


@dataclass(eq=False)
class BasicBlock:
    """Instructions that run straight through. One that waits for other threads stands alone."""

    code: list[Instruction] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)  # the one fallen into comes last
    rank: int = 0  # of the threads that can run, those at the lowest rank go first
    live: set[str] = field(default_factory=set)  # the registers that matter on entry
    loop: list["BasicBlock"] = field(default_factory=list)  # in the empty block that closes a loop


class Effect(NamedTuple):
    """The registers that an instruction writes, and those that it reads."""

    results: list[str]
    sources: list[str]


def is_collective(instruction: Instruction) -> bool:
    return instruction.name in COLLECTIVES or instruction.has("cp_fenceproxy")


def has_result(instruction: Instruction) -> bool:
    """Whether it writes its first operand."""
    if not instruction.operands or isinstance(instruction.operands[0], Address):
        return False
    return instruction.name not in _NO_RESULT or instruction.has("red")


def effects(instruction: Instruction, registers: Container[str]) -> Effect:
    operands = instruction.operands
    results = int(has_result(instruction))
    return Effect(
        [name for name in names_in(operands[:results]) if name in registers],
        [name for name in names_in([*operands[results:], instruction.guard]) if name in registers],
    )


def build_blocks(code: LoweredCode) -> list[BasicBlock]:
    """The reachable blocks, in an order in which threads that part ways meet again soonest."""
    blocks, labels = [BasicBlock()], {}
    jumps = (one for one in code if not isinstance(one, str) and one.name in ("bra", "brx"))
    targets = {label for jump in jumps for label in jump.operands[-1]}
    for instruction in code:
        if isinstance(instruction, str) and instruction not in targets:
            continue  # a debug build has hundreds of these
        if (isinstance(instruction, str) or is_collective(instruction)) and blocks[-1].code:
            blocks.append(BasicBlock())
        if isinstance(instruction, str):
            labels[instruction] = blocks[-1]
            continue
        blocks[-1].code.append(instruction)
        if instruction.name in JUMPS or is_collective(instruction):
            blocks.append(BasicBlock())
    for block, following in zip(blocks, blocks[1:], strict=False):
        last = block.code[-1]
        if last.name in ("bra", "brx"):
            if missing := [label for label in last.operands[-1] if label not in labels]:
                raise CompileError(f"the PTX is malformed: it has no label `{missing[0]}`.")
            block.successors = [labels[label] for label in last.operands[-1]]
        if last.guard or last.name not in ("bra", "brx", "ret", "exit", "trap"):
            block.successors.append(following)
    return _order(_reverse_postorder(blocks[0]))


def _reverse_postorder(entry: BasicBlock) -> list[BasicBlock]:
    order, seen, path = [], {entry}, [(entry, iter(entry.successors))]
    while path:
        following = next((block for block in path[-1][1] if block not in seen), None)
        if following is None:
            order.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(following.successors)))
    return order[::-1]


def _order(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Keep each loop together, and close it with one block at which its threads gather."""
    number = {block: index for index, block in enumerate(blocks)}
    predecessors: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    keys: dict[BasicBlock, list[int]] = {block: [] for block in blocks}
    for head in blocks:
        tails = [block for block in predecessors[head] if number[block] >= number[head]]
        if tails:
            members, pending = {head}, list(tails)
            while pending:
                block = pending.pop()
                if block not in members and number[block] > number[head]:
                    members.add(block)
                    pending += predecessors[block]
            for block in members:
                keys[block].append(number[head])
            latch = BasicBlock(successors=[head], loop=list(members))
            keys[latch] = [*keys[head], len(blocks)]
            for tail in tails:
                tail.successors = [latch if block is head else block for block in tail.successors]
        keys[head].append(number[head])
    ordered = sorted(keys, key=keys.__getitem__)
    for rank, block in enumerate(ordered):
        block.rank = rank
    return ordered


def reachable(start: BasicBlock) -> set[BasicBlock]:
    return set(_reverse_postorder(start))


Effects = dict[Instruction, Effect]


def find_live(blocks: list[BasicBlock], table: Effects) -> None:
    written: dict[BasicBlock, set[str]] = {}
    for block in blocks:
        written[block] = set()
        for instruction in reversed(block.code):
            results, sources = table[instruction]
            written[block].update(results)
            block.live.difference_update(results)
            block.live.update(sources)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            before = len(block.live)
            for successor in block.successors:
                block.live |= successor.live - written[block]
            changed |= len(block.live) != before


def assign_slots(
    blocks: list[BasicBlock], table: Effects, sizes: Mapping[str, int], lasting: set[str]
) -> dict[str, int]:
    """Number the registers of each size. Those that are never live together share a number.

    The `lasting` ones count as live throughout.
    """
    spans: dict[str, list[int]] = {}
    clock = 0
    for block in blocks:
        leaving = set().union(*(successor.live for successor in block.successors))
        touched = (table[one].results + table[one].sources for one in block.code)
        moments = [block.live, *touched, leaving]
        for names in moments:
            clock += 1
            for name in names:
                spans.setdefault(name, [clock, clock])[1] = clock
    spans |= {name: [0, clock] for name in lasting}
    events = sorted(
        (time, ends, name) for name, span in spans.items() for ends, time in enumerate(span)
    )
    slots: dict[str, int] = {}
    free: dict[int, list[int]] = {size: [] for size in sizes.values()}
    counts = dict.fromkeys(free, 0)
    for _, ends, name in events:
        size = sizes[name]
        if ends:
            free[size].append(slots[name])
        elif free[size]:
            slots[name] = free[size].pop()
        else:
            slots[name] = counts[size]
            counts[size] += 1
    return slots
