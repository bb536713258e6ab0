"""A kernel's C++ parameter names and types, read from the compiler's debug information."""

from dataclasses import dataclass

from gpulib.emulator.ptx.debug_types import CType, Field, nest, repeat, type_of
from gpulib.emulator.ptx.dwarf import children, read_dwarf, text_of

__all__ = ["CType", "Field", "Parameter", "nest", "read_parameters", "repeat"]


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
