"""Looks for an access that stays in its allocation, and lands on no element of any view of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod

from gpulib.emulator.access import MemoryAccess
from gpulib.emulator.footprint import Footprint
from gpulib.emulator.group import Group
from gpulib.emulator.memory import OFF_CHIP, Region
from gpulib.emulator.naming import count_bytes
from gpulib.emulator.observer import Observer
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.rerun import RerunTooSlow, run_again
from gpulib.emulator.rewind import Rewind
from gpulib.emulator.run import Argument, KernelRun
from gpulib.emulator.stretches import Stretches, stretches_of, union
from gpulib.emulator.values import at
from gpulib.faults import Fault

_MOST_ELEMENTS = 1 << 26  # of a view that is looked at
_SECONDS = 10  # for finding the line


def outside_view(footprint: Footprint, rewind: Rewind) -> Fault | None:
    """For a launch that has ended. Only if it strayed is it run again, to find where."""
    run = rewind.run
    if run is None or not rewind.is_complete:
        return None
    strayed: dict[Region, Stretches] = {}
    views: dict[Region, Stretches | None] = {}
    for region, place, _, _ in footprint.touched:
        if region not in views:
            views[region] = _bytes_of_views(run, region)
        if (inside := views[region]) and not inside.covers(place.stretches()):
            strayed[region] = inside
    if strayed:
        with suppress(RerunTooSlow):
            return run_again(rewind, run.module, [_Search(strayed)], run.blocks, _SECONDS, ())
    return None


def _arguments(run: KernelRun, region: Region) -> Sequence[Argument]:
    return run.describe(region.base + region.skip, region.size - region.skip)


def _bytes_of_views(run: KernelRun, region: Region) -> Stretches | None:
    """By their addresses on the host. None if all of the allocation may be meant."""
    arguments = _arguments(run, region)
    if not arguments or any(
        not each.itemsize or not 0 < prod(each.shape) <= _MOST_ELEMENTS for each in arguments
    ):
        return None
    shift = region.host_address - region.base
    return union(
        [stretches_of(a.address + shift, a.shape, a.strides, a.itemsize) for a in arguments]
    )


class _Search(Observer):
    spaces = OFF_CHIP

    def __init__(self, views: Mapping[Region, Stretches]) -> None:
        self.views = views

    def before_access(self, group: Group, access: MemoryAccess) -> None:
        region, site, run = access.region, access.site, group.batch.run
        if region not in self.views:
            return
        starts = access.offsets + region.host_address
        lanes = access.lanes.where(~self.views[region].meet_each(starts, starts + site.width))
        if not lanes.count:
            return
        arguments = _arguments(run, region)
        through = accessed_through(group.program, site.instruction).parameters
        view = next((each for each in arguments if each.parameter in through), arguments[0])
        distance = region.base + at(access.offsets, lanes.first) - view.address
        strides = tuple(stride // view.itemsize for stride in view.strides)
        message = (
            f"{'wrote' if access.writes else 'read'} {count_bytes(site.width)} at "
            f"`{view.name} {'-' if distance < 0 else '+'} {abs(distance) // view.itemsize}`, which "
            f"is no element of `{view.name}` ({view.description}).\n"
            f"Its strides are {strides}, in elements. Index by them, or pass a contiguous copy."
        )
        group.report("outside_view", message, site.instruction, lanes.first, argument=view.name)
