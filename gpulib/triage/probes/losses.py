"""Noting each line that loses precision, however little, and making some lines exact."""

from dataclasses import dataclass, replace
from typing import Any

from gpulib.emulator.checks.precision import check, sites
from gpulib.emulator.checks.precision.losses import Loss, is_bound
from gpulib.faults import Fault
from gpulib.runtime.lines import locate
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe

Place = tuple[str, int | None]  # as in `Experiment.exact`


@dataclass(frozen=True)
class Lost(Entry):
    fault: Fault
    place: Place
    origin: str  # the symbol of the kernel that made the error, if `place` only cancels
    excess: float  # how many times what `--precision` lets pass
    difference: float  # of the worst element
    is_bound: bool  # it is what hardware may lose, and the emulator does not


class Losses(Probe):
    """For a run that has `precision` on. No loss is then a fault."""

    def __init__(self, exact: frozenset[Place], bounds: bool = False) -> None:
        self._exact, self._bounds = exact, bounds

    def start(self) -> None:
        self._new: list[tuple[Loss, Fault]] = []
        self._worst: dict[int, float] = {}  # by site
        self._launches: dict[str, dict[str, Any]] = {}  # where each kernel was last launched
        sites.experiment.exact, sites.experiment.bounds = self._exact, self._bounds
        check.listeners.append(lambda loss, fault: self._new.append((loss, fault)))

    def after_launch(self, live: LiveLaunch) -> None:
        new, self._new = self._new, []
        if not live.launch:
            return
        kernel = live.launch.kernel
        where: dict[str, Any] = {
            "python_line": locate(live.record.site),
            "python_stack": live.stack,
        }
        self._launches[kernel.name] = where
        for loss, fault in new:
            if loss.excess > 2 * self._worst.get(loss.site, 0):
                self._worst[loss.site] = loss.excess
                site, origin = sites.sites[loss.site], sites.sites[loss.origin]
                fault = replace(
                    kernel.blame(fault), **self._launches.get(fault.kernel or "", where)
                )
                place = site.symbol, site.line.number if site.line else None
                difference = abs(loss.exact - loss.value)
                sizes = loss.excess, difference, is_bound(site)
                journal.write(Lost(fault, place, origin.symbol, *sizes))
