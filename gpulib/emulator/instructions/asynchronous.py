"""Copies that run behind a thread's back, and the barriers in shared memory that go with them."""

from dataclasses import dataclass

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import Site
from gpulib.emulator.batch import Group
from gpulib.emulator.checks.undefined import arbitrary, require
from gpulib.emulator.instructions.moves import HINTS, SCOPES, SPACES, space_of
from gpulib.emulator.program import Program, Registers, Step, rule
from gpulib.emulator.ptx.parse import Address, Instruction, integer
from gpulib.emulator.values import BOOL, I32, I64, U8, U32, Lanes, Value, choose, resize

COUNT = 1 << 20  # an mbarrier holds (phase * COUNT + arrivals expected) * COUNT + those pending


@dataclass
class Copy:
    """A `cp.async` on its way. It lands when it is waited for, so a missing wait shows."""

    site: Site
    lanes: Lanes
    address: Value
    words: list[Value]
    commits: Value  # how many groups each thread had committed before it


def _land(group: Group, keep: int) -> None:
    """Finish each thread's copies, but for those in its `keep` latest groups."""
    state = group.batch.state
    for copy in state.get("copies", []):
        due = group.lanes.mask & (copy.commits < state.get("commits", np.int32(0)) - keep)
        lanes = copy.lanes.where(due)
        if lanes.count:
            access.store(group.part(lanes), copy.site, copy.address, 0, copy.words)
            copy.lanes = copy.lanes.where(~due)
    state["copies"] = [copy for copy in state.get("copies", []) if copy.lanes.count]


def _fetch(group: Group, site: Site, address: Value, length: Value) -> list[Value]:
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
            group.part(lanes), Site(site.instruction, "global", U8), address, byte
        )
        words[byte // 4] = words[byte // 4] | (octet * lanes.mask).astype(I32) << 8 * (byte % 4)
    return words


@rule("cp", f"async mbarrier arrive noinc commit_group wait_group wait_all {SPACES} {HINTS}")
def copy_async(program: Program, item: Instruction) -> Step:
    def commit(registers: Registers, group: Group) -> None:
        state = group.batch.state
        state["commits"] = state.get("commits", np.int32(0)) + group.lanes.mask

    if item.has("mbarrier"):
        return memory_barrier(program, item)
    if item.has("commit_group"):
        return commit
    if item.which("wait_group", "wait_all"):
        keep = integer(item.operands[0]) if item.operands else -1
        return lambda registers, group: _land(group, keep)
    target, source, width, *rest = item.operands[: -1 if item.has("L2::cache_hint") else None]
    into, out_of = (Site(item, space, I32, integer(width) // 4) for space in ("shared", "global"))
    to, origin = program.source(target.base, I64), program.source(source.base, I64)
    skips = bool(rest) and program.body.registers.get(rest[0].lstrip("!")) == "pred"
    read_length = program.reader(rest[0] if rest else width, BOOL if skips else U32)

    def step(registers: Registers, group: Group) -> None:
        length = read_length(registers)
        length = ~length * np.uint32(into.width) if skips else length
        length = require(group, item, length, "the size of a copy")
        words = _fetch(group, out_of, registers[origin] + source.offset, length)
        address, state = registers[to] + target.offset, group.batch.state
        access.store(group, into, address, 0, [arbitrary(I32)] * into.elements)
        copy = Copy(into, group.lanes, address, words, state.get("commits", np.int32(0)))
        state.setdefault("copies", []).append(copy)

    return step


def _arrive(group: Group, site: Site, pointer: Value, count: Value, drops: bool) -> Value:
    """Count each lane's arrival, and return the state that it found."""
    found = np.int64(0)
    group.batch.order.happen("release", group.lanes)
    for region, offsets, lanes in access.locate(group, site, pointer, 0, True):
        table, states = region.data.view(I64), []
        cells = lanes.pick(access.flat_index(group.batch, region, table, offsets >> 3))
        for cell, arrivals in zip(cells.tolist(), lanes.pick(count).tolist(), strict=True):
            states.append(table.item(cell))
            state = states[-1] - arrivals - arrivals * COUNT * drops
            table.flat[cell] = state if state % COUNT else state + COUNT**2 + state // COUNT % COUNT
        found = found | lanes.place(np.array(states, I64))
    return found


@rule("mbarrier", f"init inval arrive arrive_drop noComplete test_wait parity {SPACES} {SCOPES}")
def memory_barrier(program: Program, item: Instruction) -> Step:
    position = next(n for n, operand in enumerate(item.operands) if isinstance(operand, Address))
    (base, offset), *rest = item.operands[position:]
    site, slot = Site(item, space_of(item), I64, 1, "atomic"), program.source(base, I64)
    wide = item.has("test_wait") and not item.has("parity")
    read = program.reader(rest[0] if rest else "1", I64 if wide else I32)
    out = program.target(item.operands[0] if position else "_")

    def step(registers: Registers, group: Group) -> None:
        pointer = resize(registers[slot], 8) + offset
        operand = require(group, item, read(registers), "a barrier").astype(I64)
        if item.has("init"):
            access.store(group, site, pointer, 0, [operand * (COUNT + 1)])
            return
        state = require(group, item, access.load(group, site, pointer)[0], "a barrier")
        if item.has("test_wait"):
            phase = state // COUNT**2
            done = phase != operand // COUNT**2 if wide else phase & 1 != operand & 1
            group.batch.order.happen("acquire", group.lanes.where(done))
            registers[out] = done
        elif item.name == "cp":
            _land(group, -1)
            _arrive(group, site, pointer, operand * item.has("noinc"), False)
        elif not item.has("inval"):
            registers[out] = _arrive(group, site, pointer, operand, item.has("arrive_drop"))

    return step
