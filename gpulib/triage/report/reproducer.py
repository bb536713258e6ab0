"""A reproducer's Python, before it is laid out as a notebook or pasted into a report."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gpulib.emulator.gpus import unusual_choice
from gpulib.faults import CheckOptions, Fault


@dataclass(frozen=True)
class Reproducer:
    """`cells` leave their result in `outcome`. The first holds what the user would edit."""

    holds: str  # "launch" or "program"
    imports: str
    cells: tuple[str, ...]
    standalone: str  # the same as a script that needs only the library that the program uses
    faults: dict[str, Fault]  # what they give, by back end
    shows: Fault  # the same, at the lines of the user's program; it may be only a symptom
    data: dict[str, np.ndarray]
    notes: list[str] = field(default_factory=list)
    has_secrets: bool = False  # `cells` fail only with secrets in them, and `notes` say so
    waits: bool = False  # the script should wait for each launch, to fail at the one at fault
    is_verified: bool = True  # it has been seen to fail

    @property
    def script(self) -> str:
        return "\n\n".join([self.imports, *self.cells])


def chosen(checks: CheckOptions) -> dict[str, Any]:
    """The card and the checks, but for defaults. `isolate` and the commands name them alike."""
    given = {"gpu": unusual_choice(), **asdict(checks), "allow": sorted(checks.allow) or None}
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


def quote(text: str) -> str:
    return json.dumps(text) if text.isascii() and text.isprintable() else repr(text)


def literal(text: str) -> str:
    """A string literal that shows `text` line for line. IPython would strip a prompt from it."""
    plain = re.sub(r"[\n\t]", "", text).isprintable() and not text.endswith("\\")
    if plain and not re.search(r"^\s*(>>>|\.\.\.:|In \[)", text, re.MULTILINE):
        for mark in ('"""', "'''"):
            if mark not in text and not text.endswith(mark[0]):
                return f"r{mark}{text}{mark}" if "\\" in text else f"{mark}{text}{mark}"
    return "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(True) or [""]) + ")"


def keywords(**values: object) -> str:
    """Keyword arguments, to follow others. Those that are None are left out."""
    given = {name: value for name, value in values.items() if value is not None}
    return "".join(f", {n}={quote(v) if isinstance(v, str) else v}" for n, v in given.items())
