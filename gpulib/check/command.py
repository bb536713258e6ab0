"""`gpulib check`: find the notebooks, run every case, and report."""

import math
import os
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from nbformat import NotebookNode
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gpulib.check import report
from gpulib.check.outputs import Outputs, is_executed
from gpulib.check.report import Verdict
from gpulib.check.runner import Result, run_case
from gpulib.faults import GpulibError
from gpulib.notebook.bundle import bundled_folder
from gpulib.notebook.cases import Case, read_cases
from gpulib.notebook.form import NotebookError
from gpulib.runtime.backend import backend_name
from gpulib.runtime.cache import cache_path, read_cached, write_cached

MAX_DEFAULT_JOBS = 8  # each job on a GPU holds two contexts of about 0.5 GiB
UNFINISHED = "not finished: the check was stopped, or is still running."


def check(
    paths: list[Path],
    outputs: Outputs,
    backend: str,
    timeout: float,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Run and report. Returns the exit status."""
    if not scheduler:
        backend = backend_name(backend)
    notebooks = find_notebooks(paths)
    outputs.prepare(notebooks)
    verdicts: list[Verdict] = []
    cases: dict[int, Case] = {}
    stems: dict[int, str] = {}
    unreadable = False
    for path in notebooks:
        try:
            listed = read_cases(path)
        except NotebookError as error:
            listed, unreadable = [Case(path, NotebookNode(), {}, str(error))], True
        for number, case in enumerate(listed, 1):
            key = len(verdicts)
            reason = case.problem or UNFINISHED
            verdicts.append(Verdict(str(path), case.parameters, backend, "failed", reason, 0.0))
            if not case.problem:
                cases[key], stems[key] = case, f"{path.stem[:100]}-{number}"
    # However this check ends, even by SIGKILL, an earlier one's reports must not stand for it.
    outputs.write_reports(verdicts, final=False)

    queue = dict(sorted(cases.items(), key=lambda item: _length(item[1], backend), reverse=True))
    if scheduler:
        from gpulib.check.cluster import run_on_cluster

        results = run_on_cluster(queue, backend, timeout, scheduler)
    else:
        results = _run_here(queue, backend, timeout, jobs)
    try:
        for key, result in _with_progress(results, stems):
            case = cases[key]
            saved = outputs.keep(result.executed, stems[key]) if result.executed else None
            verdicts[key] = Verdict.of(case, result, saved)
            write_cached(_timing(case, backend), str(result.seconds).encode())
    finally:
        outputs.write_reports(verdicts, final=True)

    report.show(verdicts, outputs.out)
    if unreadable:
        return 2
    statuses = {verdict.status for verdict in verdicts}
    return 0 if "passed" in statuses and "failed" not in statuses else 1


def find_notebooks(paths: list[Path]) -> list[Path]:
    """The notebooks named, and those in the folders named. By default ./notebooks, or gpulib's."""
    if not paths:
        here = Path("notebooks")
        return list(_search(here)) or list(_search(bundled_folder()))
    found: dict[Path, Path] = {}
    for path in paths:
        notebooks = list(_search(path)) if path.is_dir() else [path]
        if not notebooks:
            raise GpulibError(f"{path} holds no notebook. `gpulib new NAME` writes one.")
        for notebook in notebooks:
            found.setdefault(notebook.resolve(), notebook)
    return list(found.values())


def _search(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, virtual environments and the notebooks that a check wrote."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            if not path.is_symlink() and not (path / "pyvenv.cfg").exists():
                yield from _search(path)
        elif path.suffix.lower() == ".ipynb" and not is_executed(path):
            yield path


def _run_here(
    cases: dict[int, Case], backend: str, timeout: float, jobs: int | None
) -> Iterator[tuple[int, Result]]:
    def run(key: int) -> tuple[int, Result]:
        return key, run_case(cases[key], backend, timeout)

    jobs = jobs or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_JOBS)
    # Unlike an executor's, these threads do not hold up the exit after an interrupt.
    with ThreadPool(max(1, min(jobs, len(cases)))) as pool:
        yield from pool.imap_unordered(run, cases)


def _with_progress(
    results: Iterator[tuple[int, Result]], stems: dict[int, str]
) -> Iterator[tuple[int, Result]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=console, refresh_per_second=2) as progress:
        for key, result in progress.track(results, len(stems), description="Running cases"):
            yield key, result
            if not console.is_terminal:  # a CI log shows no bar
                done = f"{result.status} {stems[key]} ({result.seconds:.1f} s)"
                console.out(report.printable(done), highlight=False)


def _timing(case: Case, backend: str) -> Path:
    return cache_path("seconds", case.path.name, case.parameters, backend)


def _length(case: Case, backend: str) -> tuple[float, int, int]:
    """How long a case looks: its last time; if it is new, its sizes, then its amount of code."""
    last_time = read_cached(_timing(case, backend))
    seconds = float(last_time) if last_time else math.inf
    sizes = [value for value in case.parameters.values() if isinstance(value, int) and value > 0]
    return seconds, math.prod(sizes), sum(len(cell.source) for cell in case.notebook.cells)
