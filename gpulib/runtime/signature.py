"""A kernel's C++ parameter names and types, read from the compiler's debug information."""

from dataclasses import dataclass

from gpulib.emulator.ptx.debug_types import CType, Field, nest, repeat, type_of
from gpulib.emulator.ptx.dwarf import children, read_dwarf, text_of

__all__ = ["CType", "Field", "Parameter", "nest", "read_parameters", "read_variable", "repeat"]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: CType

    def __str__(self) -> str:
        return f"{self.type.spelling} {self.name}".strip()


def read_parameters(debug_ptx: str, symbol: str) -> tuple[Parameter, ...]:
    """The parameters of `symbol`, from PTX that was compiled with -G."""
    function = read_dwarf(debug_ptx).functions.get(symbol)
    if function is None:
        raise LookupError(f"the compiler's debug information lacks `{symbol}`")
    return tuple(
        Parameter(text_of(child, "name"), type_of(child))
        for child in children(function, "formal_parameter")
    )


def read_variable(debug_ptx: str, symbol: str) -> tuple[CType, tuple[int, ...]] | None:
    """The item type and the shape of a `__device__` or `__constant__` variable, if described."""
    variables = read_dwarf(debug_ptx).variables
    by_plain_name = {text_of(entry, "name"): entry for entry in variables.values()}
    entry = variables.get(symbol) or by_plain_name.get(symbol)
    if entry is None:
        return None
    item = type_of(entry)
    shape: tuple[int, ...] = ()
    while item.item is not None:  # an array of a typedef's arrays has more than one level
        item, shape = item.item, (*shape, *item.shape)
    return item, shape
