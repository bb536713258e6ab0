"""Puts observers' calls around the instructions that they watch, so that the rest cost nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpulib.emulator.ptx.flow import JUMPS, BasicBlock
from gpulib.emulator.ptx.parse import Instruction

if TYPE_CHECKING:
    from gpulib.emulator.group import Group
    from gpulib.emulator.observer import Observer
    from gpulib.emulator.program import Action, Registers


class WatchedSteps(dict[BasicBlock, list["Action"]]):
    """Each basic block's steps, for launches whose observers are of these classes."""

    def __init__(self, classes: tuple[type[Observer], ...]) -> None:
        self.classes = classes
        self.at_collective: dict[BasicBlock, list[int]] = {}

    def __missing__(self, block: BasicBlock) -> list[Action]:
        steps = self[block] = []
        for instruction in block.code:
            watchers = [
                position
                for position, cls in enumerate(self.classes)
                if cls.watches(block.program, instruction)
            ]
            if block.collective:  # the scheduler calls them, once the threads have met
                self.at_collective[block] = watchers
                continue
            steps += [_before(position, instruction) for position in watchers]
            if instruction in block.steps:
                steps.append(block.steps[instruction])
            if instruction.name not in JUMPS:
                steps += [_after(position, instruction) for position in watchers]
        return steps

    def watchers_of(self, collective: BasicBlock) -> list[int]:
        """The positions of the observers that watch it."""
        return self.at_collective[collective]


def _before(position: int, instruction: Instruction) -> Action:
    def step(registers: Registers, group: Group) -> None:
        group.batch.observers.members[position].before_step(group, instruction)

    return step


def _after(position: int, instruction: Instruction) -> Action:
    def step(registers: Registers, group: Group) -> None:
        group.batch.observers.members[position].after_step(group, instruction)

    return step
