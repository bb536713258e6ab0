"""Running a whole program from its text, in a folder of its own."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulib.emulator.gpus import VARIABLE, chosen_gpu
from gpulib.faults import BackendError, Fault, Outcome, check_options
from gpulib.isolation.isolate import check_limits
from gpulib.runtime.backend import backend_name

if TYPE_CHECKING:  # `import gpulib` need not pay for these
    from gpulib.watch.entries import Run
    from gpulib.watch.runner import Runner

Files = Mapping[str, str | bytes | np.ndarray]


def run_script(
    files: Files,
    args: Sequence[str] = (),
    *,
    timeout: float | None = 60,
    guard: bool | str = False,
    backend: str | None = None,
    gpu: str | None = None,
    blocking: bool = True,
    marks: bool = True,
    nan: bool = False,
    library_nan: bool = False,
    precision: bool = False,
    allow: str | Iterable[str] = (),
    autotune: int | None = None,
    order: int | None = None,
    stdin: str | bytes | np.ndarray = b"",
    confined: bool = False,
) -> Outcome:
    """Write `files` into an empty folder, and run the first as a script, in a new process.

    A fault names its kernel and Python line whichever library made the launch. With `blocking`,
    each launch is waited for, which leaves one suspect but may hide a matter of timing. If `marks`
    is off too, no stream is held up, and a GPU's fault names no launch. `gpu`, `nan`, `allow`,
    `precision`, `autotune` and `order` are as for `isolate`. A `confined` script can change nothing
    outside its folder.
    With `library_nan`, a NaN that a library's operation makes and nothing masks is a fault.
    """
    from gpulib.watch.runner import Runner

    if not isinstance(files, Mapping) or not isinstance(next(iter(files.values()), None), str):
        raise TypeError('run_script() takes texts by file name, such as {"main.py": source}.')
    if isinstance(args, str) or not all(isinstance(arg, str) for arg in args):
        raise TypeError(f"args is a list of str, not {args!r:.60}.")
    timeout, end = check_limits(timeout, guard)
    checks = check_options(nan, allow, autotune, order, precision)
    options: dict[str, Any] = {"guard": end, "blocking": blocking, "marks": marks, "checks": checks}
    options["library_nan"] = library_nan
    options |= {"timeout": timeout, "confined": confined, "stdin": _as_bytes(stdin)}
    backend = backend_name(backend)
    environment = {"MPLBACKEND": os.getenv("MPLBACKEND", "agg"), VARIABLE: chosen_gpu(gpu).name}
    with Runner(backend, environment=environment) as runner:
        run = run_files(runner, files, args, backend=backend, echo=True, **options)
    if run.problem:
        raise run.problem
    if not run.is_whole:
        raise BackendError(f"run_script() could not watch {run.gaps[0]}")
    warnings = run.warnings + [Fault("unchecked", refusal) for refusal in run.refusals]
    if not run.fault:  # the script ended well, but it may have ignored a child's failure
        warnings += run.child_failures
        warnings += [Fault("unchecked", f"not looked at: {gap}") for gap in run.gaps]
    return Outcome(
        None, run.fault, backend, tuple(warnings), run.checks, run.launches, run.configs_left_out
    )


def run_files(
    runner: "Runner", files: Files, args: Sequence[str], stdin: bytes = b"", **options: Any
) -> "Run":
    """The run's paths are relative to the folder, which is gone by then."""
    from gpulib.watch.first_nan import NanSearch
    from gpulib.watch.options import RunOptions
    from gpulib.watch.program import UserProgram

    if options.pop("library_nan", False):
        search = NanSearch(options["backend"], inf, options["checks"], is_fault=True)
        options["probes"] = (*options.get("probes", ()), search)
    folder = runner.new_folder()
    for name, content in files.items():
        path = (folder / name).resolve()
        if folder not in path.parents:
            raise ValueError(f"the file name {name!r} leads out of the script's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_as_bytes(content))
    name, text = next(iter(files.items()))
    cells = {str(folder / name): str(text)}
    program = UserProgram(folder / name, cells, tuple(args), folder, stdin=stdin)
    run = runner.run(RunOptions(program, scratch=str(folder), **options), copied_to=f"{folder}/")
    shutil.rmtree(folder, ignore_errors=True)
    return run


def _as_bytes(content: str | bytes | np.ndarray) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(content)
