"""What went wrong and where: faults, outcomes and the exceptions that carry them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import PurePath
from typing import Any

Dim3 = tuple[int, int, int]

KINDS = (
    "illegal_address",
    "misaligned_address",
    "device_assert",
    "race",
    "uninitialized_read",
    "partial_warp",
    "deadlock",
    "nan",
    "precision",
    "division_by_zero",
    "launch_error",
    "crash",
    "timeout",
    "exception",
)

# The kinds that a kernel can run past, and that `allow` may therefore turn into warnings.
ALLOWABLE = (
    *("race", "uninitialized_read", "partial_warp", "deadlock"),
    *("nan", "precision", "division_by_zero"),
)

# These break no rule, and so stop no run. Triage names one as the cause of a program's own failure.
DIAGNOSES = ("out_of_memory", "outside_view", "overwritten", "nondeterminism")

# The errors that the CUDA driver raises from inside a kernel. Each ends the process's GPU context.
KIND_OF_CODE = {
    226: "crash",  # CUDA_ERROR_CONTAINED
    700: "illegal_address",
    702: "timeout",
    710: "device_assert",
    714: "crash",
    715: "crash",
    716: "misaligned_address",
    717: "illegal_address",
    718: "crash",
    719: "crash",
    721: "crash",  # CUDA_ERROR_TENSOR_MEMORY_LEAK
}

# What may follow a kind in `allow`.
_FILE_AND_LINE = re.compile(r"(.*[^./]):(\d+)")
_KERNEL_PATTERN = re.compile(r"(?!\d)(::|[^\s:./<])+(<.*)?")

_CALLERS_SHOWN, _ITEMS_SHOWN = 4, 8  # in a fault's text; its fields have them all


@dataclass(frozen=True)
class Line:
    """One line of CUDA or Python source. `file` is a path, or "cell 5" in a notebook."""

    file: str
    number: int
    text: str = ""

    def __str__(self) -> str:
        if self.file.startswith("cell "):
            return f"{self.file}, line {self.number}"
        return f"{self.file}:{self.number}"


@dataclass(frozen=True)
class Access:
    """The accesses of one instruction that missed a buffer. Everything is in bytes."""

    buffer_size: int
    width: int
    offsets: tuple[int, ...]  # from the buffer's start; at most 64, the named thread's first


class Pointer(int):
    """A pointer among a thread's variables. It is the address, and shows as `&x[12]`."""

    text: str

    def __new__(cls, address: int, text: str = "") -> "Pointer":
        self = super().__new__(cls, address)
        self.text = text or hex(address)
        return self

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Fault:
    """A failure, cause first. A field is None where the back end cannot know it."""

    kind: str
    message: str
    code: int | None = None
    kernel: str | None = None
    cuda_line: Line | None = None
    python_line: Line | None = None
    surfaced_at: Line | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    argument: str | None = None
    other_line: Line | None = None  # the second access of a race
    access: Access | None = None
    source: str | None = None  # the kernel's CUDA source
    stderr: str | None = None  # a crash's standard error, or an exception's traceback
    other_block: Dim3 | None = None  # who made the second access of a race
    other_thread: Dim3 | None = None
    variables: dict[str, Any] | None = field(default=None, hash=False)  # the thread's, by name
    cuda_stack: tuple[Line, ...] | None = None  # the device calls under way, outermost first
    python_stack: tuple[Line, ...] | None = None  # the user's calls at the launch, outermost first
    error: str | None = None  # for an exception of gpulib's own, its class: "EmulatorRefusal"
    errors: tuple[tuple[Line, float], ...] | None = None  # lost precision by line, the most first

    @property
    def is_stream_race(self) -> bool:
        """A race of two whole steps, or of one with the host. `other_line` is then Python's."""
        return self.kind == "race" and self.thread is None and self.cuda_line is None

    @property
    def headline(self) -> str:
        text = self.kind
        if self.code is not None:
            text += f" (CUDA error {self.code})"
        if self.kernel and self.is_stream_race:  # that may be a copy, or a library's operation
            text += f" in `{short_name(self.kernel)}`"
        elif self.kernel:
            text += f" in kernel `{short_name(self.kernel)}`"
        if self.block is not None:
            text += f", block {format_index(self.block)}"
            if self.thread is not None:
                text += f", thread {format_index(self.thread)}"
        return text

    @property
    def route(self) -> str:
        """Where Python caused the fault, and where it noticed."""
        steps = []
        if self.python_line:
            steps.append(f"{'launched at' if self.kernel else 'at'} {self.python_line}")
        if self.surfaced_at and self.surfaced_at != self.python_line:
            steps.append(f"noticed at {self.surfaced_at}")
        return "; ".join(steps)

    def __repr__(self) -> str:
        lines = dict.fromkeys((self.cuda_line, self.other_line))  # a line can race with itself
        code = [f"{line}   {line.text}" for line in lines if line]
        if self.is_stream_race:
            code = [f"the earlier step: {text}" for text in code]
        elif self.kind == "out_of_memory":
            code = [f"kept by {text}" for text in code]
        details = [*code, *self.message.splitlines(), format_variables(self.variables or {})]
        details += [f"called from {line}   {line.text}" for line in _callers(self.cuda_stack)]
        details.append(self.route)
        details += [f"called from {line}   {line.text}" for line in _callers(self.python_stack)]
        return "\n  ".join([self.headline, *(text.rstrip() for text in details if text)])


@dataclass(frozen=True)
class CheckOptions:
    """What the emulator looks for, and what it only warns about."""

    nan: bool = False  # whether it looks for the first NaN
    allow: frozenset[str] = frozenset()  # each is "KIND", "KIND:KERNEL" or "KIND:FILE:LINE"
    autotune: int | None = None  # how many of an autotuner's configurations to check; None for all
    order: int | None = None  # a seed for another legal order of blocks and warps
    precision: bool = False  # whether floats carry a wider shadow

    def allows(self, kind: str, kernel: str, lines: Iterable[Line]) -> bool:
        """Whether a fault in `kernel`, at any of `lines`, is only a warning."""
        if kind in self.allow:
            return True
        patterns = [entry.partition(":")[2] for entry in self.allow if entry.startswith(f"{kind}:")]
        places = list(lines) if patterns else []  # to find a line may take a search
        return any(_matches(pattern, kernel, places) for pattern in patterns)


def _matches(pattern: str, kernel: str, lines: list[Line]) -> bool:
    place = _FILE_AND_LINE.fullmatch(pattern)
    if place is None:  # a template's name stands for all its instances
        return fnmatchcase(kernel, pattern) or fnmatchcase(kernel.partition("<")[0], pattern)
    file, number = place[1], int(place[2])
    paths = (os.path.abspath(line.file) for line in lines if line.number == number)
    return any(path == os.path.abspath(file) or PurePath(path).match(file) for path in paths)


def check_options(
    nan: bool = False,
    allow: str | Iterable[str] = (),
    autotune: int | None = None,
    order: int | None = None,
    precision: bool = False,
) -> CheckOptions:
    """The options as a user gave them, checked. One string may list several, with commas."""
    texts = [allow] if isinstance(allow, str) else list(allow)
    entries = {entry.strip() for text in texts for entry in str(text).split(",")} - {""}
    for entry in sorted(entries):
        kind, colon, pattern = entry.partition(":")
        if kind not in (*ALLOWABLE, "outside_view"):
            raise ValueError(f"allow has {kind!r}. It takes {', '.join(ALLOWABLE)}, outside_view.")
        if colon and not (_FILE_AND_LINE.fullmatch(pattern) or _KERNEL_PATTERN.fullmatch(pattern)):
            raise ValueError(
                f"allow has {entry!r}. After the kind, give a kernel's name or a file and a line, "
                f"as in {kind}:softmax_* or {kind}:kernels.py:12."
            )
    if autotune is not None and (type(autotune) is not int or autotune < 1):
        raise ValueError(f"autotune takes a number of configurations, 1 or more, not {autotune!r}.")
    if order is not None and (type(order) is not int or order < 0):
        raise ValueError(f"order takes a seed, a whole number of 0 or more, not {order!r}.")
    return CheckOptions(bool(nan), frozenset(entries), autotune, order, bool(precision))


@dataclass(frozen=True)
class Checked:
    """What a back end looked at during a run."""

    launches: int = 0
    checks: tuple[str, ...] = ()  # the kinds of fault that it looked for in every launch
    warnings: tuple[Fault, ...] = ()
    configs_left_out: int = 0  # autotuners' configurations that `autotune` kept from running


@dataclass(frozen=True, repr=False)
class Outcome:
    """The result of an isolated run: a value, or a fault, and the back end that ran it."""

    value: Any
    fault: Fault | None
    backend: str
    warnings: tuple[Fault, ...] = ()
    checks: tuple[str, ...] = ()  # the kinds of fault that were looked for in every launch
    launches: int = 0
    configs_left_out: int = 0  # autotuners' configurations that `autotune` kept from running

    def __repr__(self) -> str:
        verdict = f"[{self.backend}] {self.fault or 'clean run'}"
        if self.configs_left_out:
            verdict += f"\n{describe_left_out(self.configs_left_out)}"
        return "\n".join([verdict, *(f"warning: {warning}" for warning in self.warnings)])


def describe_left_out(count: int) -> str:
    return f"autotune left {count:,} configuration{'' if count == 1 else 's'} unchecked."


def short_name(kernel: str) -> str:
    """A kernel's name for a heading. A library's template arguments can fill a page."""
    return kernel.partition("<")[0] + "<…>" if len(kernel) > 100 and "<" in kernel else kernel


def _callers(stack: tuple[Line, ...] | None) -> list[Line]:
    """The nearest few calls that led to a stack's last line, innermost first."""
    callers = reversed((stack or ())[:-1])
    return [line for line, _ in groupby(callers)][:_CALLERS_SHOWN]  # a comprehension repeats one


def format_value(value: Any) -> str:
    """A variable's value, much as C would write it. A long array is cut."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _format_float(value)
    if isinstance(value, list):
        items = [format_value(item) for item in value[:_ITEMS_SHOWN]]
        if len(value) > _ITEMS_SHOWN:
            items.append("…")
        return f"[{', '.join(items)}]"
    if isinstance(value, dict):
        if value and all(name.startswith("_") for name in value):
            return "{…}"  # the insides of a library's type, such as a cooperative group
        return f"{{{format_variables(value)}}}"
    return "?" if value is None else repr(value)  # None is a part that nothing has written


def _format_float(value: float) -> str:
    """Seven digits, about all that a float32 holds; more if 1.0000001 would pass for 1."""
    for digits in range(7, 18):
        text = f"{value:.{digits}g}"
        if value.is_integer() or not float(text).is_integer():
            break
    return text


def format_variables(variables: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in variables.items())


def format_index(index: Dim3) -> str:
    """A block or thread index, as a plain number where only x is in use."""
    return str(tuple(index)) if any(index[1:]) else str(index[0])


class GpulibError(Exception):
    """The base of gpulib's own exceptions."""


class DeviceError(GpulibError):
    """A kernel faulted. As with CUDA itself, this process can do no more GPU work."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class CompileError(GpulibError):
    """NVRTC or the PTX loader rejected a kernel."""


class BackendError(GpulibError):
    """The back end that was asked for cannot be used."""


class EmulatorRefusal(GpulibError):
    """The emulator lacks an instruction, or the launch is past its limits."""

    line: Line | None = None  # of the kernel, if the message names one


class PackageUnavailable(GpulibError):
    """A package version named in `requires` cannot be installed here."""


class TransferError(GpulibError):
    """A value cannot be sent to or from a worker."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class ExpectationError(GpulibError, AssertionError):
    """An outcome was not the one given to `expect`."""
