"""A function's source variables, from a debug build: their scopes, and where each is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpulib.emulator.ptx.debug_types import CType, type_of
from gpulib.emulator.ptx.dwarf import Dwarf, attribute, children, tag_of, text_of
from gpulib.emulator.ptx.parse import Body, PtxFunction


class Place(NamedTuple):
    """Where a variable is from the label `start` on, or always if that is "".

    It is in a register, in memory at `offset` from a PTX variable, or a constant. With none of
    the three, the compiler keeps it in a way that is not followed here.
    """

    start: str
    register: str = ""
    symbol: str = ""
    offset: int = 0
    constant: int | None = None  # its bits


@dataclass(frozen=True, eq=False)
class SourceVariable:
    name: str
    type: CType
    line: int  # that declares it
    is_parameter: bool
    places: tuple[Place, ...]


@dataclass(eq=False)
class Scope:
    """A function, a call that was inlined into it, or a pair of braces. It lies between labels."""

    start: str
    end: str
    call: tuple[int, int] | None  # the file number and the line of an inlined call
    variables: list[SourceVariable] = field(default_factory=list)
    inner: list["Scope"] = field(default_factory=list)

    def walk(self) -> Iterator["Scope"]:
        yield self
        for scope in self.inner:
            yield from scope.walk()


def read_scopes(dwarf: Dwarf, function: PtxFunction, body: Body) -> Scope | None:
    """The outermost scope of a function, or None if the compiler does not describe it."""
    entry = dwarf.functions.get(function.name)
    if entry is None and function.is_kernel:
        # Numba names each build differently, so its debug build's kernel has been renamed.
        starts = {
            dwarf.labels[attribute(each, "low_pc")]: each for each in dwarf.functions.values()
        }
        entry = next((starts[label] for label in body.labels if label in starts), None)
    return None if entry is None else _scope(dwarf, entry)


def _declaration(entry: Any) -> Any:
    """An inlined copy of a function or a variable leaves its name and type to the original."""
    if "DW_AT_abstract_origin" in entry.attributes:
        return entry.get_DIE_from_attribute("DW_AT_abstract_origin")
    return entry


def _scope(dwarf: Dwarf, entry: Any) -> Scope:
    call = None
    if tag_of(entry) == "inlined_subroutine":
        call = attribute(entry, "call_file", 0), attribute(entry, "call_line", 0)
    scope = Scope(
        start=dwarf.labels[attribute(entry, "low_pc", 0)],
        end=dwarf.labels[attribute(entry, "high_pc", 0)],
        call=call,
    )
    variables = (_variable(dwarf, each) for each in children(entry, "formal_parameter", "variable"))
    scope.variables = [variable for variable in variables if _is_shown(variable)]
    scope.variables.sort(key=lambda variable: (not variable.is_parameter, variable.line))
    inner = children(entry, "lexical_block", "inlined_subroutine")
    scope.inner = [_scope(dwarf, each) for each in inner]
    return scope


def _is_shown(variable: SourceVariable) -> bool:
    """A leading underscore marks what a code generator added, as for an `ElementwiseKernel`."""
    return bool(variable.name and variable.places) and not variable.name.startswith("_")


def _variable(dwarf: Dwarf, entry: Any) -> SourceVariable:
    declaration = _declaration(entry)
    places = [_place(dwarf, start, operations) for start, operations in dwarf.locations(entry)]
    constant = attribute(entry, "const_value")
    if isinstance(constant, list):
        constant = int.from_bytes(bytes(constant), "little")
    if constant is not None:
        places.append(Place("", constant=constant))
    return SourceVariable(
        name=text_of(declaration, "name"),
        type=type_of(declaration),
        line=attribute(declaration, "decl_line", 0),
        is_parameter=tag_of(entry) == "formal_parameter",
        places=tuple(places),
    )


def _place(dwarf: Dwarf, start: str, operations: list[Any]) -> Place:
    match [(operation.op_name.removeprefix("DW_OP_"), *operation.args) for operation in operations]:
        case [("regx", number)]:
            # A register's number is its name in ASCII: 0x257231 is "%r1".
            return Place(start, register=number.to_bytes(16, "big").lstrip(b"\0").decode())
        case [("addr", address)]:
            return Place(start, symbol=dwarf.labels[address])
        case [("addr", address), ("plus_uconst", offset)]:
            return Place(start, symbol=dwarf.labels[address], offset=offset)
        case [("constu" | "consts", number)] | [("constu" | "consts", number), ("stack_value",)]:
            return Place(start, constant=number)
    return Place(start)
