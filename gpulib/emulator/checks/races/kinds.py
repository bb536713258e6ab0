"""The kinds of access, which pairs of them can race, and the words for a pair that does."""

from __future__ import annotations

from typing import NamedTuple

from gpulib.emulator.access import AccessSite, MemoryAccess, Transfer
from gpulib.emulator.code import Place
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import decides_branch, starts_swap, watches_flag
from gpulib.emulator.naming import name_element, name_line, name_region
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import Lane
from gpulib.faults import format_index


class Kind(NamedTuple):
    writes: bool
    strength: str  # "plain", "volatile", "atomic", or "block" if it is atomic only in its block
    is_allowed: bool = False  # these are kept apart, so that they take the place of no others

    def races_in_block(self, other: Kind) -> bool:
        """PTX lets two volatile accesses race, but `*count += 1` loses updates all the same."""
        if not (self.writes or other.writes):
            return False
        strengths = self.strength, other.strength
        return "plain" in strengths or strengths == ("volatile", "volatile")

    @property
    def is_store(self) -> bool:
        """Two stores of the same value are no race."""
        return self.writes and self.strength in ("plain", "volatile")

    def races_between_blocks(self, other: Kind) -> bool:
        narrow = "block" in (self.strength, other.strength)
        return self.races_in_block(other) or narrow and (self.writes or other.writes)


def is_strong(site: AccessSite) -> bool:
    """Whether it can set or poll a flag. Older code does that by bypassing the cache."""
    return site.strength != "plain" or (
        site.instruction.name in ("ld", "st") and bool(site.instruction.which("cg", "cv", "wt"))
    )


def needs_fence(instruction: Instruction) -> bool:
    """Whether reading a flag in this way orders nothing until the reader has passed a fence."""
    if instruction.which("acquire", "acq_rel"):
        return False
    operands = instruction.operands
    if instruction.has("cas") and operands[2] != operands[3] or instruction.has("exch"):
        return True  # it takes a lock; with equal operands it only looks
    return instruction.has("relaxed") or instruction.has("or") and operands[2] != "0"


KINDS = [
    Kind(writes, strength, is_allowed)
    for is_allowed in (False, True)
    for writes in (True, False)
    for strength in ("plain", "volatile", "atomic", "block")
]


def kind_of(program: Program, transfer: Transfer, in_shared: bool) -> Kind:
    """Polling a flag and fetching the first guess of a compare-and-swap count as atomic."""
    site, writes = transfer.site, transfer.writes
    if site.strength == "atomic":
        return Kind(writes, "block" if site.scope == "cta" and not in_shared else "atomic")
    strong, load = is_strong(site), site.instruction
    if not writes and load.name == "ld":
        polls = watches_flag if in_shared else decides_branch
        if strong and polls(program, load) or starts_swap(program, load):
            return Kind(False, "atomic")
    return Kind(writes, "volatile" if strong else "plain")


class Rival(NamedTuple):
    """The earlier access of a race."""

    block: int  # its number in the grid
    thread: int
    kind: Kind
    code: Place


def report_race(
    group: Group, access: MemoryAccess, lane: Lane, offset: int, rival: Rival, advice: str = ""
) -> None:
    """`offset` is the byte of the region that both touch. `advice` is for two different blocks."""
    batch, run, site, region = group.batch, group.batch.run, access.site, access.region
    through = accessed_through(group.program, site.instruction)
    argument, what = name_region(batch, region, through)
    element = name_element(batch, region, offset, site.dtype.itemsize, through)
    same_block = rival.block == batch.blocks[lane[0]]
    same_warp = same_block and lane[1] >> 5 == rival.thread >> 5
    other_block, other_thread = run.block_index(rival.block), run.thread_index(rival.thread)

    message = f"{_verb(access.writes)} byte {offset - region.skip:,} of {what}, at {element}, "
    message += f"which thread {format_index(other_thread)} "
    if not same_block:
        message += f"of block {format_index(other_block)} "
    where = name_line(run, rival.code.instruction.line, group.line(site.instruction))
    message += f"{_verb(rival.kind.writes)} at {where}"
    theirs = accessed_through(rival.code.program, rival.code.instruction)
    alias = name_region(batch, region, theirs).argument
    if alias != argument and theirs.parameters and through.parameters:
        message += f" through `{alias}`, which is the same memory"
    if not same_block:
        message += f", with nothing to order the two blocks{advice}"
    elif same_warp:
        message += ", with no __syncwarp() or __syncthreads() between them"
    else:
        message += ", with no __syncthreads() between them"
    # Triton's threads take no paths of their own, so in practice a warp stays in step.
    is_mild = same_warp and run.kernel.program.function.maps_tiles and region.space != "shared"
    if is_mild:
        message += ".\nBoth are in one warp, which GPUs run in step here, but nothing promises that"
    error = group.fault(
        "race",
        message,
        site.instruction,
        lane,
        argument=argument,
        other_line=rival.code.instruction.line,
        other_block=other_block,
        other_thread=other_thread,
    )
    if is_mild:
        run.warn(error.fault)
    else:
        run.report(error.fault)


def _verb(writes: bool) -> str:
    return "wrote" if writes else "read"
