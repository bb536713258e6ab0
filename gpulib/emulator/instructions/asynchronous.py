"""Copies that run behind a thread's back: Ampere's `cp.async`. Hopper's are in `bulk.py`.

A `cp.async` only reserves its target. The copy is made when it is waited for, so a missing wait
shows. Its steps lie beside those that issue it, and the wait calls them for each copy that is due.
"""

from typing import Any, Self

import numpy as np

from gpulib.emulator import access
from gpulib.emulator.access import AccessSite, Pointer
from gpulib.emulator.batch import Batch
from gpulib.emulator.code import Code
from gpulib.emulator.engine import control
from gpulib.emulator.engine.machine import (
    Machine,
    MachineState,
    Operand,
    Request,
    ask,
    operand,
    running,
)
from gpulib.emulator.engine.table import Label
from gpulib.emulator.group import Group
from gpulib.emulator.instructions import bulk
from gpulib.emulator.instructions.mbarrier import memory_barrier
from gpulib.emulator.instructions.moves import SPACES, pointer_to
from gpulib.emulator.memory import ON_CHIP_BITS, Region
from gpulib.emulator.native import (
    Variable,
    as_bits,
    as_flags,
    count,
    fill,
    give,
    load,
    record,
    store,
    when,
)
from gpulib.emulator.ptx.parse import Instruction, integer, malformed
from gpulib.emulator.rules import rule
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import BOOL, I32, I64, U8, U32, address_of

# A copy on its way is a word for its landing steps, a mask for each warp, and these for each warp.
FIELDS = {"target": (0, I64), "source": (256, I64), "length": (512, U32), "commits": (640, I32)}
WARP_BYTES = 768


@record
class Copies(MachineState):
    """A batch's copies that are on their way."""

    commits: int  # how many groups each thread has committed
    entries: int  # their addresses, oldest first, and then those of spare ones
    pending: int
    room: int
    # During a wait.
    waiting: int  # the masks of the threads that wait
    cursor: int
    wait_step: int

    arrays: dict[int, np.ndarray]

    @classmethod
    def make(cls, machine: Machine) -> Self:
        state, warps = cls(), machine.capacity * machine.block_warps
        state.point("commits", np.zeros(32 * warps, I32))
        state.point("waiting", np.zeros(warps, I64))
        state.point("entries", np.zeros(0, I64))
        state.arrays = {}
        return state

    @classmethod
    def reset(cls, m: Any) -> None:
        cls.of(m).pending = 0


def _grow(run: KernelRun) -> None:
    copies, warps = run.machine.state(Copies), run.machine.capacity * run.machine.block_warps
    new = [np.zeros(1 + warps * (1 + WARP_BYTES // 8), I64) for _ in range(copies.room // 2 + 1)]
    copies.arrays |= {address_of(entry): entry for entry in new}
    addresses = np.append(copies.array("entries"), list(map(address_of, new)))
    copies.room = len(copies.point("entries", addresses))


def pending_into(batch: Batch, region: Region) -> Instruction | None:
    m = batch.machine
    copies, warps = m.state(Copies), m.capacity * m.block_warps
    for address in copies.array("entries")[: copies.pending].tolist():
        entry = copies.arrays[address]
        targets = entry[1 + warps :].reshape(warps, -1)[: m.warps, :32]
        lanes = entry[1 : 1 + m.warps, None] >> np.arange(32) & 1 == 1
        if (targets[lanes] >> ON_CHIP_BITS == region.base >> ON_CHIP_BITS).any():
            return batch.run.code.note_at(int(entry[0])).place.instruction
    return None


def _field(m: Any, entry: Any, warp: Any, name: str) -> Any:
    return entry + 8 + 8 * m.capacity * m.block_warps + warp * WARP_BYTES + FIELDS[name][0]


def _issue(m: Any, step: Any, landing: Any, following: Any) -> Any:
    copies = Copies.of(m)
    with when(copies.pending == copies.room):
        ask(m, step, Request.SETUP)
    entry = copies.entries[copies.pending]
    copies.pending += 1
    entry[0] = landing
    fill(entry + 8, 8 * m.warps)
    for warp in running(m):
        entry[1 + warp.number] = warp.mask
        for position, name in enumerate(("target", "source", "length")):
            value = warp.read(operand(step, position), FIELDS[name][1])
            store(_field(m, entry, warp.number, name), value)
        commits = load(copies.commits + 128 * warp.number, I32, 32)
        store(_field(m, entry, warp.number, "commits"), commits)
    return following


def _commit(m: Any, step: Any) -> None:
    for warp in running(m):
        address = Copies.of(m).commits + 128 * warp.number
        store(address, load(address, I32, 32) + as_flags(warp.mask))


def _begin_wait(m: Any, step: Any) -> None:
    copies = Copies.of(m)
    copies.cursor = 0
    for warp in count(m.warps):
        copies.waiting[warp] = m.masks[warp]


def _land_next(m: Any, step: Any, keep: Any) -> None:
    """Run the steps of a copy that is not in its thread's `keep` latest groups. They come back."""
    copies = Copies.of(m)
    for number in count(copies.pending, copies.cursor):
        entry, any_due = copies.entries[number], Variable(0)
        for warp in count(m.warps):
            now = load(copies.commits + 128 * warp, I32, 32)
            is_due = now - load(_field(m, entry, warp, "commits"), I32, 32) > keep.astype(I32)
            due = m.masks[warp] = as_bits(is_due) & entry[1 + warp] & copies.waiting[warp]
            entry[1 + warp] ^= due
            any_due.set(any_due | due)
        with when(any_due):
            copies.cursor, copies.wait_step = number + 1, step.address
            control.list_active(m)
            give(entry[0])
    kept = Variable(0)
    for number in count(copies.pending):
        entry, lanes = copies.entries[number], Variable(0)
        for warp in count(m.warps):
            lanes.set(lanes | entry[1 + warp])
        with when(lanes):
            copies.entries[number], copies.entries[kept] = copies.entries[kept], entry
            kept.set(kept + 1)
    copies.pending = kept
    for warp in count(m.warps):
        m.masks[warp] = copies.waiting[warp]
    control.list_active(m)


def _recall(m: Any, step: Any) -> None:
    entry = Copies.of(m).entries[Copies.of(m).cursor - 1]
    for warp in running(m):
        for position, name in enumerate(("target", "source", "length")):
            value = load(_field(m, entry, warp.number, name), FIELDS[name][1], 32)
            warp.write(operand(step, position), value)


def _back_to_wait(m: Any, step: Any) -> Any:
    return Copies.of(m).wait_step


def _wait(code: Code, keep: int) -> None:
    code.add(_begin_wait)
    code.add(_land_next, min(keep, 1 << 30))


def _add_landing(code: Code, into: AccessSite, copy: list[Operand]) -> None:
    """Copy the first `length` bytes, and zeros after them."""
    (target, source, length), out_of = copy, into._replace(space="global")
    words, width = [code.temporary(4) for _ in range(into.elements)], code.word(into.width)

    def fetch_bytes(group: Group) -> None:
        sizes, address = group.plain(length, U32), group.get(source)
        for byte in range(into.width - 1):
            some = group.part(group.lanes.where((sizes > byte) & (sizes < into.width)))
            if some.lanes.count:
                octet = access.load_now(some, out_of._replace(dtype=U8, elements=1), address + byte)
                word = words[byte // 4]
                some.put(word, group.get(word) | octet.astype(I32) << 8 * (byte % 4))

    code.add(_recall, results=copy)
    code.apply(lambda: [np.int32(0)] * 4, words)
    is_whole = code.result_of(np.greater_equal, 1, (length, U32), (width, U32))
    access.load(code, out_of, Pointer(source, 0, is_whole), words)
    code.python_if(lambda a, b: (a > 0) & (a < b), fetch_bytes, (length, U32), (width, U32))
    access.store(code, into, Pointer(target), words)
    code.add(_back_to_wait)


@rule(
    "cp", f"async mbarrier arrive noinc commit_group wait_group wait_all {SPACES} {bulk.MODIFIERS}"
)
def copy_async(code: Code, instruction: Instruction) -> None:
    if instruction.has("bulk"):
        return bulk.bulk_copy(code, instruction)
    code.states.add(Copies)
    if instruction.has("mbarrier"):
        _wait(code, -1)
        return memory_barrier(code, instruction)
    if instruction.has("commit_group"):
        return code.add(_commit)
    if instruction.which("wait_group", "wait_all"):
        return _wait(code, integer(instruction.operands[0]) if instruction.operands else -1)
    target, source, width, *rest = instruction.operands[
        : -1 if instruction.has("L2::cache_hint") else None
    ]
    if integer(width) not in (4, 8, 16) or any(isinstance(one, list) for one in rest):
        raise malformed(instruction, "copies 4, 8 or 16 bytes")
    into = AccessSite(instruction, "shared", I32, integer(width) // 4)
    skips = bool(rest) and code.program.body.registers.get(rest[0].lstrip("!")) == "pred"
    code.expect(rest, "pred" if skips else "u32", results=False)
    to, origin, length = copy = [code.temporary(8), code.temporary(8), code.temporary(4)]
    for whole, (base, offset, _) in (
        (to, pointer_to(code, target)),
        (origin, pointer_to(code, source)),
    ):
        distance = code.constant(np.int64(offset))
        code.apply(np.add, [whole], (base, I64 if base.size == 8 else U32), (distance, I64))
    if skips:
        sources = (code.source(rest[0], BOOL), BOOL), (code.word(into.width), U32)
        code.apply(lambda skipped, whole: ~skipped * whole, [length], *sources)
    else:
        code.move(length, code.source(rest[0] if rest else width, U32))
    code.require("the size of a copy", length)
    # A bad source is a fault even if nothing ever waits for the copy.
    is_whole = code.result_of(np.greater_equal, 1, (length, U32), (code.word(into.width), U32))
    access.locate(code, into._replace(space="global"), Pointer(origin, 0, is_whole), False)
    access.store(code, into, Pointer(to), [code.word(0)] * into.elements, reserves=True)
    landing, following = Label(), Label()
    code.add(_issue, landing, following, sources=copy, setup=_grow)
    code.mark(landing)
    _add_landing(code, into, copy)
    code.mark(following)
