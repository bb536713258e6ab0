"""A function's LLVM IR while it is being written, and the values in it.

The IR is text, in the syntax that LLVM 15 to 22 all read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpulib.emulator.values import BOOL, F32, F64, I64, SIGNED

# What a NumPy function does to traced values. `numbers.py` fills it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


@dataclass
class Function:
    entry: list[str] = field(default_factory=list)  # its space on the stack
    lines: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)  # in order, so that text repeats
    loops: list[tuple[str, str]] = field(default_factory=list)  # where each goes on, and ends
    names: int = 0

    def new_name(self) -> str:
        self.names += 1
        return f"%v{self.names}"

    def text(self, name: str, arguments: int) -> str:
        signature = ", ".join(f"i64 %a{n}" for n in range(arguments))
        head = f"define i64 @{name}({signature}) nounwind {{"
        return "\n".join([*self.declarations, head, *self.entry, *self.lines, "}"])


# The last is being written. Those before it have stopped to compile a routine that they call.
writing: list[Function] = []


def type_name(dtype: np.dtype, lanes: int = 0) -> str:
    """A float16 is held as its bits, since not every processor can convert one."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {name}>" if lanes else name


class Traced(NDArrayOperatorsMixin):
    """A number, or with `lanes` a vector of them. It follows NumPy's rules for types."""

    ndim = 1  # so that no code takes it for a constant
    dtype: np.dtype

    def __init__(self, name: str, dtype: np.dtype, lanes: int = 0) -> None:
        self._name, self.dtype, self.lanes = name, dtype, lanes

    @property
    def name(self) -> str:
        return self._name

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet: use `when`, `np.where`, `&` or `|`.")

    def __array_ufunc__(self, ufunc: Any, method: str, *values: Any, **_: Any) -> Any:
        return FUNCTIONS[ufunc](*values)

    def __array_function__(self, function: Any, types: Any, values: Any, options: Any) -> Any:
        return FUNCTIONS[function](*values, **options)

    def __array__(self) -> np.ndarray:
        raise TypeError("NumPy cannot do that with a traced value: see `native/numbers.py`.")

    def view(self, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        if type_name(dtype) == type_name(self.dtype):
            return Traced(self.name, dtype, self.lanes)
        return emit(f"bitcast {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def astype(self, dtype: Any) -> Any:
        return FUNCTIONS["astype"](self, np.dtype(dtype))

    def __getitem__(self, index: Any) -> Any:
        """Taken as the address of an array of 64-bit integers."""
        return FUNCTIONS["load"](self + 8 * index)

    def __setitem__(self, index: Any, value: Any) -> None:
        FUNCTIONS["store"](self + 8 * index, traced(value, I64))


def statement(text: str) -> None:
    writing[-1].lines.append(text)


def emit(text: str, dtype: np.dtype, lanes: int = 0) -> Any:
    name = writing[-1].new_name()
    writing[-1].lines.append(f"{name} = {text}")
    return Traced(name, dtype, lanes)


def intrinsic(name: str, *values: Traced, flag: str = "") -> Any:
    """Call one of LLVM's, whose result has the type of its first operand."""
    first = values[0]
    element = {F32: "f32", F64: "f64"}.get(first.dtype) or type_name(first.dtype)
    symbol = f"@llvm.{name}.{f'v{first.lanes}' if first.lanes else ''}{element}"
    types, operands = [value.type for value in values], list(map(str, values))
    if flag:
        types, operands = [*types, "i1"], [*operands, f"i1 {flag}"]
    writing[-1].declarations[f"declare {first.type} {symbol}({', '.join(types)})"] = None
    return emit(f"call {first.type} {symbol}({', '.join(operands)})", first.dtype, first.lanes)


def _constant(value: Any, dtype: np.dtype) -> Traced:
    if isinstance(value, int) and dtype.kind in "iu":
        half = 1 << 8 * dtype.itemsize - 1
        return Traced(str((value + half) % (2 * half) - half), dtype)
    with np.errstate(all="ignore"):
        numbers = np.asarray(value).astype(dtype)
    held = BOOL if dtype is BOOL else SIGNED[dtype.itemsize]
    texts = [str(int(number)) for number in numbers.view(held).ravel()]
    if not numbers.ndim:
        return Traced(texts[0], held).view(dtype)
    elements = ", ".join(f"{type_name(held)} {text}" for text in texts)
    return Traced(f"<{elements}>", held, len(texts)).view(dtype)


def traced(value: Any, dtype: np.dtype | None = None, lanes: int = 0) -> Any:
    """A number, an array or a traced value, as a traced one: of this type, in so many lanes."""
    if not isinstance(value, Traced):
        value = _constant(value, np.asarray(value).dtype if dtype is None else dtype)
    elif dtype is not None and value.dtype is not dtype:
        value = value.astype(dtype)
    if value.lanes or not lanes:
        return value
    vector = type_name(value.dtype, lanes)
    first = emit(f"insertelement {vector} undef, {value}, i32 0", value.dtype, lanes)
    everywhere = f"shufflevector {first}, {vector} undef, <{lanes} x i32> zeroinitializer"
    return emit(everywhere, value.dtype, lanes)


def on_stack(kind: str) -> str:
    """A pointer to room for one value of an LLVM type."""
    name = writing[-1].new_name()
    writing[-1].entry.append(f"{name} = alloca {kind}")
    return name
