"""A captured allocation as an array, and the Python that makes it again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

_INLINE = 4  # elements that may differ from the rest in an array that is written as code


class Pattern(NamedTuple):
    """An array's usual value, and where it has another."""

    usual: Any
    exceptions: np.ndarray


@dataclass(frozen=True, eq=False)
class CapturedArray:
    name: str
    values: np.ndarray  # flat
    # The stretch that has values. The rest is left as allocated. None stands for all of it.
    written: range | None = None
    writers: np.ndarray | None = None  # for each element, the launch that wrote it, or 0
    bad: int | None = None  # the index of an element that is enough to cause the fault

    @cached_property
    def pattern(self) -> Pattern:
        values = self.values
        if not any(values.strides):  # one value, broadcast
            return Pattern(values[0], np.empty(0, int))
        bits = values.view(f"u{values.itemsize}")  # unlike floats, equal to themselves
        patterns = [Pattern(values.dtype.type(0), np.flatnonzero(bits))]
        patterns += [Pattern(values[end], np.flatnonzero(bits != bits[end])) for end in (0, -1)]
        return min(patterns, key=lambda pattern: len(pattern.exceptions))

    @property
    def is_empty(self) -> bool:
        return self.values.size == 0 or self.written == range(0)

    @property
    def is_constant(self) -> bool:
        return self.is_empty or len(self.pattern.exceptions) == 0

    @property
    def is_stored(self) -> bool:
        """Whether it goes into the capture, for want of a short way to write it."""
        return not self.is_empty and len(self.pattern.exceptions) > _INLINE

    def statements(self, library: str) -> list[str]:
        """`library` is gpulib or cupy."""
        name, size, dtype = self.name, self.values.size, f'dtype="{self.values.dtype}"'
        if self.is_empty:
            return [f"{name} = {library}.empty({size}, {dtype})"]
        usual, exceptions = self.pattern
        if self.is_stored:
            made, exceptions = f'asarray(data["{name}"])', np.empty(0, int)
        elif usual == 0:
            made = f"zeros({size}, {dtype})"
        else:
            made = f"full({size}, {number(usual)}, {dtype})"
        lines = [f"{name} = {library}.{made}"]
        lines += [
            f"{name}[{at}] = {number(self.values[at])}" for at in exceptions if at != self.bad
        ]
        if self.bad is not None:
            bad = f"[{self.bad}] = {number(self.values[self.bad])}  # the bad element"
            if self.is_stored:  # first, or it would undo a fix such as `data["labels"] - 1`
                lines.insert(0, f'data["{name}"]{bad}')
            else:
                lines.append(name + bad)
        if self.written:
            stretch = f"{self.written.start}:{self.written.stop}"
            lines.append(f"values, {name} = {name}, {library}.empty({size}, {dtype})")
            lines.append(f"{name}[{stretch}] = values[{stretch}]")
        return lines


def number(value: np.generic) -> str:
    return str(value) if np.isfinite(value) else f'float("{value}")'
