"""From a machine instruction's address to its source lines, through DWARF's line table.

The table is a program for a small state machine, which emits rows of (address, file, line). NVIDIA
adds an opcode that says from which earlier row the following ones were inlined:

    row 3   address 0x30   line 9
    row 4   address 0x30   line 2, inlined from row 3

pyelftools drops that opcode. Without it, a fault in CuPy's `x[i]` would be named in CuPy's header.
"""

import posixpath
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpulib.faults import Line

# The standard opcodes that matter here, and the extended ones, which follow a 0.
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90


class _Row(NamedTuple):
    address: int
    line: Line
    caller: int  # a row's number in the same sequence, from 1; 0 if this one was not inlined


def lines_at(table: bytes | memoryview, address: int) -> list[Line]:
    """The inlined calls that lead to `address`, outermost first, and last its own line."""
    for rows in _sequences(_Reader(bytes(table))):
        if rows[0].address <= address < rows[-1].address:
            number = max(number for number, row in enumerate(rows, 1) if row.address <= address)
            lines = [rows[number - 1].line]
            while 0 < (caller := rows[number - 1].caller) < number:
                lines.insert(0, rows[caller - 1].line)
                number = caller
            return [line for line in lines if line.number]  # 0 marks code that has no line
    return []


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def unpack(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from("<" + layout, self.data, self.at)
        self.at += struct.calcsize("<" + layout)
        return values

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def number(self, signed: bool = False) -> int:
        """A LEB128 number: seven bits in each byte, and the eighth set in all but the last."""
        value = shift = 0
        while True:
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def text(self) -> str:
        start, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[start : self.at - 1].decode(errors="replace")


def _sequences(reader: _Reader) -> Iterator[list[_Row]]:
    """The rows of each function. The last one only marks where the function ends."""
    while reader.at < len(reader.data):
        length, version, header_length = reader.unpack("IHI")
        end, program = reader.at - 6 + length, reader.at + header_length
        if version in (2, 3):  # what ptxas writes
            yield from _run(reader, program, end)
        reader.at = end


def _run(reader: _Reader, program: int, end: int) -> Iterator[list[_Row]]:
    step, line_base, line_range, first_special = reader.unpack("BxbBB")
    operand_counts = reader.unpack(f"{first_special - 1}B")
    files = _file_names(reader)
    reader.at = program
    while reader.at < end:
        rows: list[_Row] = []
        address, file, line, caller, ended = 0, 1, 1, 0, False
        while not ended:
            opcode, emits = reader.byte(), False
            if opcode >= first_special:  # one byte that moves both the address and the line
                address += (opcode - first_special) // line_range * step
                line += (opcode - first_special) % line_range + line_base
                emits = True
            elif opcode == 0:
                size = reader.number()
                after, extended = reader.at + size, reader.byte()
                if extended == _END_SEQUENCE:
                    emits = ended = True
                elif extended == _SET_ADDRESS:
                    address = int.from_bytes(reader.data[reader.at : after], "little")
                elif extended == _INLINED_CALL:
                    caller = reader.number()
                reader.at = after
            elif opcode == _COPY:
                emits = True
            elif opcode == _ADVANCE_PC:
                address += reader.number() * step
            elif opcode == _ADVANCE_LINE:
                line += reader.number(signed=True)
            elif opcode == _SET_FILE:
                file = reader.number()
            elif opcode == _CONST_ADD_PC:
                address += (255 - first_special) // line_range * step
            elif opcode == _FIXED_ADVANCE_PC:
                address += reader.unpack("H")[0]
            else:
                for _ in range(operand_counts[opcode - 1]):
                    reader.number()
            if emits:
                rows.append(_Row(address, Line(files[file - 1], line), caller))
        yield rows


def _file_names(reader: _Reader) -> list[str]:
    folders = ["", *iter(reader.text, "")]
    files = []
    while name := reader.text():
        folder, _time, _size = reader.number(), reader.number(), reader.number()
        files.append(posixpath.join(folders[folder], name))
    return files
