"""Lets the other threads finish the load or store at which one thread goes out of bounds.

The emulator runs an instruction for many threads at once, and a fault stops them all. So one bad
index in `y[i] = i` would leave the whole map of `y` empty.
"""

from contextlib import suppress

from gpulib.emulator.access import StrayAccess
from gpulib.emulator.assemble import add_instruction
from gpulib.emulator.group import Group
from gpulib.emulator.observer import Observer
from gpulib.faults import DeviceError


class FinishAccess(Observer):
    def stray_access(self, group: Group, stray: StrayAccess) -> None:
        site, region = stray.site, stray.region
        is_global = region and region.space == "global" and site.space in ("", "global")
        if not (region and is_global and site.instruction.name in ("ld", "st", "atom", "red")):
            return
        offsets = stray.addresses - stray.base
        inside = (offsets >= 0) & (offsets <= region.size - site.width)
        others = group.part(group.lanes.where(inside & (offsets % site.width == 0)))
        if others.lanes.count:
            with suppress(DeviceError):  # the stray access stays the launch's fault
                code = group.batch.run.code
                others.call("finish", lambda: add_instruction(code, site.instruction))
