"""Branches, loops and variables in machine code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpulib.emulator.native.ir import Traced, emit, on_stack, statement, traced, writing
from gpulib.emulator.native.numbers import lowest_bit
from gpulib.emulator.values import BOOL, I64


class Variable(Traced):
    """A value that can change. Each use reads it afresh, and `get` keeps what it is now."""

    def __init__(self, first: Any) -> None:
        first = traced(first)
        super().__init__("", first.dtype, first.lanes)
        self.place = f"{self.type}* {on_stack(self.type)}"
        self.set(first)

    @property
    def name(self) -> str:
        return self.get().name

    def get(self) -> Any:
        return emit(f"load {self.type}, {self.place}", self.dtype, self.lanes)

    def set(self, value: Any) -> None:
        statement(f"store {traced(value, self.dtype, self.lanes)}, {self.place}")


def _place(label: str) -> None:
    statement(f"{label[1:]}:")


def _fall_into(label: str) -> None:
    statement(f"br label {label}")
    _place(label)


def _jump_if(condition: Any, label: str) -> None:
    following = writing[-1].new_name()
    statement(f"br {traced(condition, BOOL)}, label {label}, label {following}")
    _place(following)


class Target:
    """A place to jump to, for code that is not made of nested loops and branches."""

    def __init__(self) -> None:
        self.label = writing[-1].new_name()

    def place(self) -> None:
        _fall_into(self.label)

    def jump_if(self, condition: Any) -> None:
        _jump_if(condition, self.label)


class Gap:
    """A place in the code, to which more can be added later. That may not branch."""

    def __init__(self) -> None:
        self.position = len(writing[-1].lines)

    @contextmanager
    def filling(self) -> Iterator[None]:
        function = writing[-1]
        function.lines, rest = function.lines[: self.position], function.lines[self.position :]
        yield
        self.position = len(function.lines)
        function.lines += rest


@contextmanager
def when(condition: Any) -> Iterator[None]:
    """An integer counts as true unless it is 0."""
    after = writing[-1].new_name()
    _jump_if(np.invert(traced(condition, BOOL)), after)
    yield
    _fall_into(after)


def give(value: Any = 0) -> None:
    """Return from the function that is being written."""
    statement(f"ret {traced(value, I64)}")
    _place(writing[-1].new_name())


def forever() -> Iterator[None]:
    """`for _ in forever():` is a loop that only `break_if` or `give` ends."""
    function = writing[-1]
    head, end = function.new_name(), function.new_name()
    _fall_into(head)
    function.loops.append((head, end))
    yield
    function.loops.pop()
    statement(f"br label {head}")
    _place(end)


def skip_if(condition: Any) -> None:
    """Go on with the innermost loop's next turn."""
    _jump_if(condition, writing[-1].loops[-1][0])


def break_if(condition: Any) -> None:
    _jump_if(condition, writing[-1].loops[-1][1])


def count(stop: Any, start: Any = 0, step: Any = 1) -> Iterator[Any]:
    following = Variable(traced(start, I64))
    for _ in forever():
        number = following.get()
        break_if(number >= stop)
        following.set(number + step)
        yield number


def bits(mask: Any) -> Iterator[Any]:
    """The numbers of the bits that are set, from the lowest."""
    rest = Variable(mask)
    for _ in forever():
        left = rest.get()
        break_if(left == 0)
        rest.set(left & left - 1)
        yield lowest_bit(left)
