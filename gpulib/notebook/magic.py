"""The `%%isolate` cell magic."""

import argparse
import keyword
import linecache
import re
import shlex
import sys
from typing import Any, NoReturn

from gpulib.emulator.gpus import GPUS
from gpulib.faults import (
    Fault,
    GpulibError,
    Outcome,
    TransferError,
    check_options,
    describe_left_out,
)
from gpulib.isolation import magics
from gpulib.isolation.isolate import Finished, Settings, run_job
from gpulib.isolation.jobs import RESULT, CellJob
from gpulib.runtime.backend import gpu_problem
from gpulib.runtime.lines import cell_name, cell_names


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _without_traceback(ValueError(f"%%isolate: {message}\n{self.format_usage()}"))


def seconds(text: str) -> float | None:
    """The value of `--timeout`. argparse quotes this function's name in its complaint."""
    return None if text.lower() == "none" else float(text)


_PARSER = _Parser(prog="%%isolate", add_help=False)
_PARSER.add_argument("name", nargs="?")
_PARSER.add_argument("--timeout", type=seconds, default=60, metavar="SECONDS|None")
_PARSER.add_argument("--requires", action="append", default=[], metavar="SPEC")
_PARSER.add_argument("--guard", nargs="?", const="end", default="False", metavar="end|start")
_PARSER.add_argument("--backend", choices=["auto", "cuda", "cpu", "None"], metavar="auto|cuda|cpu")
_PARSER.add_argument("--gpu", type=str.lower, choices=[*GPUS, "none"], metavar="NAME")
_PARSER.add_argument("--nan", action="store_true")
_PARSER.add_argument("--precision", action="store_true")
_PARSER.add_argument("--allow", action="append", default=[], metavar="KIND[:PATTERN]")
_PARSER.add_argument("--autotune", type=int, metavar="N")
_PARSER.add_argument("--order", type=int, metavar="SEED")

# `--guard {guard}` can give any value that `isolate` takes.
_GUARDS: dict[str, bool | str] = {"end": "end", "start": "start", "True": True, "False": False}

# How CuPy, Numba and PyTorch say that they found no GPU.
_NO_DRIVER = re.compile(
    "cudaErrorInsufficientDriver|cudaErrorNoDevice|Error at driver init"
    "|Found no NVIDIA driver|not compiled with CUDA"
)


def register(shell: Any) -> None:
    """Give an IPython shell the magic, and cards for faults."""

    def isolate(line: str, cell: str) -> Any:
        """Run this cell in a worker process, so that a GPU fault or a crash loses nothing.

        %%isolate [NAME] [--timeout SECONDS|None] [--requires SPEC]... [--guard [end|start]]
                  [--backend auto|cuda|cpu] [--nan] [--allow KIND[:PATTERN]]... [--autotune N]
                  [--order SEED] [--precision] [--gpu NAME]

        NAME gets the Outcome. After a clean run, the names that the cell binds come back, and so
        does what it wrote to arrays.
        """
        return _run_cell(shell, line, cell)

    shell.register_magic_function(isolate, "cell")
    shell.events.register("post_run_cell", _explain_a_missing_driver)
    html = shell.display_formatter.formatters["text/html"]
    html.for_type(Fault, _fault_html)
    html.for_type(Outcome, _outcome_html)


def cache_cell(shell: Any, source: str) -> str:
    """Remember a magic's code as the running cell's, and give the file name to compile it with."""
    running = shell.displayhook.exec_result
    number = (running and running.execution_count) or shell.execution_count
    file = shell.compile.cache(source, number)
    cell_names[file] = f"cell {number}"  # IPython 7 does not remember it
    # IPython has cached this cell too, as one line that calls the magic. A cell's text is taken
    # from the first file of its name, so that one must go behind.
    for other in list(linecache.cache):
        if other != file and cell_name(other) == cell_names[file]:
            linecache.cache[other] = linecache.cache.pop(other)
    return file


def _explain_a_missing_driver(result: Any) -> None:
    """With no GPU, a library that is used in an ordinary cell blames the driver."""
    error = result and result.error_in_exec
    if error and _NO_DRIVER.search(str(error)) and gpu_problem():
        print(
            "note: there is no usable GPU here, and CuPy, Numba, Triton and PyTorch run on the "
            "emulator only under %%isolate. Start this cell with that line. In an ordinary cell, "
            "x.get() gives the values of a CuPy array that came back.",
            file=sys.stderr,
        )


def _fault_html(fault: Fault) -> str:
    from gpulib.notebook.card import card  # Jinja is slow to import

    return card(fault)


def _outcome_html(outcome: Outcome) -> str | None:
    if not outcome.fault and not outcome.warnings:
        return None
    from gpulib.notebook.card import card

    cards = [card(outcome.fault, outcome.backend)] if outcome.fault else []
    cards += [card(warning, outcome.backend, warning=True) for warning in outcome.warnings]
    return "\n".join(cards)


def _run_cell(shell: Any, line: str, cell: str) -> Any:
    from IPython.display import display

    name, settings = _parse(line)
    job = _make_job(shell, line, cell)
    namespace = shell.user_ns
    try:
        values = job.inputs(namespace)
        values.pop("get_ipython", None)  # the worker has its own of these two
        values = {key: value for key, value in values.items() if value is not display}
        finished = run_job(job, values, namespace, settings)
    except BaseException as error:
        # An earlier run's outcome must not pass for this one's.
        if isinstance(namespace.get(name), Outcome):
            del namespace[name]
        if isinstance(error, KeyboardInterrupt):
            _without_traceback(error, "the worker was stopped.")
        elif isinstance(error, SyntaxError):
            error.__traceback__ = None
        elif isinstance(error, GpulibError):
            _without_traceback(error)
        raise
    outcome = finished.outcome
    stale = _bring_back(finished, namespace, name)
    if outcome.fault or outcome.warnings:
        display(outcome, metadata={"gpulib": _for_check(outcome, name)})
    if outcome.configs_left_out:
        print(describe_left_out(outcome.configs_left_out))
    if stale:
        advice = "The notebook still has the earlier value. Use `del` before the cell's end."
        raise _without_traceback(TransferError(" ".join([*stale, advice])))
    return None if magics.ends_quietly(job.python) else outcome.value


def _parse(line: str) -> tuple[str | None, Settings]:
    """The name for the outcome, and the options."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        _PARSER.error(str(error).lower())
    options = _PARSER.parse_args(words)
    name, guard = options.name, options.guard
    if guard not in _GUARDS:
        if name is not None:
            _PARSER.error(f"--guard takes end or start, not {guard!r}")
        name, guard = guard, "end"  # `--guard outcome`
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        _PARSER.error(f"{name!r} cannot be a variable's name")
    if options.timeout is not None and not options.timeout > 0:
        _PARSER.error(f"--timeout takes seconds above 0, or None, not {options.timeout:g}")
    try:
        checks = check_options(
            options.nan, options.allow, options.autotune, options.order, options.precision
        )
    except ValueError as error:
        _PARSER.error(f"--{error}")
    backend = None if options.backend == "None" else options.backend
    gpu = None if options.gpu == "none" else options.gpu
    return name, Settings(options.timeout, options.requires, _GUARDS[guard], backend, checks, gpu)


def _make_job(shell: Any, line: str, cell: str) -> CellJob:
    timed = cell.split(maxsplit=1)[:1] == ["%%time"]
    if timed:
        cell = cell.replace("%%time", "# %%time", 1)
    source = f"# %%isolate {line}\n{cell}"  # so that lines count as they do in the editor
    return CellJob(magics.to_python(source, shell), cache_cell(shell, source), timed)


def _bring_back(finished: Finished, namespace: dict[str, Any], name: str | None) -> list[str]:
    """Update the notebook's names, with a note on whatever stayed in the worker.

    Gives the complaints about values whose names now hold an older value, which would mislead.
    """
    results, notes, stale = finished.results, [], []
    for error in results.unsendable:
        if error.name == RESULT:  # a last `;` hid it
            continue
        if error.name in namespace and error.name not in results.handles:
            stale.append(str(error))
        else:
            notes.append(f"{error} Later cells cannot use it.")
    for changed in results.changed_otherwise:
        notes.append(
            f"`{changed}` changed only in the worker. "
            f"To bring it back, end the cell with `{changed} = {changed}`."
        )
    if name in finished.bound:
        notes.append(f"`{name}` names the outcome, so the cell's own `{name}` was not kept.")
    namespace.update(finished.bound)
    for deleted in results.deleted:
        namespace.pop(deleted, None)
    if name:
        namespace[name] = finished.outcome
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    return stale


def _for_check(outcome: Outcome, name: str | None) -> dict[str, Any]:
    """What `gpulib check` reads from the output. Without a name, no `expect` can judge it."""

    def describe(fault: Fault) -> dict[str, Any]:
        summary = fault.message if fault.kind in ("exception", "unchecked") else fault.headline
        return {"kind": fault.kind, "summary": summary, "error": fault.error}

    return {
        "name": name,
        "fault": describe(outcome.fault) if outcome.fault else None,
        "warnings": [describe(warning) for warning in outcome.warnings],
    }


def _without_traceback(error: Any, message: str | None = None) -> Any:
    """Make IPython show only the message. The traceback would show gpulib's insides."""
    text = f"{type(error).__name__}: {message or error}"
    error._render_traceback_ = lambda: [text]
    return error
