"""Blames the use of an undefined value (see `../undefined.py`) on the place where it came in.

Values carry no history. So each origin is listed as it occurs, and at a use the code is walked
backwards, from each register to the instructions that write it, until it reaches a listed one.
"""

from __future__ import annotations

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.memory import Region
from gpulib.emulator.naming import name_line
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.lower import UNSET, words
from gpulib.emulator.ptx.parse import Address, Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.undefined import Origin
from gpulib.emulator.values import Lane, Lanes, at
from gpulib.faults import Fault

KEPT = 8  # of an instruction's origins: so many of the first and of the latest
GRACE = 256  # ticks that a held fault may wait: about a second


class Flow:
    """Where a batch's undefined values came in, and the stores that passed them on."""

    def __init__(self, batch: Batch) -> None:
        self.origins: dict[Instruction, list[Origin]] = {}
        self.carriers: dict[Region | None, set[Instruction]] = {}


@check
class UndefinedUse(Check):
    """A read of unwritten memory is held back while another thread could still write there with
    nothing in between: until the next barrier for shared memory, and for global memory until the
    launch ends. If one does, the real mistake is a race, and that is reported instead.
    """

    kinds = ("uninitialized_read", "partial_warp")
    held: Fault | None = None
    holder: Batch | None = None  # whose shared memory it was; None for global memory
    grace = GRACE
    starts_awake = False  # until a fault is held for shared memory

    def undefined_made(self, group: Group, instruction: Instruction, origin: Origin) -> None:
        origins = group.batch.state(Flow).origins.setdefault(instruction, [])
        origins.append(origin)
        del origins[KEPT:-KEPT]

    def undefined_stored(self, group: Group, access: MemoryAccess) -> None:
        carriers = group.batch.state(Flow).carriers
        carriers.setdefault(access.region, set()).add(access.site.instruction)

    def undefined_used(
        self, group: Group, instruction: Instruction, lanes: Lanes, use: str
    ) -> None:
        if self.held and not self.run.is_allowed(self.held):
            return
        fault, region = _blame(group, instruction, lanes.first, use)
        if fault.kind != "uninitialized_read" or region is None:
            self.run.report(fault)
        elif region.space == "shared" or self.run.may_write(region) and region.space != "local":
            self.release()
            self.held, self.holder = fault, group.batch if region.space == "shared" else None
            self.run.set_awake(self, self.holder is not None)
        else:
            self.run.report(fault)

    def release(self) -> None:
        fault, self.held, self.holder, self.grace = self.held, None, None, GRACE
        self.run.set_awake(self, False)
        if fault and not self.run.has_warned("race", fault.cuda_line):
            self.run.report(fault)

    def sync_block(self, group: Group, instruction: Instruction) -> None:
        self.end_batch(group.batch)

    def end_batch(self, batch: Batch) -> None:
        if batch is self.holder:
            self.release()

    def end_launch(self, run: KernelRun) -> None:
        if self.held:
            self.release()

    def tick(self, run: KernelRun) -> None:
        if self.held:
            self.grace -= 1
            if not self.grace:
                self.release()

    def faulted(self, batch: Batch, fault: Fault) -> Fault:
        """What went wrong after the held read may be its doing."""
        held = self.held
        if held is None or self.run.is_allowed(held):
            return fault
        same_read = held.cuda_line in (fault.cuda_line, fault.other_line)
        explains = fault.argument == held.argument and (same_read or self.holder)
        return fault if fault.kind == "race" and explains else held


def _feeding(group: Group, instruction: Instruction) -> tuple[set[Instruction], set[str]]:
    """The instructions and registers of this function whose values can flow into `instruction`."""
    program, flow = group.program, group.batch.state(Flow)
    found, names, pending = {instruction}, set(), [instruction]
    while pending:
        reader = pending.pop()
        sources = program.effects[reader].sources if reader in program.effects else []
        names.update(sources)
        earlier = {writer for name in sources for writer in program.writers.get(name, [])}
        for origin in flow.origins.get(reader, []):
            earlier |= flow.carriers.get(origin.region, set())
        pending += earlier - found
        found |= earlier
    return found, names


def _blame(
    group: Group, instruction: Instruction, lane: Lane, use: str
) -> tuple[Fault, Region | None]:
    """The fault, at the origin and with the use as its other line; and the origin's region."""
    batch, flow = group.batch, group.batch.state(Flow)
    feeding, names = _feeding(group, instruction)
    parameters = group.program.function.parameters  # a callee's come from its caller
    given = {word for variable in parameters for word in words(variable.name, variable)}
    unwritten = sorted(names & group.program.blocks[0].live - given - {UNSET})
    in_block = batch.rows == lane[0]
    candidates = [
        (source, origin)
        for source, origins in flow.origins.items()
        for origin in origins
        if (source in feeding or not unwritten) and origin.lanes.where(in_block).count
    ]
    if not candidates:
        return _unwritten_register(group, instruction, lane, use, unwritten), None

    def unlikeliness(candidate: tuple[Instruction, Origin]) -> tuple[bool, bool, bool]:
        source, origin = candidate
        passed_on = origin.region in flow.carriers  # then it had an earlier origin
        return source not in feeding, passed_on, not passed_on and not at(origin.lanes.mask, lane)

    _, origin = min(candidates, key=unlikeliness)
    if not at(origin.lanes.mask, lane):
        lane = origin.lanes.where(in_block).first
    effect, line = f"{use} depends on it", group.line(instruction)
    if line is None or line == origin.line:
        return origin.fault(batch, lane, effect, None), origin.region
    effect += f" at {name_line(batch.run, line, origin.line)}"
    return origin.fault(batch, lane, effect, line), origin.region


def _unwritten_register(
    group: Group, instruction: Instruction, lane: Lane, use: str, unwritten: list[str]
) -> Fault:
    bases = [operand.base for operand in instruction.operands if isinstance(operand, Address)]
    culprits = [name.partition("@")[0] for name in [*bases, *unwritten] if name in unwritten]
    name = f" ({culprits[0]})" if culprits and culprits[0][0] == "%" else ""
    message = (
        f"{use} comes from a register{name} that was never written. "
        "Look for a variable, an argument or a member that is used before it is set"
    )
    return group.fault("uninitialized_read", message, instruction, lane).fault
