"""Carries tags from each instruction's operands to its results, and stops at a tagged store."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain, repeat
from weakref import WeakKeyDictionary

import numpy as np

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.background import BulkCopy, Extent, WarpgroupProduct
from gpulib.emulator.batch import Batch
from gpulib.emulator.checks.nan import background, maths, rules, words
from gpulib.emulator.checks.nan.alarm import add_alarm, add_atomic_alarm
from gpulib.emulator.checks.nan.origins import LANE_BITS, TagOrigin
from gpulib.emulator.checks.nan.step import BatchTags, DeviceTags, LaunchTags, TaggedStep
from gpulib.emulator.checks.nan.tags import NO_TAG, MemoryTags, Tagged, Tags
from gpulib.emulator.code import Code
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.group import Group
from gpulib.emulator.memory import ON_CHIP, Heap, Region
from gpulib.emulator.naming import name_line, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.program import Program
from gpulib.emulator.ptx.parse import Instruction, names_in
from gpulib.emulator.run import KernelRun

ATOMICS = ("atom", "red")

_devices: WeakKeyDictionary[Heap, DeviceTags] = WeakKeyDictionary()


@check
class FirstNan(Check):
    """It sleeps until there is a tag to follow, or machine code sees that there may be one."""

    kinds = ("nan",)
    starts_awake = False

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.options.nan

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        heap = run.module.heap
        self.device = _devices.get(heap) or _devices.setdefault(heap, DeviceTags())
        for address in [address for address in self.device.memory if heap.find(address) is None]:
            del self.device.memory[address]
        self.tags = LaunchTags(self.device)
        self.blamed: TagOrigin | None = None
        self.loaded: rules.Loaded = []  # what the step that is under way found in memory
        self.before_atomic = Tagged(NO_TAG, {})

    def start_launch(self, run: KernelRun) -> None:
        run.set_awake(self, self.has_tags())

    def start_batch(self, batch: Batch) -> None:
        self.tags.batches[batch] = BatchTags()

    def end_batch(self, batch: Batch) -> None:
        del self.tags.batches[batch]
        self.run.set_awake(self, self.has_tags())

    def has_tags(self) -> bool:
        """For a debugger, constant infinities have tags too, so that it can name their lines."""
        return bool(self.device.memory or self.tags.batches or self.tags.witness)

    @classmethod
    def watches(cls, program: Program, instruction: Instruction) -> bool:
        results = [] if instruction.name == "wgmma" else program.effects[instruction].results
        return instruction.name in ("call", "ret") or any(program.size(r) > 1 for r in results)

    @classmethod
    def steps_before(cls, code: Code, instruction: Instruction) -> None:
        program = code.program
        if instruction.name in ("call", "ret"):
            return super().steps_before(code, instruction)
        if instruction.name == "wgmma":
            return None
        results, sources = program.effects[instruction]
        code.kept[cls] = saved = {}
        for name in dict.fromkeys(name for name in results if name in sources):
            saved[name] = code.temporary(program.size(name))
            code.move(saved[name], code.register(program, name))
        makes_any = any(
            maths.is_library_nan(program, instruction, text)
            for text in names_in(instruction.operands)
        )
        if makes_any:
            code.python(_wake)
        elif instruction.name in ATOMICS and rules.is_floating(instruction):
            add_atomic_alarm(code, instruction, _wake)

    @classmethod
    def steps_after(cls, code: Code, instruction: Instruction) -> None:
        if cls.watches(code.program, instruction):
            saved = code.kept[cls]
            add_alarm(code, instruction, saved, _wake)
            code.tell(cls, lambda check, group: check.follow(group, instruction, saved))

    def before_step(self, group: Group, instruction: Instruction) -> None:
        if instruction.name == "call":
            rules.pass_arguments(TaggedStep(self.tags, group, instruction))
        elif group.depth:
            rules.pass_results(TaggedStep(self.tags, group, instruction))

    def follow(self, group: Group, instruction: Instruction, saved: dict[str, Operand]) -> None:
        step = TaggedStep(self.tags, group, instruction, saved)
        targets = group.program.effects[instruction].results
        results = [group.value(target) for target in targets]
        tags, self.loaded = rules.of_results(step, results, self.loaded), []
        for target, its_tags in zip(targets, chain(tags, repeat({})), strict=False):
            step.tags.assign(step.key(target), its_tags, group.lanes)
        if self.device.origins.is_crowded:
            in_use = [*self.device.memory.values()]
            for batch in self.tags.batches.values():
                in_use += [*batch.memory.values(), *batch.registers.in_use()]
            self.device.origins.keep_only(in_use)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if access.site.instruction.name in ATOMICS:
            (old,) = access.peek()
            self.before_atomic = Tagged(old, self.tags.memory_of(access).load(access, 0))

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        instruction = access.site.instruction
        step = TaggedStep(self.tags, group, instruction)
        found: rules.Loaded = []
        if instruction.name in ATOMICS:
            (new,) = access.peek()
            tags = rules.of_atomic(step, access, self.before_atomic, new)
            self.store(group, access, 0, tags)
            found = [(0, self.before_atomic), (0, Tagged(new, tags))]
        elif access.writes:
            for element, value in enumerate(access.values):
                self.store(group, access, element, rules.of_stored(step, element, value))
        else:
            for element, value in enumerate(access.values):
                if tags := self.tags.memory_of(access).load(access, element):
                    found.append((element, Tagged(value, tags)))
        has_results = instruction.name in rules.FROM_MEMORY
        if found and has_results and self.watches(group.program, instruction):
            self.loaded += found

    def store(self, group: Group, access: MemoryAccess, element: int, tags: Tags) -> None:
        if access.region.space not in ON_CHIP:
            if tags:
                stored = np.concatenate([access.lanes.pick(tag) for tag in tags.values()])
                self.report_all(group, access.region, stored)
            # An allowed NaN has had its warning. To a later launch it is an input like any other.
            tags = {piece: np.minimum(tag, NO_TAG) for piece, tag in tags.items()}
        self.tags.memory_of(access).store(access, element, tags)

    def before_copy(self, group: Group, copy: BulkCopy) -> None:
        def memory_of(extent: Extent) -> MemoryTags:
            is_shared = extent.region.space == "shared"
            return self.tags.batches[group.batch].memory if is_shared else self.device.memory

        source, target = copy.source, copy.target
        table = memory_of(source).get(source.region.base)
        tags = NO_TAG if table is None else table[background.pieces_at(source)]
        if not copy.writes:
            self.report_all(group, target.region, np.ravel(tags))
            tags = np.minimum(tags, NO_TAG)
        if tags.any() or target.region.base in memory_of(target):
            blank = np.zeros(target.region.data.size // 2, NO_TAG.dtype)
            table = memory_of(target).setdefault(target.region.base, blank)
            table[background.pieces_at(target)] = tags

    def multiplied(self, group: Group, products: list[WarpgroupProduct], sums: np.ndarray) -> None:
        step = TaggedStep(self.tags, group, group.place.instruction)
        tags: list[Tags] = []
        if not background.all_finite(step, sums):
            _wake(group)
            tags = background.of_products(step, products, sums)
        if tags or step.tags:
            for name, its in zip(
                step.instruction.operands[0], chain(tags, repeat({})), strict=False
            ):
                step.tags.assign(step.key(name), its, group.lanes)

    def report_all(self, group: Group, region: Region, tags: np.ndarray) -> None:
        """The first NaN of each origin, since an allowed one must not hide the others."""
        ordered = np.sort(tags[tags > 0])
        for first in np.unique(ordered >> LANE_BITS, return_index=True)[1]:
            self.report(group, region, int(ordered[first]))

    def report(self, group: Group, region: Region, tag: int) -> None:
        origin, position = self.device.origins.find(tag)
        if origin.stack and self.run.has_warned("nan", origin.stack[-1]):
            return
        self.blamed, batch = origin, group.batch
        lane = divmod(int(origin.lanes[position]), batch.shape[1])
        fault = batch.fault("nan", "", origin.stack, lane)
        argument, what = name_region(batch, region)
        storing = name_line(self.run, group.line(group.place.instruction), fault.cuda_line)
        made = f"{words.formula(origin, position)} made a NaN, and {storing} stored it in {what}"
        sentences, other_line = words.explain_infinities(
            self.run, self.device.origins, origin, position
        )
        message = "\n".join([made, *sentences])
        self.run.report(replace(fault, message=message, argument=argument, other_line=other_line))


def _wake(group: Group) -> None:
    run = group.batch.run
    run.set_awake(run.observers.of(FirstNan)[0], True)
