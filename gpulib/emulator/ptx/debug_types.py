"""The types that a debug build describes."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from gpulib.emulator.ptx.dwarf import attribute, children, tag_of, text_of


class Field(NamedTuple):
    """`length` values of one element type, in a row. Elements have NumPy's names, or "pointer"."""

    name: str
    offset: int
    element: str
    width: int
    length: int = 1


class Member(NamedTuple):
    """A part of a struct or a union, as the source declares it."""

    name: str  # empty for a base class
    offset: int
    type: "CType"
    bits: range | None = None  # of a bit field, counted from the lowest bit at `offset`


@dataclass(frozen=True)
class CType:
    """`fields` is the layout, flattened, to check arguments. The nested form is to show values."""

    spelling: str
    size: int = 0
    fields: tuple[Field, ...] = ()  # empty where only the size is known: void, unions, bit fields
    pointee: "CType | None" = None
    is_struct: bool = False
    is_const: bool = False
    members: tuple[Member, ...] = field(default=(), compare=False)
    item: "CType | None" = field(default=None, compare=False)  # of an array
    shape: tuple[int, ...] = field(default=(), compare=False)


# Classes of CUDA's that stand for one number.
_NUMBER_CLASSES = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}  # DW_ATE_*
_QUALIFIERS = {"const_type": "const ", "volatile_type": "volatile ", "restrict_type": ""}


def type_of(owner: Any, follow: bool = True) -> CType:
    """The type of a variable, a member or a wrapper.

    A member's pointer is not followed, since it may lead back to its own struct.
    """
    if "DW_AT_type" not in owner.attributes:
        return CType("void")
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    tag, name, size = tag_of(entry), text_of(entry, "name"), attribute(entry, "byte_size", 0)
    if tag in _QUALIFIERS:
        inner = type_of(entry, follow)
        if inner.pointee:
            return inner
        is_const = inner.is_const or tag == "const_type"
        return replace(inner, spelling=_QUALIFIERS[tag] + inner.spelling, is_const=is_const)
    if tag == "typedef":
        return replace(type_of(entry, follow), spelling=name)
    if tag in ("pointer_type", "reference_type"):
        pointee = type_of(entry, follow) if follow else CType("void")
        return CType(pointee.spelling + "*", 8, (Field("", 0, "pointer", 8),), pointee)
    if name in _NUMBER_CLASSES:
        return _number(name, _NUMBER_CLASSES[name], size)
    if tag == "base_type" and (family := _ENCODINGS.get(attribute(entry, "encoding"))):
        element = {"bool": "bool", "char": "char"}.get(name, f"{family}{8 * size}")
        return _number(name, element, size)
    if tag == "enumeration_type":
        return _number(name, f"enum{8 * size}", size)
    if tag == "array_type":
        return _array(entry)
    members = _members(entry)
    fields = () if tag == "union_type" else _flatten(members)
    return CType(name or "void", size, fields, is_struct=True, members=members)


def _number(name: str, element: str, size: int) -> CType:
    return CType(name, size, (Field("", 0, element, size),))


def _array(entry: Any) -> CType:
    item = type_of(entry, follow=False)
    shape = tuple(
        attribute(axis, "count", attribute(axis, "upper_bound", -1) + 1)
        for axis in children(entry, "subrange_type")
    )
    count = prod(shape)
    fields = repeat(item.fields, item.size, count)
    return CType(f"{item.spelling}[{count}]", item.size * count, fields, item=item, shape=shape)


def _members(entry: Any) -> tuple[Member, ...]:
    members = []
    for member in children(entry, "member", "inheritance"):
        offset = attribute(member, "data_member_location")
        if offset is None:  # a static member
            continue
        if not isinstance(offset, int):  # the operation "add this number", and the number
            offset = _unsigned_leb128(offset[1:])
        inner, name, bits = type_of(member, follow=False), text_of(member, "name"), None
        if width := attribute(member, "bit_size"):
            end = 8 * inner.size - attribute(member, "bit_offset", 0)  # that counts from the top
            bits = range(end - width, end)
        members.append(Member("" if name.startswith("__b_") else name, offset, inner, bits))
    return tuple(members)


def _unsigned_leb128(octets: list[int]) -> int:
    return sum((octet & 0x7F) << 7 * position for position, octet in enumerate(octets))


def _flatten(members: tuple[Member, ...]) -> tuple[Field, ...]:
    fields = []
    for member in members:
        if member.bits or (member.type.size > 1 and not member.type.fields):
            return ()
        fields += nest(member.type.fields, member.name, member.offset)
    return tuple(fields)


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
