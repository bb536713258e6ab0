"""Counting each line's launches of each kernel, and noting what is odd about their arguments."""

import os
from dataclasses import dataclass, field

from gpulib.adapters.contiguity import is_transposed
from gpulib.runtime.lines import Site
from gpulib.runtime.strided import is_contiguous
from gpulib.watch import journal, sources
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe

_FIRST_STEPS = 64  # of a line's launches; of later ones, only a sample's arguments are looked at


@dataclass(frozen=True)
class KernelUse(Entry):
    """The launches of one kernel from one line so far. A later entry replaces an earlier one."""

    name: str
    site: Site | None
    is_users: bool
    count: int
    not_contiguous: dict[str, str]  # argument -> shape and strides
    autotuner: sources.Autotuner | None
    autotuned: int  # of the launches, those that it made to time the kernel
    transposed: set[str] = field(default_factory=set)  # those arguments that leave no gap


class Tally(Probe):
    def start(self) -> None:
        self._uses: dict[object, KernelUse] = {}
        self._unwritten: set[object] = set()
        for forget in (self._uses.clear, self._unwritten.clear):
            os.register_at_fork(after_in_child=forget)

    def before_launch(self, live: LiveLaunch) -> None:
        key, users = (live.record.symbol, live.record.site), live.users
        name = users.name if users else live.record.symbol or ""
        use = self._uses.get(key) or KernelUse(name, key[1], bool(users), 0, {}, None, 0)
        tuner = users and sources.autotuner()
        is_looked_at = live.step <= _FIRST_STEPS or live.step.bit_count() == 1
        for array in users.arrays() if users and is_looked_at else ():
            strides = array.strides and tuple(array.strides)
            if strides and not is_contiguous(array.shape, strides, array.itemsize):
                steps = tuple(step // array.itemsize for step in strides)
                use.not_contiguous[array.name] = f"shape {array.shape}, strides {steps} in elements"
                if is_transposed(array):
                    use.transposed.add(array.name)
        news = (
            use.count + 1,
            use.not_contiguous,
            tuner or use.autotuner,
            use.autotuned + bool(tuner),
            use.transposed,
        )
        self._uses[key] = KernelUse(name, key[1], use.is_users, *news)
        self._unwritten.add(key)
        if live.step.bit_count() == 1:  # a pool ends its workers without warning
            self.finish()

    def finish(self) -> None:
        while self._unwritten:
            journal.write(self._uses[self._unwritten.pop()])


def uses_in(run: journal.Journal) -> list[KernelUse]:
    """The latest at the end."""
    latest = {(use.pid, use.name, use.site): use for use in run.all(KernelUse)}
    return sorted(latest.values(), key=lambda use: use.time)
