"""Running one case through papermill."""

import copy
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import papermill
from nbformat import NotebookNode
from papermill.translators import PythonTranslator, papermill_translators

from gpulib.check.findings import UnshownFindings
from gpulib.check.judging import Judgement, judge
from gpulib.check.kernel import JupyterKernel, start_kernel
from gpulib.faults import BackendError
from gpulib.notebook import form
from gpulib.notebook.cases import Case
from gpulib.runtime.backend import backend_name

TIMEOUT = 600.0
KERNEL_NAME = "gpulib"  # papermill picks its translator of parameters by this name


class Translator(PythonTranslator):
    """Writes parameters as Python. papermill's own would turn a tuple into text."""

    @classmethod
    def translate(cls, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({' '.join(cls.translate(item) + ',' for item in value)})"
        return super().translate(value)


papermill_translators.register(KERNEL_NAME, Translator)
logging.getLogger("papermill").addHandler(logging.NullHandler())  # a result gives its own reason


@dataclass(frozen=True)
class Result:
    """A case's verdict: "passed", "failed" or "skipped". `executed` is None if it never began."""

    status: str
    reason: str | None
    backend: str
    seconds: float = 0.0
    executed: NotebookNode | None = None
    host: str | None = None
    gpu: str | None = None
    warnings: tuple[str, ...] = ()


def run_case(
    case: Case,
    backend: str | None = None,
    timeout: float = TIMEOUT,
    packages: Sequence[str | Path] = (),
    watch: Callable[[NotebookNode], None] | None = None,
    abandoned: Callable[[], bool] = lambda: False,
) -> Result:
    """Run a case in its notebook's folder, with the folders of `packages` first on the path.

    `watch` is given each code cell, with its outputs, once it has run. The case is stopped as soon
    as `abandoned()` is true.
    """
    try:
        backend = backend_name(backend)
    except BackendError as error:
        return Result("failed", str(error), backend or "auto")
    if case.problem:
        return Result("failed", case.problem, backend)
    run, environment = _Run(case, backend, timeout, watch), _environment(backend, packages)
    if case.gpu:
        environment["GPULIB_GPU"] = case.gpu
    try:
        with start_kernel(
            case.path.parent, environment, lambda: run.is_late() or abandoned()
        ) as kernel:
            status, reason, warnings = run.execute(kernel)
    except OSError as error:
        status, reason, warnings = Judgement(
            "failed", f"the notebook's kernel could not start: {error}"
        )
    gpu = first_gpu()[0] if backend == "cuda" else None
    host = socket.gethostname()
    return Result(status, reason, backend, run.seconds(), run.notebook, host, gpu, warnings)


def with_values_in_place(case: Case) -> Case:
    """The case with its values at the end of the `parameters` cell, and not in a cell of their own.

    Its cells are then numbered as they are when the user runs them all.
    """
    notebook = copy.deepcopy(case.notebook)
    defaults = form.tagged(notebook, "parameters")
    if defaults is None or any(map(_is_injected, notebook.cells)):
        return case
    defaults.source += "\n" + Translator.codify(case.parameters, comment="Chosen in the panel")
    return replace(case, notebook=notebook, parameters={}, usual_gpu=case.gpu)


def first_gpu() -> tuple[str, str]:
    """The name and the UUID of the GPU that a case would use. Opens no context."""
    from cuda.bindings import driver

    _, device = driver.cuDeviceGet(0)
    name = driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode()
    # Only the second version tells MIG slices apart. From CUDA 13 it has the plain name.
    get_uuid = getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid
    return name, bytes(get_uuid(device)[1].bytes).hex()


def _environment(backend: str, packages: Sequence[str | Path]) -> dict[str, str]:
    # With every core running a case, a spare worker would only be one more process to start.
    environment = {"GPULIB_SPARE": "0", **os.environ, "GPULIB_BACKEND": backend}
    environment.pop("JPY_SESSION_NAME", None)
    if packages:
        folders = [*map(os.path.abspath, packages), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return environment


class _Run:
    """One run of a case. It follows papermill through nbclient's hooks.

    papermill gives its notebook back only after a success, and a failed one is worth more.
    """

    def __init__(
        self, case: Case, backend: str, timeout: float, watch: Callable[[NotebookNode], None] | None
    ) -> None:
        self.case, self.backend, self.timeout, self.watch = case, backend, timeout, watch
        self.notebook = _without_an_earlier_run(case.notebook)
        self.cells_begun = 0
        self.start = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def is_late(self) -> bool:
        return self.seconds() >= self.timeout

    def execute(self, kernel: JupyterKernel) -> Judgement:
        """Run the cells until one raises."""
        raised = None
        try:
            papermill.execute_notebook(
                self.notebook,
                output_path=None,
                parameters=self.case.parameters,
                kernel_name=KERNEL_NAME,
                language="python",
                progress_bar=False,
                start_timeout=120,
                # papermill passes the rest on to nbclient.
                km=kernel.manager,
                iopub_timeout=60,
                on_notebook_start=self._notebook_begins,
                on_cell_execute=self._cell_begins,
                on_cell_executed=self._cell_ends,
            )
        except papermill.PapermillExecutionError as error:
            raised = error
        except (RuntimeError, TimeoutError) as error:
            where = f"in cell {self.cells_begun}" if self.cells_begun else "as it started"
            return Judgement("failed", self._why_lost(kernel, where, str(error)))
        findings = kernel.shut_down()
        if findings is None and raised is None:
            return Judgement("failed", self._why_lost(kernel, "after the last cell", "no report"))
        return judge(self.notebook, raised, findings or UnshownFindings(), self.backend)

    def _notebook_begins(self, notebook: NotebookNode) -> None:
        self.notebook = notebook

    def _cell_begins(self, **_: Any) -> None:
        self.cells_begun += 1

    def _cell_ends(self, cell: NotebookNode, **_: Any) -> None:
        if self.watch:
            self.watch(cell)

    def _why_lost(self, kernel: JupyterKernel, where: str, error: str) -> str:
        if self.is_late():
            return f"timed out after {self.timeout:g} s, {where}. --timeout sets the limit."
        if kernel.process.poll() is None:
            return f"the notebook's kernel stopped answering {where} ({error})."
        cause = kernel.exit_status()
        if not self.cells_begun and (line := kernel.last_line_logged()):
            cause += f": {line:.300}"
        return f"the notebook's kernel died {where} ({cause})."


def _without_an_earlier_run(notebook: NotebookNode) -> NotebookNode:
    """A copy with no outputs, and none of the values that papermill once put in."""
    notebook = copy.deepcopy(notebook)
    notebook.metadata.pop("papermill", None)
    notebook.cells = [cell for cell in notebook.cells if not _is_injected(cell)]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def _is_injected(cell: NotebookNode) -> bool:
    return "injected-parameters" in cell.metadata.get("tags", [])
