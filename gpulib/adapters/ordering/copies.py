"""Copies and fills by address, on a stream, as `cudaMemcpyAsync` and `cudaMemsetAsync` are."""

from typing import Any

from gpulib.adapters.memory import address_in, buffer_at, emulator, move_bytes, pinned_at, set_bytes
from gpulib.adapters.ordering.following import order
from gpulib.adapters.ordering.uses import Use


def copy_on(
    stream: int, to: Any, source: Any, nbytes: int, waits: bool = False, owner: Any = None
) -> None:
    """`owner` is as for `order.copying`."""
    emulator().raise_fault()
    written = uses_at(address_in(to), nbytes, writes=True)
    read = uses_at(address_in(source), nbytes, writes=False)
    # A copy to ordinary host memory returns only when it has ended.
    with order.copying("memcpy", stream, read + written, waits or not written, owner):
        move_bytes(to, source, nbytes)


def fill_on(stream: int, address: Any, value: int, nbytes: int) -> None:
    set_bytes(address, value, nbytes)
    if order.is_following:
        order.step("memset", stream, uses_at(address_in(address), nbytes, writes=True))


def uses_at(address: int, nbytes: int, writes: bool) -> list[Use]:
    """One use of device or pinned memory. Ordinary host memory is not followed, and gives none."""
    if not nbytes:
        return []
    if emulator().reaches(address):
        buffer = buffer_at(address)
        start = address - buffer.ptr
    elif pinned := pinned_at(address):
        buffer, start = pinned, address - pinned.host_address
    else:
        return []
    return [Use(buffer, buffer.host[start : start + nbytes], writes)]
