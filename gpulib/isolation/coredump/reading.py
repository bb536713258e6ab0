"""Finding the faulty instruction in the driver's core dump.

The dump is an ELF file, whose layout the CUDA toolkit's `cudacoredump.h` describes. It holds the
loaded modules, and a tree of tables: multiprocessors, their blocks, those blocks' warps, and the
warps' threads. A table's section header gives its parent's section (`link`) and row (`info`).
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpulib.faults import Dim3, Line
from gpulib.isolation.coredump.elf import Elf
from gpulib.isolation.coredump.line_table import lines_at

_MODULE, _MULTIPROCESSORS, _GRIDS, _BLOCKS, _WARPS, _THREADS = (
    0x80000000 + number for number in (7, 11, 12, 13, 14, 15)
)
_INSTRUCTION = 16  # bytes, from Volta on

# The error that the driver gives for each `CUDBGException_t`. Any other is a launch failure.
_CODES = {1: 700, 4: 715, 5: 700, 6: 716, 7: 717, 8: 718, 10: 700, 11: 716, 12: 710, 14: 700}
_LAUNCH_FAILURE = 719


class Culprit(NamedTuple):
    """What a dump says of a fault. A field is None where it does not say."""

    code: int
    symbol: str | None  # the kernel's
    block: Dim3 | None  # None also if the block ended before the GPU noticed its stray write
    thread: Dim3 | None  # the dump knows the warp, so this is known only if that has one suspect
    lines: list[Line]  # inlined calls, outermost first; without their text


class _Stop(NamedTuple):
    """Where the GPU stopped."""

    exception: int
    address: int | None = None
    grid: int | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None


class _Thread(NamedTuple):
    address: int
    x: int
    y: int
    z: int
    exception: int


def read_dump(data: bytes | memoryview) -> Culprit | None:
    """None if the dump is empty, cut short, or of a layout that is not known here."""
    try:
        return _read(Elf(data))
    except (ValueError, IndexError, struct.error):
        return None


def _read(dump: Elf) -> Culprit:
    entries: dict[int | None, int] = {  # the address of each running grid's kernel
        grid: entry
        for table in dump.of_type(_GRIDS)
        for grid, entry in _rows(dump, table, "<Q16xQ")
    }
    stop = min(_stopped_warps(dump), key=_launch_order, default=None) or _stopped_elsewhere(dump)
    if stop.grid is None and stop.address is None and len(entries) == 1:
        stop = stop._replace(grid=next(iter(entries)))
    modules = [Elf(dump.contents(section)) for section in dump.of_type(_MODULE)]
    lines: list[Line] = []
    if stop.address:
        _, module = _function_at(modules, stop.address)
        if module and (table := module.named(".debug_line")):
            lines = lines_at(table, stop.address)
    symbol, _ = _function_at(modules, entries.get(stop.grid) or stop.address or 0)
    code = _CODES.get(stop.exception, _LAUNCH_FAILURE)
    return Culprit(code, symbol, stop.block, stop.thread, lines)


def _launch_order(stop: _Stop) -> tuple[int, ...]:
    """Of several faulty warps, prefer one with an exception, and then the first block."""
    return not stop.exception, stop.grid or 0, *reversed(stop.block or ())


def _stopped_warps(dump: Elf) -> Iterator[_Stop]:
    for table in dump.of_type(_THREADS):
        warp_table, warp = _parent(dump, table)
        error_address, at_trap, has_address = _row(dump, warp_table, warp, "<Q12xII")
        threads = [_Thread(*row) for row in _rows(dump, table, "<Q12xIIII")]
        suspects = [thread for thread in threads if thread.exception or at_trap]
        if not suspects:
            continue
        grid, *block = _row(dump, *_parent(dump, warp_table), "<QIII")
        first = suspects[0]
        # A failed assert has no error address. Its thread stands just after the call that failed.
        address = error_address if has_address else first.address - _INSTRUCTION
        thread = (first.x, first.y, first.z) if len(suspects) == 1 else None
        yield _Stop(first.exception, address, grid, (block[0], block[1], block[2]), thread)


def _stopped_elsewhere(dump: Elf) -> _Stop:
    """A warp does not wait for its writes, and may be gone. Its multiprocessor still knows."""
    for table in dump.of_type(_MULTIPROCESSORS):
        for exception, has_address, address in _rows(dump, table, "<8xIIQ"):
            if exception:
                return _Stop(exception, address if has_address else None)
    return _Stop(0)


def _function_at(modules: list[Elf], address: int) -> tuple[str | None, Elf | None]:
    """The kernel that holds `address`. Its own device functions lie within it."""
    found = [
        (function, module)
        for module in modules
        for function in module.functions()
        if 0 < function.address <= address < function.address + function.size  # 0: not loaded
    ]
    if not found:
        return None, None
    function, module = max(found, key=lambda pair: pair[0].size)
    return function.symbol, module


def _parent(dump: Elf, table: int) -> tuple[int, int]:
    header = dump.sections[table]
    return int(header["link"]), int(header["info"])


def _row(dump: Elf, table: int, row: int, layout: str) -> tuple[int, ...]:
    row_size = int(dump.sections[table]["row_size"])
    return struct.unpack_from(layout, dump.contents(table), row * row_size)


def _rows(dump: Elf, table: int, layout: str) -> list[tuple[int, ...]]:
    """The leading fields of each row. Newer drivers add fields, and older ones may lack these."""
    contents, row_size = dump.contents(table), int(dump.sections[table]["row_size"])
    if row_size < struct.calcsize(layout):
        return []
    return [struct.unpack_from(layout, contents, at) for at in range(0, len(contents), row_size)]
