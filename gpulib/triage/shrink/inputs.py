"""The values that reach the failing statement, as noted from inside a copy of the program.

The statement `rows = one_hot(labels, classes())` is run as

    rows = __input__('one_hot', one_hot)(__input__('labels', labels), __input__('classes()', ...))

and each value leaves a few facts, such as {"classes()": <a digest of 3>, ...}.
"""

import ast
import builtins
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from traceback import walk_stack
from typing import Any

import numpy as np

from gpulib.runtime.lines import Site
from gpulib.triage.shrink.outline import Statement, Texts
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import Probe

FLOATS = ": floats"  # ends the key of a fact about floating-point values
_FUNCTION = "__input__"
_DEPTH, _BREADTH = 3, 64  # how far into containers and objects the facts go
_LARGEST = 1 << 24  # elements; of a larger array only the shape is noted
_NOTED = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.BinOp)
# Inside these, an expression is evaluated later, or many times, or is part of a string.
_OPAQUE = (ast.Lambda, ast.JoinedStr, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Inputs(Entry):
    """The statement's latest execution in one process."""

    step: int = 0  # how often it was begun
    stack: tuple[Site, ...] = ()  # the calls under way
    facts: dict[str, str] = field(default_factory=dict)
    extremes: list[str] = field(default_factory=list)  # in words, of each array of integers


class InputsProbe(Probe):
    def start(self) -> None:
        self.inputs, self._seen = Inputs(), set[int]()
        setattr(builtins, _FUNCTION, self._note)

    def finish(self) -> None:
        journal.write(self.inputs)

    def _note(self, position: int, expression: str, value: Any) -> Any:
        if position in self._seen or not self.inputs.step:
            frames = walk_stack(sys._getframe())
            calls = tuple((frame.f_code.co_filename, line) for frame, line in frames)
            self.inputs, self._seen = Inputs(self.inputs.step + 1, calls), set()
        self._seen.add(position)
        with suppress(Exception):  # an object may refuse to be looked at
            self.inputs.facts.update(_facts(expression, value, _DEPTH))
            self.inputs.extremes.extend(_extremes(expression, value))
        return value


def instrumented(texts: Texts, statement: Statement) -> Texts:
    """`texts`, line for line, with `statement` reporting its values to the probe."""
    insertions = []
    for position, node in enumerate(_operands(statement)):
        opening = f"{_FUNCTION}({position}, {ast.unparse(node)!r}, "
        insertions.append((node.lineno, node.col_offset, position, opening))
        insertions.append((node.end_lineno or 0, node.end_col_offset or 0, -1, ")"))
    lines = texts[statement.file].encode().split(b"\n")  # columns count bytes
    for number, column, _, inserted in sorted(insertions, reverse=True):
        old = lines[number - 1]
        lines[number - 1] = old[:column] + inserted.encode() + old[column:]
    return texts | {statement.file: b"\n".join(lines).decode()}


def _operands(statement: Statement) -> list[ast.expr]:
    """The expressions whose values are worth noting, outermost first."""
    skipped: set[ast.AST] = set()
    for part in statement.parts:
        if isinstance(part, (*_OPAQUE, ast.pattern)):
            skipped.update(ast.walk(part))
        elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name | ast.Attribute):
            skipped.add(part.value)  # `self` holds much that `self.table` does not use
        if not isinstance(getattr(part, "ctx", ast.Load()), ast.Load):
            skipped.add(part)
    return [part for part in statement.parts if isinstance(part, _NOTED) and part not in skipped]


def _facts(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    key = name + FLOATS if is_float(value) else name
    if _is_array(value):
        yield f"{name}: type", f"{tuple(value.shape)} {value.dtype}"
        yield key, hashlib.sha256(_on_host(value).tobytes()).hexdigest()
    elif value is None or isinstance(value, int | float | str | bytes):
        yield key, hashlib.sha256(ascii(value).encode()).hexdigest()
    elif hasattr(type(value), "__self__"):  # a method stands for its object
        yield from _facts(name, value.__self__, depth)
    elif depth and not isinstance(value, type | type(sys)):
        members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        if isinstance(value, list | tuple):
            members = {"length": len(value), **dict(enumerate(value[:_BREADTH]))}
        for label, member in list(members.items())[:_BREADTH]:
            yield from _facts(f"{name}.{label}", member, depth - 1)


def _extremes(name: str, array: Any) -> Iterator[str]:
    if _is_array(array) and "int" in str(array.dtype) and (host := _on_host(array)).size > 1:
        yield " and ".join(
            f"`{name}[{', '.join(map(str, np.unravel_index(at, host.shape)))}]` is {host.flat[at]}"
            for at in (host.argmax(), host.argmin())
        )


def _is_array(value: Any) -> bool:
    """Of any library, or one of NumPy's scalars. Asking the type wakes no lazy object."""
    return hasattr(type(value), "dtype") and hasattr(type(value), "shape")


def is_float(value: Any) -> bool:
    return type(value) is float or (_is_array(value) and "float" in str(value.dtype))


def _on_host(array: Any) -> np.ndarray:
    if np.prod(array.shape) > _LARGEST:
        return np.empty(0)
    if hasattr(array, "detach"):  # PyTorch, whose bfloat16 NumPy lacks
        tensor = array.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    for method in ("get", "copy_to_host"):  # gpulib and CuPy; Numba
        if hasattr(array, method):
            return getattr(array, method)()
    return np.asarray(array)
