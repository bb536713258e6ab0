"""The DWARF that a debug build leaves at the end of its PTX, handed to pyelftools.

In PTX the sections are text: lists of numbers, and of labels where machine code would have
addresses. Each label is given a number of its own here, so that an address leads back to it.
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from io import BytesIO
from typing import Any

SECTION = re.compile(r"\.section\s+\.(debug_info|debug_abbrev|debug_loc|debug_str)\s*\{([^}]*)\}")
DATA = re.compile(r"\.b(\d+)\s+([^\n/]+)")
CONSTANT_SPACE, GLOBAL_SPACE = 4, 5  # NVIDIA's values of DW_AT_address_class


class Dwarf:
    """A tree of entries, which DWARF calls DIEs: functions, scopes, variables and types."""

    def __init__(self, ptx: str) -> None:
        # Importing pyelftools takes longer than most launches, and many programs never need it.
        from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

        self._addresses = {"": 0}
        arguments = DWARFInfo.__init__.__code__.co_varnames
        sections: dict[str, Any] = {name: None for name in arguments if name.endswith("_sec")}
        for name, text in SECTION.findall(ptx):
            data = self._assemble(text)
            sections[f"{name}_sec"] = DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0)
        self.labels = list(self._addresses)  # by address
        self._info = DWARFInfo(DwarfConfig(True, "x64", 8), **sections)
        # By their names in the PTX: the functions that have code, and the module's variables.
        self.functions: dict[str, Any] = {}
        self.variables: dict[str, Any] = {}
        for unit in self._info.iter_CUs() if self._info.has_debug_info else ():
            for entry in unit.iter_DIEs():
                if entry.tag == "DW_TAG_subprogram" and attribute(entry, "low_pc"):
                    self.functions[_symbol(entry)] = entry
                elif entry.tag == "DW_TAG_variable" and _is_in_device_memory(entry):
                    self.variables[_symbol(entry)] = entry

    @cached_property
    def _expressions(self) -> Any:
        """It is slow to make, and a kernel's parameters do not need it."""
        from elftools.dwarf.dwarf_expr import DWARFExprParser

        return DWARFExprParser(self._info.structs)

    def _assemble(self, text: str) -> bytes:
        data = bytearray()
        for bits, items in DATA.findall(text):
            for item in items.split(","):
                data += (self._number(item.strip()) % 2 ** int(bits)).to_bytes(
                    int(bits) // 8, "little"
                )
        return bytes(data)

    def _number(self, item: str) -> int:
        if item[0] in "-0123456789":
            return int(item, 0)
        if item.startswith(".debug_"):  # a place in another section, as `.debug_loc+63`
            return int(item.partition("+")[2] or 0)
        return self._addresses.setdefault(item, len(self._addresses))

    def locations(self, variable: Any) -> Iterator[tuple[str, list[Any]]]:
        """Each place that holds a variable: the label from which it does, and DWARF's operations.

        The label is "" for a variable that stays in one place.
        """
        location = attribute(variable, "location")
        if isinstance(location, int):
            lists: Any = self._info.location_lists()
            for stretch in lists.get_location_list_at_offset(location, variable):
                operations = self._expressions.parse_expr(stretch.loc_expr)
                yield self.labels[stretch.begin_offset], operations
        elif location:
            yield "", self._expressions.parse_expr(location)


def _symbol(entry: Any) -> str:
    linkage = text_of(entry, "MIPS_linkage_name") or text_of(entry, "linkage_name")
    return linkage or text_of(entry, "name")


def _is_in_device_memory(variable: Any) -> bool:
    return attribute(variable, "address_class") in (CONSTANT_SPACE, GLOBAL_SPACE)


@lru_cache(maxsize=4)  # one module's kernels, and then its variables, are asked for in a row
def read_dwarf(ptx: str) -> Dwarf:
    return Dwarf(ptx)


def tag_of(entry: Any) -> str:
    return str(entry.tag).removeprefix("DW_TAG_")


def attribute(entry: Any, name: str, default: Any = None) -> Any:
    found = entry.attributes.get(f"DW_AT_{name}")
    return default if found is None else found.value


def text_of(entry: Any, name: str) -> str:
    return attribute(entry, name, b"").decode()


def children(entry: Any, *tags: str) -> list[Any]:
    return [child for child in entry.iter_children() if tag_of(child) in tags]
