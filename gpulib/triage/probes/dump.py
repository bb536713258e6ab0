"""Asking the driver for a core dump, which has the line of a GPU's fault."""

import os
from dataclasses import dataclass

from gpulib.faults import Fault
from gpulib.isolation.coredump import line_info
from gpulib.isolation.coredump.dump import CoreDump, flush_writes
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import Probe


@dataclass(frozen=True)
class Dumped(Entry):
    fault: Fault


class Dumper(Probe):
    """The driver writes no dump while CUPTI listens, so this takes a run of its own."""

    def start(self) -> None:
        self._dump = CoreDump()
        os.environ.update(self._dump.environment)
        line_info.install()

    def finish(self) -> None:
        flush_writes()
        if fault := self._dump.explain(None):
            journal.write(Dumped(fault))
