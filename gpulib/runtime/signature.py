"""A kernel's C++ parameter names and types, read from the compiler's debug information."""

import re
from dataclasses import dataclass, replace
from io import BytesIO
from math import prod
from typing import Any, NamedTuple


class Field(NamedTuple):
    """`count` values of one element type, in a row. Elements have NumPy's names, or "pointer"."""

    name: str
    offset: int
    element: str
    width: int
    length: int = 1


@dataclass(frozen=True)
class CType:
    spelling: str
    size: int = 0
    fields: tuple[Field, ...] = ()  # empty where only the size is known: void, unions, bit fields
    pointee: "CType | None" = None
    is_struct: bool = False


@dataclass(frozen=True)
class Parameter:
    name: str
    type: CType

    def __str__(self) -> str:
        return f"{self.type.spelling} {self.name}".strip()


# Classes of CUDA's that stand for one number.
_NUMBER_CLASSES = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}  # DW_ATE_*
_QUALIFIERS = {"const_type": "const ", "volatile_type": "volatile ", "restrict_type": ""}


def read_parameters(debug_ptx: str, symbol: str) -> tuple[Parameter, ...]:
    """The parameters of `symbol`, from PTX that was compiled with -G."""
    for unit in _dwarf(debug_ptx).iter_CUs():
        for die in unit.iter_DIEs():
            if die.tag == "DW_TAG_subprogram" and _text(die, "MIPS_linkage_name") == symbol:
                return tuple(
                    Parameter(_text(child, "name"), _type_of(child, follow=True))
                    for child in _children(die, "formal_parameter")
                )
    raise LookupError(f"the compiler's debug information lacks `{symbol}`")


def _dwarf(ptx: str) -> Any:
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    sections: dict[str, Any] = {
        name: None for name in DWARFInfo.__init__.__code__.co_varnames if name.endswith("_sec")
    }
    for name, body in re.findall(r"\.section\s+\.(debug_info|debug_abbrev)\s*\{([^}]*)\}", ptx):
        data = b"".join(
            # What is not a number is a label, and types need no addresses.
            (int(item) if item.strip().isdigit() else 0).to_bytes(int(bits) // 8, "little")
            for bits, items in re.findall(r"\.b(\d+)\s+([^\n/]+)", body)
            for item in items.split(",")
        )
        sections[f"{name}_sec"] = DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(DwarfConfig(True, "x64", 8), **sections)


def _value(die: Any, name: str, default: Any = None) -> Any:
    attribute = die.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value


def _text(die: Any, name: str) -> str:
    return _value(die, name, b"").decode()


def _children(die: Any, *tags: str) -> list[Any]:
    return [child for child in die.iter_children() if child.tag.removeprefix("DW_TAG_") in tags]


def _type_of(owner: Any, follow: bool) -> CType:
    """The type of a parameter, member or wrapper. A member's pointer is not followed."""
    if "DW_AT_type" not in owner.attributes:
        return CType("void")
    die = owner.get_DIE_from_attribute("DW_AT_type")
    tag, name = die.tag.removeprefix("DW_TAG_"), _text(die, "name")
    size = _value(die, "byte_size", 0)
    if tag in _QUALIFIERS:
        inner = _type_of(die, follow)
        return (
            inner if inner.pointee else replace(inner, spelling=_QUALIFIERS[tag] + inner.spelling)
        )
    if tag == "typedef":
        return replace(_type_of(die, follow), spelling=name)
    if tag in ("pointer_type", "reference_type"):
        pointee = _type_of(die, follow) if follow else CType("void")
        return CType(pointee.spelling + "*", 8, (Field("", 0, "pointer", 8),), pointee)
    if name in _NUMBER_CLASSES:
        return _number(name, _NUMBER_CLASSES[name], size)
    if tag == "base_type" and (family := _ENCODINGS.get(_value(die, "encoding"))):
        element = {"bool": "bool", "char": "char"}.get(name, f"{family}{8 * size}")
        return _number(name, element, size)
    if tag == "enumeration_type":
        return _number(name, f"enum{8 * size}", size)
    if tag == "array_type":
        return _array(die)
    fields = _members(die) if tag in ("structure_type", "class_type") else ()
    return CType(name or "void", size, fields, is_struct=True)


def _number(name: str, element: str, size: int) -> CType:
    return CType(name, size, (Field("", 0, element, size),))


def _array(die: Any) -> CType:
    item = _type_of(die, follow=False)
    count = prod(
        _value(axis, "count", _value(axis, "upper_bound", -1) + 1)
        for axis in _children(die, "subrange_type")
    )
    return CType(
        f"{item.spelling}[{count}]", item.size * count, repeat(item.fields, item.size, count)
    )


def repeat(fields: tuple[Field, ...], size: int, count: int) -> tuple[Field, ...]:
    """The fields of an array of `count` items, each of `size` bytes."""
    if len(fields) == 1 and fields[0].width * fields[0].length == size:
        return (fields[0]._replace(length=fields[0].length * count),)
    return tuple(f._replace(offset=f.offset + i * size) for i in range(count) for f in fields)


def nest(fields: tuple[Field, ...], name: str, offset: int) -> list[Field]:
    """The fields of a member, as its struct sees them."""
    return [
        f._replace(name=f"{name}.{f.name}".strip("."), offset=offset + f.offset) for f in fields
    ]


def _members(die: Any) -> tuple[Field, ...]:
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    fields = []
    for member in _children(die, "member", "inheritance"):
        place = _value(member, "data_member_location")
        if place is None:  # a static member
            continue
        inner = _type_of(member, follow=False)
        if "DW_AT_bit_size" in member.attributes or (inner.size > 1 and not inner.fields):
            return ()
        if not isinstance(place, int):
            place = DWARFExprParser(die.cu.structs).parse_expr(place)[0].args[0]
        name = _text(member, "name")
        fields += nest(inner.fields, "" if name.startswith("__b_") else name, place)  # a base class
    return tuple(fields)
