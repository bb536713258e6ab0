"""Running a whole program from its text, in a folder of its own."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulib.faults import Fault, Line, Outcome, check_options
from gpulib.isolation.isolate import check_limits
from gpulib.runtime.backend import backend_name

if TYPE_CHECKING:  # `import gpulib` need not pay for these
    from gpulib.triage.watch.run import Run
    from gpulib.triage.watch.runner import Runner

Files = Mapping[str, str | bytes | np.ndarray]


def run_script(
    files: Files,
    args: Sequence[str] = (),
    *,
    timeout: float | None = 60,
    guard: bool | str = False,
    backend: str | None = None,
    blocking: bool = True,
    marks: bool = True,
    nan: bool = False,
    allow: str | Iterable[str] = (),
    autotune: int | None = None,
    stdin: str | bytes | np.ndarray = b"",
    confined: bool = False,
) -> Outcome:
    """Write `files` into an empty folder, and run the first as a script, in a new process.

    A fault names its kernel and Python line whichever library made the launch. With `blocking`,
    each launch is waited for, which leaves one suspect but may hide a matter of timing. If `marks`
    is off too, no stream is held up, and a GPU's fault names no launch. `nan`, `allow` and
    `autotune` are as for `isolate`. A `confined` script can change nothing outside its folder.
    """
    from gpulib.triage.watch.runner import Runner

    if not isinstance(files, Mapping) or not isinstance(next(iter(files.values()), None), str):
        raise TypeError('run_script() takes texts by file name, such as {"main.py": source}.')
    if isinstance(args, str) or not all(isinstance(arg, str) for arg in args):
        raise TypeError(f"args is a list of str, not {args!r:.60}.")
    timeout, end = check_limits(timeout, guard)
    options: dict[str, Any] = {
        "guard": end,
        "blocking": blocking,
        "marks": marks,
        "checks": check_options(nan, allow, autotune),
    }
    options |= {"timeout": timeout, "confined": confined, "stdin": _as_bytes(stdin)}
    backend = backend_name(backend)
    with Runner() as runner:
        run = run_files(runner, files, args, backend=backend, echo=True, **options)
    if run.problem:
        raise run.problem
    warnings = run.warnings
    if not run.fault:  # the script ended well, but it may have ignored a child's failure
        warnings += run.child_failures
    return Outcome(None, run.fault, backend, warnings, run.checks, run.launches)


def run_files(
    runner: "Runner", files: Files, args: Sequence[str], stdin: bytes = b"", **options: Any
) -> "Run":
    """The run's paths are relative to the folder, which is gone by then."""
    from gpulib.triage.program import UserProgram
    from gpulib.triage.watch.run import RunOptions

    with tempfile.TemporaryDirectory(prefix="gpulib-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        for name, content in files.items():
            path = (folder / name).resolve()
            if folder not in path.parents:
                raise ValueError(f"the file name {name!r} leads out of the script's folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_as_bytes(content))
        name, text = next(iter(files.items()))
        program = UserProgram(
            folder / name, {str(folder / name): str(text)}, tuple(args), folder, stdin=stdin
        )
        run = runner.run(RunOptions(program, scratch=True, **options))
    inside = f"{folder}/"
    run.fault = run.fault and relative_to(folder, run.fault)
    run.warnings = tuple(relative_to(folder, warning) for warning in run.warnings)
    run.child_failures = tuple(relative_to(folder, failure) for failure in run.child_failures)
    run.stack = {(file.removeprefix(inside), number) for file, number in run.stack}
    return run


def _as_bytes(content: str | bytes | np.ndarray) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(content)


def relative_to(folder: Path, fault: Fault) -> Fault:
    """`fault`, with `folder` taken off the front of each path in it."""
    if not folder.name:  # the root
        return fault
    inside = f"{folder}/"

    def moved(value: Any) -> Any:
        if isinstance(value, Line):
            return replace(value, file=value.file.removeprefix(inside))
        return tuple(map(moved, value)) if isinstance(value, tuple) else value

    changes = {field.name: moved(getattr(fault, field.name)) for field in fields(fault)}
    changes["message"] = fault.message.replace(inside, "")
    changes["stderr"] = fault.stderr and fault.stderr.replace(inside, "")
    return replace(fault, **changes)
