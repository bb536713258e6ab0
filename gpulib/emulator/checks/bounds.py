"""Finds an access outside the allocation that its pointer came from, or off its alignment."""

from gpulib.emulator.access import AccessSite, StrayAccess
from gpulib.emulator.batch import Batch
from gpulib.emulator.group import Group
from gpulib.emulator.memory import (
    HOST_WINDOWS,
    ON_CHIP_BITS,
    ON_CHIP_WINDOW,
    WINDOW_BITS,
    heap_base,
)
from gpulib.emulator.naming import count_bytes, name_allocation, name_element, name_region
from gpulib.emulator.observer import Check, check
from gpulib.emulator.pointers import accessed_through
from gpulib.emulator.values import at
from gpulib.faults import Access, DeviceError


@check
class Bounds(Check):
    kinds = ("illegal_address", "misaligned_address")

    def stray_access(self, group: Group, stray: StrayAccess) -> None:
        raise _explain(group, stray)


def _explain(group: Group, stray: StrayAccess) -> DeviceError:
    site, writes, region, base, addresses, lanes = stray
    batch, width = group.batch, site.width
    address = at(addresses, lanes.first)
    action = f"{'wrote' if writes else 'read'} {count_bytes(width)}"
    kind, code, access = "illegal_address", 700, None
    if region is None:
        argument, where = _nowhere(batch, site, address)
    else:
        through = accessed_through(group.program, site.instruction)
        argument, what = name_region(batch, region, through)
        size, offset = region.size - region.skip, address - base - region.skip
        offsets = lanes.pick(addresses) - base - region.skip
        wrong = (offsets < 0) | (offsets > size - width)
        if wrong[0]:
            element = name_element(batch, region, address - base, site.dtype.itemsize, through)
            where = _outside(offset, width, size, what, element)
        elif address % width:
            kind, code, wrong = "misaligned_address", 716, lanes.pick(addresses) % width != 0
            where = f"at byte {offset:,} of {what}, an address that is not a multiple of {width}"
        elif writes and region.space in ("const", "param"):
            where = f"into {what}, which is read-only"
        else:
            where = f"in {what} with an instruction for {site.space} memory"
        bits = ON_CHIP_BITS if region.space in ("shared", "local", "param") else WINDOW_BITS
        missed = offsets[wrong & (abs(offsets) < 1 << bits - 1)]
        if missed.size:
            access = Access(size, width, tuple(dict.fromkeys(missed.tolist()))[:64])
    fields = {"code": code, "argument": argument, "access": access}
    return group.fault(kind, f"{action} {where}", site.instruction, lanes.first, **fields)


def _outside(offset: int, width: int, size: int, what: str, element: str = "") -> str:
    if element:
        what += f", at {element}"
    if offset == size:
        return f"just past the end of {what}"
    if offset == -width:
        return f"just before the start of {what}"
    if 0 <= offset < size:
        excess = count_bytes(offset + width - size)
        return f"at byte {offset:,}, running {excess} past the end of {what}"
    if offset > 0:
        return f"at byte offset {offset:,}, {count_bytes(offset - size)} past the end of {what}"
    overflow = "; an index may have overflowed 32 bits" if offset <= -(1 << 30) else ""
    return f"at byte offset {offset:,}, before the start of {what}{overflow}"


def _nowhere(batch: Batch, site: AccessSite, address: int) -> tuple[str | None, str]:
    """Words for an address that belongs to no living allocation."""
    heap, window = batch.heap, address >> WINDOW_BITS
    place = f"at {address % 2**64:#x}"
    if site.space in ("shared", "local", "param") or window == ON_CHIP_WINDOW >> WINDOW_BITS:
        return None, f"far outside every {site.space or 'shared or local'} variable"
    if heap.was_issued(address):
        base, what = heap_base(window), "an allocation"
        size = dict(heap.freed.copy()).get(base)
        argument = None
        if size is not None:
            argument, what = name_allocation(
                batch, base, size, f"an allocation of {count_bytes(size)}"
            )
        return argument, f"at byte {address - base:,} of {what} after it was freed"
    if abs(address) < 1 << 20:
        return None, f"{place}, through a null pointer, which is not device memory"
    if not 0 <= window < HOST_WINDOWS:
        return None, f"{place}, which is not device memory"
    for start, size in reversed(heap.unregistered.copy()):
        if start <= address < start + size:
            argument, _ = name_allocation(batch, start, size, "")
            return (
                argument,
                f"{place}, which is not device memory: it is host memory that was unregistered",
            )
    for start, region in list(heap.host.items()):
        size = region.size - region.skip
        if -4096 <= address - start < size + 4096:
            argument, what = name_region(batch, region)
            outside = _outside(address - start, site.width, size, what)
            return argument, f"{outside}, which is not device memory"
    argument, _ = name_allocation(batch, address, site.width, "")
    return argument, f"{place}, which is a host address and not device memory"
