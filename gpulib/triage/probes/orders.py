"""Trying the emulator's launches that have atomics in other orders, which changes no result."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from gpulib.adapters.memory import emulator
from gpulib.adapters.ordering import order, words
from gpulib.emulator.reordering import has_atomics, order_dependence
from gpulib.emulator.rewind import Rewind
from gpulib.faults import Fault
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import locate
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe


@dataclass(frozen=True)
class OrderMatters(Entry):
    """Or it may: a `race` here is a copy to pinned memory that does not wait."""

    fault: Fault


class Orders(Probe):
    """Takes the 1st, 2nd, 4th and so on of a line's launches, for up to `seconds` in all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def start(self) -> None:
        self._rewinds: dict[int, Rewind] = {}  # by the id of a launch under way
        self._settled: set[object] = set()
        self._hooks = ExitStack()
        self._hooks.enter_context(emulator().observing(self._observers))

    def _observers(self, launch: Launch) -> Sequence[Rewind]:
        return [self._rewinds[id(launch)]] if id(launch) in self._rewinds else []

    def before_launch(self, live: LiveLaunch) -> None:
        launch, line = live.launch, (live.record.symbol, live.record.site)
        if not launch or launch.kernel.is_library or line in self._settled or self._seconds <= 0:
            return
        if live.step.bit_count() == 1:
            module, symbol = launch.kernel.function.handle
            if has_atomics(module.kernel(symbol)):
                self._rewinds[id(launch)] = Rewind()
            else:
                self._settled.add(line)

    def after_launch(self, live: LiveLaunch) -> None:
        rewind = self._rewinds.pop(id(live.launch), None)
        if not (rewind and live.launch):
            return
        began = time.monotonic()
        if fault := order_dependence(rewind, self._seconds):
            self._settled.add((live.record.symbol, live.record.site))
            fault = replace(live.launch.kernel.blame(fault), block=None, thread=None)
            line = locate(live.record.site)
            journal.write(OrderMatters(replace(fault, python_line=line, python_stack=live.stack)))
        rewind.run = None  # it keeps the launch's arrays alive
        self._seconds -= time.monotonic() - began

    def finish(self) -> None:
        while order.downloads.lines:
            site, name = order.downloads.lines.popitem()
            journal.write(OrderMatters(words.read_on_host(name, site)))

    def after_fault(self, live: LiveLaunch) -> None:
        self._rewinds.clear()
