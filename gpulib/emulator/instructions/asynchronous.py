"""Copies that run behind a thread's back, and the barriers in shared memory that go with them."""

from dataclasses import dataclass

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import AccessSite, MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.moves import HINTS, SCOPES, SPACES, space_of
from gpulib.emulator.memory import Region
from gpulib.emulator.program import Action, Program, Registers, rule
from gpulib.emulator.ptx.parse import Address, Instruction, integer, malformed
from gpulib.emulator.undefined import arbitrary, require
from gpulib.emulator.values import BOOL, I32, I64, U8, U32, Lanes, Value, choose, resize

COUNT = 1 << 20  # an mbarrier holds (phase * COUNT + arrivals expected) * COUNT + those pending


@dataclass
class AsyncCopy:
    """A `cp.async` on its way. It lands when it is waited for, so a missing wait shows."""

    site: AccessSite
    lanes: Lanes
    address: Value
    regions: list[Region]
    words: list[Value]
    commits: Value  # how many groups each thread had committed before it


class Copies:
    """A batch's copies that are on their way."""

    def __init__(self, batch: Batch) -> None:
        self.pending: list[AsyncCopy] = []
        self.commits: Value = np.int32(0)  # how many groups each thread has committed

    def pending_into(self, region: Region) -> Instruction | None:
        return next((one.site.instruction for one in self.pending if region in one.regions), None)

    def land(self, group: Group, keep: int) -> None:
        """Finish each thread's copies, but for those in its `keep` latest groups."""
        for copy in self.pending:
            due = group.lanes.mask & (copy.commits < self.commits - keep)
            lanes = copy.lanes.where(due)
            if lanes.count:
                access.store(group.part(lanes), copy.site, copy.address, 0, copy.words)
                copy.lanes = copy.lanes.where(~due)
        self.pending = [copy for copy in self.pending if copy.lanes.count]


def _fetch(group: Group, site: AccessSite, address: Value, length: Value) -> list[Value]:
    """The first `length` bytes at an address, and zeros after them."""
    words = [np.int32(0)] * site.elements
    whole = group.lanes.where(length >= site.width)
    if whole.count:
        loaded = access.load(group.part(whole), site, address)
        words = [choose(whole.mask, word, np.int32(0)) for word in loaded]
    for byte in range(site.width - 1 if whole.count < group.lanes.count else 0):
        lanes = group.lanes.where((length > byte) & (length < site.width))
        if not lanes.count:
            break
        (octet,) = access.load(
            group.part(lanes), AccessSite(site.instruction, "global", U8), address, byte
        )
        words[byte // 4] = words[byte // 4] | (octet * lanes.mask).astype(I32) << 8 * (byte % 4)
    return words


@rule("cp", f"async mbarrier arrive noinc commit_group wait_group wait_all {SPACES} {HINTS}")
def copy_async(program: Program, instruction: Instruction) -> Action:
    def commit(registers: Registers, group: Group) -> None:
        copies = group.batch.state(Copies)
        copies.commits = copies.commits + group.lanes.mask

    if instruction.has("mbarrier"):
        return memory_barrier(program, instruction)
    if instruction.has("commit_group"):
        return commit
    if instruction.which("wait_group", "wait_all"):
        keep = integer(instruction.operands[0]) if instruction.operands else -1
        return lambda registers, group: group.batch.state(Copies).land(group, keep)
    target, source, width, *rest = instruction.operands[
        : -1 if instruction.has("L2::cache_hint") else None
    ]
    if integer(width) not in (4, 8, 16) or any(isinstance(one, list) for one in rest):
        raise malformed(instruction, "copies 4, 8 or 16 bytes")
    into, out_of = (
        AccessSite(instruction, space, I32, integer(width) // 4) for space in ("shared", "global")
    )
    to, origin = program.source(target.base, I64), program.source(source.base, I64)
    skips = bool(rest) and program.body.registers.get(rest[0].lstrip("!")) == "pred"
    program.expect(instruction, rest, "pred" if skips else "u32", results=False)
    read_length = program.reader(rest[0] if rest else width, BOOL if skips else U32)

    def step(registers: Registers, group: Group) -> None:
        length = read_length(registers)
        length = ~length * np.uint32(into.width) if skips else length
        length = require(group, instruction, length, "the size of a copy")
        words = _fetch(group, out_of, registers[origin] + source.offset, length)
        address, copies = registers[to] + target.offset, group.batch.state(Copies)
        access.store(group, into, address, 0, [arbitrary(I32)] * into.elements)
        regions = [part.region for part in access.locate(group, into, address, 0, True)]
        copies.pending.append(AsyncCopy(into, group.lanes, address, regions, words, copies.commits))

    return step


def _arrive(group: Group, site: AccessSite, pointer: Value, count: Value, drops: bool) -> Value:
    """Count each lane's arrival, and return the state that it found."""
    found = np.int64(0)
    group.batch.observers.fence(group, site.instruction, "cta")
    for region, offsets, lanes in access.locate(group, site, pointer, 0, True):
        table, states = region.data.view(I64), []
        cells = MemoryAccess(group.batch, site, region, offsets, lanes, True, True, []).flat_index()
        for cell, arrivals in zip(cells.tolist(), lanes.pick(count).tolist(), strict=True):
            states.append(table.item(cell))
            state = states[-1] - arrivals - arrivals * COUNT * drops
            table.flat[cell] = state if state % COUNT else state + COUNT**2 + state // COUNT % COUNT
        found = found | lanes.place(np.array(states, I64))
    return found


@rule("mbarrier", f"init inval arrive arrive_drop noComplete test_wait parity {SPACES} {SCOPES}")
def memory_barrier(program: Program, instruction: Instruction) -> Action:
    position = next(
        n for n, operand in enumerate(instruction.operands) if isinstance(operand, Address)
    )
    (base, offset), *rest = instruction.operands[position:]
    site, slot = (
        AccessSite(instruction, space_of(instruction), I64, 1, "atomic"),
        program.source(base, I64),
    )
    wide = instruction.has("test_wait") and not instruction.has("parity")
    read = program.reader(rest[0] if rest else "1", I64 if wide else I32)
    out = program.target(instruction.operands[0] if position else "_")

    def step(registers: Registers, group: Group) -> None:
        pointer = resize(registers[slot], 8) + offset
        operand = require(group, instruction, read(registers), "a barrier").astype(I64)
        if instruction.has("init"):
            access.store(group, site, pointer, 0, [operand * (COUNT + 1)])
            return
        state = require(group, instruction, access.load(group, site, pointer)[0], "a barrier")
        if instruction.has("test_wait"):
            phase = state // COUNT**2
            done = phase != operand // COUNT**2 if wide else phase & 1 != operand & 1
            registers[out] = done
        elif instruction.name == "cp":
            group.batch.state(Copies).land(group, -1)
            _arrive(group, site, pointer, operand * instruction.has("noinc"), False)
        elif not instruction.has("inval"):
            registers[out] = _arrive(group, site, pointer, operand, instruction.has("arrive_drop"))

    return step
