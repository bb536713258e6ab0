"""The `%%isolate` cell magic."""

import argparse
import ast
import keyword
import shlex
from typing import Any, NoReturn

from gpulib.faults import Fault, Outcome, TransferError
from gpulib.isolation.isolate import run_job
from gpulib.isolation.jobs import Cell


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"%%isolate: {message}\n{self.format_usage()}")


_PARSER = _Parser(prog="%%isolate", add_help=False)
_PARSER.add_argument("name", nargs="?")
_PARSER.add_argument("--timeout", type=float, default=60)
_PARSER.add_argument("--requires", action="append", default=[])
_PARSER.add_argument("--guard", nargs="?", const="end", default=False, choices=["end", "start"])
_PARSER.add_argument("--backend", choices=["auto", "cuda", "cpu"])


def register(shell: Any) -> None:
    """Give an IPython shell the magic, and cards for faults."""

    def isolate(line: str, cell: str) -> Any:
        """Run this cell in a worker process, so that a GPU fault or a crash loses nothing.

        %%isolate [NAME] [--timeout SECONDS] [--requires SPEC]... [--guard [end|start]]
                  [--backend auto|cuda|cpu]

        NAME gets the Outcome. After a clean run, the names that the cell binds come back.
        """
        return _run_cell(shell, line, cell)

    shell.register_magic_function(isolate, "cell")
    html = shell.display_formatter.formatters["text/html"]
    html.for_type(Fault, _card)
    html.for_type(Outcome, lambda outcome: outcome.fault and _card(outcome.fault, outcome.backend))


def _card(fault: Fault, backend: str | None = None) -> str:
    from gpulib.notebook.card import card

    return card(fault, backend)


def _run_cell(shell: Any, line: str, cell: str) -> Any:
    from IPython.display import display

    options = _PARSER.parse_args(shlex.split(line, comments=True))
    name = options.name
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        _PARSER.error(f"{name!r} cannot be a variable's name")
    namespace = shell.user_ns
    namespace.pop(name, None)  # an earlier run's outcome must not pass for this one's
    source = f"# %%isolate {line}\n{cell}"  # so that lines count as they do in the editor
    file = shell.compile.cache(source, _cell_number(shell))
    job = Cell(ast.parse(source, file), file)
    values = {key: value for key, value in job.inputs(namespace).items() if value is not display}
    settings = options.timeout, options.requires, options.guard, options.backend
    try:
        finished = run_job(job, values, namespace, *settings)
    except KeyboardInterrupt as stop:  # its traceback would only show the wait for the worker
        vars(stop)["_render_traceback_"] = lambda: ["KeyboardInterrupt: the worker was stopped."]
        raise
    namespace.update(finished.bound)
    for deleted in finished.deleted:
        namespace.pop(deleted, None)
    if finished.errors:
        advice = "Such a value must be made inside the cell, and deleted with `del` before its end."
        raise TransferError(" ".join([*finished.errors, advice]))
    if name:
        namespace[name] = finished.outcome
    if finished.outcome.fault:
        display(finished.outcome)
    return finished.outcome.value


def _cell_number(shell: Any) -> int:
    running = shell.displayhook.exec_result
    return (running and running.execution_count) or shell.execution_count
