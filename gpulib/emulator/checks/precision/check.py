"""Adds the shadows' steps to each access, and judges what a launch has written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulib.emulator.access import Transfer
from gpulib.emulator.background import BulkCopy, WarpgroupProduct
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.precision import flow, losses, memory, products
from gpulib.emulator.checks.precision.arithmetic import Sites
from gpulib.emulator.checks.precision.registers import ShadowedCode
from gpulib.emulator.checks.precision.shadow import FORMAT_CODES, PLANES
from gpulib.emulator.checks.precision.sites import How, sites
from gpulib.emulator.engine.transfer import move_in, move_out
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, Region
from gpulib.emulator.naming import name_element, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import I32
from gpulib.faults import Fault, Line, format_value

_LINES_SHOWN = 8
_WINDOW = 1 << 13  # bytes, at least

# Each is told of every array that has lost anything, even if that is within its limit.
listeners: list[Callable[[losses.Loss, Fault], None]] = []
# Each site's kernel and line as the user knows them, which only a launch can tell.
_shown: dict[int, tuple[str, Line | None]] = {}


@check
class LostPrecision(Check):
    kinds = ("precision",)
    code_class = ShadowedCode

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.options.precision and not run.quiet  # a second run must change no shadow

    def start_launch(self, run: KernelRun) -> None:
        self.windows: dict[Region, slice] = {}
        self.written: dict[Region, None] = {}
        code: Any = run.code
        if LostPrecision not in code.kept:
            lines = {number: sites[number].line for number in code.sites}
            shown = {n: (run.name, line and run.relocate(line)) for n, line in lines.items()}
            code.kept[LostPrecision] = shown
        _shown.update(code.kept[LostPrecision])

    def reach(self, region: Region, low: int, high: int, writes: bool) -> slice:
        """Bring a window of the planes up to date, which holds the bytes from `low` to `high`.

        So a small launch on a large array stays cheap. The window grows in ever larger steps.
        """
        memory.planes_of(region)
        if region.space in ON_CHIP:
            return slice(0, region.data.size)
        if writes:
            self.written[region] = None
        old = self.windows.get(region) or slice(low & -_WINDOW, low & -_WINDOW)
        margin = 2 * (old.stop - old.start)
        start = old.start if low >= old.start else max(low - margin & -_WINDOW, 0)
        stop = old.stop if high < old.stop else (high + margin | _WINDOW - 1) + 1
        new = self.windows[region] = slice(start, min(stop, region.data.size))
        for added in (slice(new.start, old.start), slice(old.stop, new.stop)):
            if added.start < added.stop:
                memory.shadows[region].forget_changes(region, added)
        return new

    @classmethod
    def steps_after(cls, code: Any, instruction: Instruction) -> None:
        code.clear(code.due)  # they are integers, or floats that count as exact

    @classmethod
    def steps_before(cls, code: Any, instruction: Instruction) -> None:
        if instruction.name == "wgmma" and flow.is_product(instruction):
            registers = {}
            for name in code.program.effects[instruction].sources:
                register = code.register(code.program, name)
                registers[name] = [register, *code.planes_of(register)]
            own = code.own_sites(How.SUM, instruction.types[0])
            numbers = Sites(*(code.values_of(one)[0].astype(I32) for one in own))
            code.kept[cls, instruction] = products.Wgmma(instruction, registers, numbers, code.mode)
            code.written(code.due)

    @classmethod
    def steps_before_access(cls, code: Any, transfer: Transfer) -> None:
        def give_planes(run: KernelRun) -> None:
            span, offset = run.span_at(run.machine.missed), run.machine.missed_address
            window = run.observers.of(cls)[0].reach(span.region, offset, offset, transfer.writes)
            if not span.error:
                for name, plane in zip(PLANES, memory.planes_of(span.region), strict=True):
                    span.point(name, plane)
            span.shadow_from, span.shadow_to = window.start, window.stop
            span.has_results |= transfer.writes

        if code.has_floats or transfer.writes:
            code.add(memory.find_planes, setup=give_planes, writes=transfer.writes)

    @classmethod
    def steps_after_access(cls, code: Any, transfer: Transfer) -> None:
        size, registers = transfer.site.dtype.itemsize, transfer.registers
        layout = {"size": size, "elements": len(registers)}
        if transfer.found:
            _add_atomic(code, transfer)
        elif transfer.writes and not transfer.reserves:
            shadows = zip(*(code.shadow(one, size) for one in registers), strict=True)
            for plane, its in zip(code.planes, shadows, strict=True):
                code.add(move_out, sources=its, plane=plane, **layout)
        elif transfer.reads and code.has_floats:
            shadows = zip(*map(code.planes_of, registers), strict=True)
            for plane, its in zip(code.planes, shadows, strict=True):
                code.add(move_in, results=its, plane=plane, **layout)
            code.written(registers)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        source, target = copy.source, copy.target
        for extent in (source, target) if source.offsets.size else ():
            low, high = int(extent.offsets.min()), int(extent.offsets.max())
            self.reach(extent.region, low, high, writes=extent is target)
        planes = memory.planes_of(source.region), memory.planes_of(target.region)
        for theirs, ours in zip(*planes, strict=True):
            if copy.writes:  # what lies outside the array is filled in
                copy.writes.of(ours)[copy.writes.index] = 0
            target.of(ours)[target.index] = source.of(theirs)[source.index]

    def multiplied(self, group: Group, made: list[WarpgroupProduct], sums: np.ndarray) -> None:
        if wgmma := self.run.code.kept.get((LostPrecision, group.place.instruction)):
            for product, its_sums in zip(made, sums, strict=True):
                wgmma.follow(group, product, its_sums)

    def end_launch(self, run: KernelRun) -> None:
        found = []
        for region in self.written:
            shadow, window = memory.shadows[region], self.windows[region]
            shadow.remember(region, window)
            if loss := losses.measure(region, shadow.planes, window):
                found.append((loss, region))
        for loss, region in sorted(found, key=lambda pair: -pair[0].excess):
            if listeners or loss.excess > 1:
                fault = _fault(run, region, loss)
                for listener in listeners:
                    listener(loss, fault)
                if not listeners:
                    run.report(fault)


def _add_atomic(code: ShadowedCode, transfer: Transfer) -> None:
    instruction, found = transfer.site.instruction, transfer.found
    kind = instruction.types[0].removesuffix("x2") if instruction.types else ""
    if found is None or not (code.has_floats or kind in FORMAT_CODES):
        return
    given = [(one, *code.shadow(one, found.size)) for one in transfer.registers]
    own = code.own_sites(How.SUM, kind) if kind in FORMAT_CODES else [code.word(0)] * 3
    code.add(
        memory.atomic,
        results=code.planes_of(found),
        sources=[found, *given[0], *given[-1], *own],
        opcode=instruction.opcode,
        planes=len(code.planes),
        mode=code.mode,
    )


def _fault(run: KernelRun, region: Region, loss: losses.Loss) -> Fault:
    batch, site = Batch(run, run.machine), sites[loss.site]
    own = run.code.kept[LostPrecision]  # the sites of this kernel
    argument, what = name_region(batch, region)
    element = name_element(batch, region, loss.offset, losses.size_of(loss.kind))
    kernel, line = _shown.get(loss.site, (run.name, None))
    value, exact = format_value(loss.value), format_value(loss.exact)
    if exact == value:
        value, exact = repr(loss.value), repr(loss.exact)
    if losses.is_bound(site):
        values = f"{element} is {value} here, and a GPU may be as far off as {exact}."
    else:
        values = f"{element} is {value}, where exact arithmetic gives {exact}."
    sentences = [f"{losses.describe(site)}.", values[0].upper() + values[1:]]
    later = "" if loss.site in own else f", after the later kernel `{run.name}`,"
    percent = np.format_float_positional(100 * loss.error, 2, fractional=False, trim="-")
    sentences.append(f"In all, {what}{later} is off by {percent}% of its size.")

    other = None
    if loss.origin != loss.site:
        its_kernel, its_line = _shown.get(loss.origin, (run.name, None))
        if its_line != line:
            where = f"{its_line}" if its_kernel == kernel else f"{its_line}, in `{its_kernel}`"
            sentences.append(f"Most come from {where}: {losses.describe(sites[loss.origin])}.")
            other = sites[loss.origin].line if {loss.site, loss.origin} <= own.keys() else None

    by_line: dict[Line, float] = {}
    for number, error in loss.errors.items():
        if its_line := _shown.get(number, ("", None))[1]:
            by_line[its_line] = float(np.hypot(by_line.get(its_line, 0), error))
    return Fault(
        "precision",
        "\n".join(sentences),
        kernel=None if loss.site in own else kernel,
        cuda_line=site.line if loss.site in own else line,
        other_line=other,
        argument=argument,
        errors=tuple(sorted(by_line.items(), key=lambda pair: -pair[1])[:_LINES_SHOWN]),
    )
