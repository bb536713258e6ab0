"""The values that reach the failing statement, as noted from inside a copy of the program.

The statement `rows = one_hot(labels, classes())` is run as

    rows = __input__('one_hot', one_hot)(__input__('labels', labels), __input__('classes()', ...))

and each value leaves a few facts, such as {"classes()": "3", "labels": <a digest of its elements>}.
"""

import ast
import builtins
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any, NamedTuple

import numpy as np

from gpulib.runtime.lines import Site
from gpulib.triage.probes.writers import Writers, Wrote
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import Probe

StatementFacts = dict[str, str]

_FUNCTION = "__input__"
_DEPTH, _BREADTH = 3, 16  # how far into containers and objects the facts go
_LARGEST = 1 << 24  # elements; of a larger array only the shape is noted
# Inside these, an expression is evaluated later, or many times, or is part of a string.
_OPAQUE = (ast.Lambda, ast.JoinedStr, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Extreme(NamedTuple):
    """The largest or the smallest element of an array of integers. A bad index is one of them."""

    expression: str
    end: str  # "max" or "min"
    position: tuple[int, ...]
    value: int
    times: int  # how many elements have that value
    size: int
    writer: Wrote | None


class Substitution(NamedTuple):
    """An experiment: make an array's elements all good, except those at one end of its range."""

    expression: str
    spared: str | None  # "max", "min" or None


@dataclass(frozen=True)
class StatementInputs(Entry):
    """The facts of the statement's latest execution in one process."""

    facts: StatementFacts
    extremes: list[Extreme]
    step: int  # how often the statement was begun
    stack: list[Site]  # the calls under way, innermost first


class InputsProbe(Probe):
    def __init__(self, writers: Writers | None = None, change: Substitution | None = None) -> None:
        self._writers, self._change = writers, change
        self._inputs = StatementInputs({}, [], 0, [])
        self._seen: set[int] = set()

    def start(self) -> None:
        setattr(builtins, _FUNCTION, self._note)

    def finish(self) -> None:
        if self._inputs.step:
            journal.write(self._inputs)

    def _note(self, position: int, expression: str, value: Any) -> Any:
        if position in self._seen or not self._inputs.step:
            calls = [
                (frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe())
            ]
            self._inputs, self._seen = StatementInputs({}, [], self._inputs.step + 1, calls), set()
        self._seen.add(position)
        facts, extremes = self._inputs.facts, self._inputs.extremes
        try:
            facts |= _facts(expression, value, _DEPTH)
            if _is_array(value) and _is_integer(value) and (host := _on_host(value)) is not None:
                extremes += [self._extreme(expression, value, host, e) for e in ("max", "min")]
                if self._change and self._change.expression == expression:
                    return _substituted(value, host, self._change.spared)
        except Exception:  # an object may refuse to be looked at, and the program must go on
            facts[expression] = "unreadable"
        return value

    def _extreme(self, expression: str, array: Any, host: np.ndarray, end: str) -> Extreme:
        flat = int(host.argmax() if end == "max" else host.argmin())
        index = tuple(int(each) for each in np.unravel_index(flat, host.shape))
        value = int(host[index])
        address = _address(array[index]) if self._writers else None
        writer = self._writers.writer_of(address) if self._writers and address else None
        return Extreme(expression, end, index, value, int((host == value).sum()), host.size, writer)


def instrumented(text: str, line: int) -> str:
    """`text`, line for line, with the statement at `line` reporting its values to the probe."""
    statements = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt))
    holders = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
    innermost = max(node.lineno for node in holders)
    expressions = [
        expression
        for node in holders
        if node.lineno == innermost and not isinstance(node, ast.ClassDef | ast.FunctionDef)
        for expression in _operands(node)
    ]
    insertions = []
    for position, node in enumerate(expressions):
        opening = f"{_FUNCTION}({position}, {ast.unparse(node)!r}, "
        insertions.append((node.lineno, node.col_offset, position, opening))
        insertions.append((node.end_lineno or 0, node.end_col_offset or 0, -1, ")"))
    lines = text.encode().split(b"\n")  # columns count bytes
    for number, column, _, inserted in sorted(insertions, reverse=True):
        old = lines[number - 1]
        lines[number - 1] = old[:column] + inserted.encode() + old[column:]
    return b"\n".join(lines).decode()


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions in a statement whose values are worth noting, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.pattern, ast.ExceptHandler, *_OPAQUE)):
            continue
        is_read = isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
        is_noted = isinstance(
            child, ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.BinOp
        )
        # `self` in `self.table` holds much that the statement does not use.
        is_holder = isinstance(node, ast.Attribute) and isinstance(child, ast.Name | ast.Attribute)
        if isinstance(child, ast.expr) and is_read and is_noted and not is_holder:
            yield child
        yield from _operands(child)


def _facts(name: str, value: Any, depth: int) -> StatementFacts:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int):
        return {name: str(value)}
    if isinstance(value, float | str | bytes):
        return {name: _digest(repr(value).encode())}
    if _is_array(value):
        host = _on_host(value)
        digest = "" if host is None else _digest(host.tobytes())
        return {f"{name}: type": f"{tuple(value.shape)} {value.dtype}", name: digest}
    if hasattr(type(value), "__self__"):  # a method stands for its object
        return _facts(name, value.__self__, depth)
    if depth == 0 or isinstance(value, type | type(sys)):
        return {}
    if isinstance(value, list | tuple):
        members = dict(enumerate(value[:_BREADTH])) | {"length": len(value)}
    else:
        members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    facts: StatementFacts = {}
    for key, member in list(members.items())[: 4 * _BREADTH]:
        facts |= _facts(f"{name}.{key}", member, depth - 1)
    return facts


def _is_array(value: Any) -> bool:
    kind = type(value)
    return isinstance(getattr(value, "shape", None), tuple) and hasattr(kind, "dtype")


def _is_integer(array: Any) -> bool:
    return str(array.dtype).removeprefix("torch.").startswith(("int", "uint"))


def _on_host(array: Any) -> np.ndarray | None:
    if not 0 < np.prod(array.shape) <= _LARGEST:
        return None
    if hasattr(array, "detach"):  # PyTorch, whose bfloat16 NumPy lacks
        tensor = array.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    for method in ("get", "copy_to_host"):  # gpulib and CuPy; Numba
        if hasattr(array, method):
            return getattr(array, method)()
    return np.asarray(array)


def _address(element: Any) -> int | None:
    """Where a view of one element lies on the device."""
    if hasattr(element, "data_ptr"):
        return element.data_ptr()
    return getattr(element, "ptr", None) or getattr(getattr(element, "data", None), "ptr", None)


def _substituted(array: Any, host: np.ndarray, spared: str | None) -> Any:
    """Written as arithmetic, which every library's arrays have, and which keeps their dtype."""
    valid = host[host >= 0]
    good = int(valid.min()) if valid.size and valid.min() < host.max() else 0
    if spared is None:
        return array * 0 + good
    return (array - good) * (array == int(getattr(host, spared)())) + good


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
