"""C++ symbols, as the source spells them."""

import ctypes
from functools import cache, lru_cache
from typing import Any


@cache
def _cxa_demangle() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function


def _outside_brackets(name: str) -> str:
    """`name` with everything in brackets blanked out, so that positions stay the same."""
    depth, kept = 0, []
    for character in name:
        depth -= character in ")>"
        kept.append("_" if depth else character)
        depth += character in "(<"
    return "".join(kept)


@lru_cache(4096)
def demangle(symbol: str) -> str:
    """A name with its namespaces and template arguments, and without return type and parameters.

    `_ZN2ns5scaleIfEEvPT_` gives `ns::scale<float>`. What is not mangled comes back as it is.
    """
    if not symbol.startswith("_Z"):
        return symbol
    text = _cxa_demangle()(symbol.encode(), None, None, None)
    if not text:
        return symbol
    name = text.decode().removeprefix("void ")
    if name.endswith(")"):
        return name[: _outside_brackets(name).rfind("(")]
    return name


def source_name(symbol: str) -> str:
    """A variable's own name: `tile` for the symbol of `blur<float>(float*)::tile`."""
    name = demangle(symbol.partition("_$_")[0])  # the compiler splits some variables into parts
    outside = _outside_brackets(name)
    if "::" in outside:
        name = name[outside.rfind("::") + 2 :]
    return name.partition("<")[0]
