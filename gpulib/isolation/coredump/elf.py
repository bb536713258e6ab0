"""The sections and the functions of a 64-bit ELF file.

A busy GPU's dump has several sections for each thread, some hundred thousand in all. pyelftools
takes most of a minute to list those, so the headers are read here as one NumPy array.
"""

import struct
from typing import NamedTuple

import numpy as np

_SECTION = np.dtype(
    [
        ("name", "<u4"),
        ("type", "<u4"),
        ("flags", "<u8"),
        ("address", "<u8"),
        ("offset", "<u8"),
        ("size", "<u8"),
        ("link", "<u4"),
        ("info", "<u4"),
        ("alignment", "<u8"),
        ("row_size", "<u8"),
    ]
)
_SYMBOL = struct.Struct("<IB3xQQ")  # its name, its type and binding, its address, its size
_SYMBOL_TABLE, _FUNCTION = 2, 2
_ELSEWHERE = 0xFFFF  # in the file's header, for a number that is too large for it


class FunctionSymbol(NamedTuple):
    symbol: str
    address: int
    size: int


class Elf:
    """Raises ValueError, IndexError or struct.error where the file is cut short or damaged."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        if self._data[:5] != b"\x7fELF\x02":
            raise ValueError("not a 64-bit ELF file")
        start, count, self._names = struct.unpack_from("<Q12xHH", data, 40)
        first = np.frombuffer(data, _SECTION, 1, start)[0]
        if self._names == _ELSEWHERE:
            self._names = int(first["link"])
        self.sections = np.frombuffer(data, _SECTION, count or int(first["size"]), start)

    def of_type(self, kind: int) -> list[int]:
        """The numbers of the sections of this type."""
        return np.flatnonzero(self.sections["type"] == kind).tolist()

    def contents(self, section: int) -> memoryview:
        header = self.sections[section]
        return self._data[int(header["offset"]) :][: int(header["size"])]

    def named(self, name: str) -> memoryview | None:
        names = bytes(self.contents(self._names))
        for section, at in enumerate(self.sections["name"].tolist()):
            if names.startswith(name.encode() + b"\0", at):
                return self.contents(section)
        return None

    def functions(self) -> list[FunctionSymbol]:
        found = []
        for table in self.of_type(_SYMBOL_TABLE):
            names = bytes(self.contents(self.sections[table]["link"]))
            for at, info, address, size in _SYMBOL.iter_unpack(self.contents(table)):
                if info & 0xF == _FUNCTION:
                    symbol = names[at : names.index(0, at)].decode(errors="replace")
                    found.append(FunctionSymbol(symbol, address, size))
        return found
