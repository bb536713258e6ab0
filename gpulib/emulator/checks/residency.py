"""Finds blocks that wait for blocks which cannot start, because the waiting ones fill the GPU.

Nothing marks a loop as a wait. So once the GPU is full, this looks for progress: a store that
changes memory, or a load from somewhere new. After many turns with neither, there will be none.
Only loops that cannot end by themselves count: a search that also looks at a flag is not waiting.
"""

from dataclasses import replace
from math import prod

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.gpus import which_would
from gpulib.emulator.group import Group
from gpulib.emulator.idioms import can_end_by_itself, polls_other_blocks
from gpulib.emulator.observer import Check, check
from gpulib.emulator.run import KernelRun
from gpulib.emulator.values import Value, unsigned
from gpulib.faults import EmulatorRefusal, Fault

IDLE_TURNS = 256  # that batches take without progress, each of about 16 turns of their loops


@check
class Residency(Check):
    kinds = ("deadlock",)
    starts_awake = False

    def __init__(self, run: KernelRun) -> None:
        super().__init__(run)
        self.idle: int | None = None  # batches' turns since the last progress; None if not looking
        self.read: set[tuple[object, ...]] = set()
        self.before: list[Value] = []
        self.poll: Fault | None = None  # where a thread was seen to wait

    @classmethod
    def wanted(cls, run: KernelRun) -> bool:
        return run.kernel.polls or run.cooperative

    def start_launch(self, run: KernelRun) -> None:
        if run.cooperative and prod(run.grid) > run.room:
            message = (
                f"a cooperative launch needs all its {prod(run.grid):,} blocks on the GPU at once, "
                f"but {self.capacity()}. Launch no more, and let each block loop over its work. "
                f"{self.others()}"
            )
            self.report(Fault("deadlock", message))

    def start_batch(self, batch: Batch) -> None:
        self.stop_looking()

    def end_batch(self, batch: Batch) -> None:
        self.stop_looking()

    def stop_looking(self) -> None:
        self.idle = None
        self.run.set_awake(self, False)

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        if self.idle is None or access.region.space == "local":
            return
        if access.writes:
            self.before = access.peek()
        if access.reads:
            addresses = access.lanes.pick(access.offsets).tobytes()
            key = (group.batch.first, access.site.instruction, access.region.base, hash(addresses))
            if key not in self.read:
                self.read.add(key)
                self.idle = 0
            if self.poll is None and access.region.space != "shared":
                self.poll = group.fault("deadlock", "", access.site.instruction).fault

    def after_access(self, group: Group, access: MemoryAccess) -> None:
        if self.idle is not None and access.writes and access.region.space != "local":
            for before, after in zip(self.before, access.peek(), strict=True):
                if access.lanes.where(unsigned(before) != unsigned(after)).count:
                    self.stop_looking()

    def no_room(self, paused: list[Batch], unstarted: int) -> None:
        if self.idle is None:
            self.idle, self.read, self.poll = 0, set(), None
            self.run.set_awake(self, True)
        program, loop, _ = paused[-1].running.place  # where the last turn ended
        if polls_other_blocks(program, loop) and not can_end_by_itself(program, loop):
            self.idle += 1
        if self.idle < max(IDLE_TURNS, 4 * len(paused)) or self.poll is None:
            return
        if not unstarted:
            raise EmulatorRefusal(
                "the chosen blocks wait for blocks that were not chosen. Run the whole grid."
            )
        message = (
            f"every running block waits for memory that none of them changes, and {unstarted:,} of "
            f"the grid's {prod(self.run.grid):,} blocks cannot start until one ends: "
            f"{self.capacity()}. Launch no more, or split the kernel where its blocks wait. "
            f"{self.others()}"
        )
        self.report(replace(self.poll, message=message))

    def capacity(self) -> str:
        shared = self.run.kernel.static_shared + self.run.dynamic_shared
        memory = f" and {shared:,} bytes of shared memory" if shared else ""
        gpu, registers = self.run.gpu, self.run.registers()
        return (
            f"{gpu.title}, with {gpu.multiprocessors} multiprocessors, holds {self.run.room:,} "
            f"blocks of {prod(self.run.block):,} threads{memory}"
            + (f", at {registers} registers a thread" if registers else "")
        )

    def others(self) -> str:
        blocks = prod(self.run.grid)
        return which_would(f"hold all {blocks:,}", lambda gpu: self.run.room_on(gpu) >= blocks)

    def report(self, fault: Fault) -> None:
        self.run.report(fault)
        self.run.room = prod(self.run.grid)  # it is allowed, so start them all
        self.stop_looking()
