"""Running one case through papermill, in a kernel that cannot outlive this process."""

import copy
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from jupyter_client.connect import port_names
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.exceptions import PapermillExecutionError
from papermill.execute import raise_for_execution_errors, remove_error_markers
from papermill.parameterize import parameterize_notebook
from papermill.translators import PythonTranslator

from gpulib.faults import BackendError
from gpulib.isolation.lifeline import kill, spawn
from gpulib.notebook.cases import Case
from gpulib.runtime.backend import backend_name

TIMEOUT = 600.0
QUIET = logging.Logger(__name__, logging.CRITICAL)  # a result's reason says what went wrong
# Every case pays for a kernel's start. Nobody can attach a debugger to it, and the garbage
# collector need not walk the modules that it begins with.
LAUNCH = """
import gc, sys
sys.path[:] = filter(None, sys.path)  # IPython puts the folder back once it has loaded
sys.modules["debugpy"] = None
gc.disable()
from ipykernel.kernelapp import IPKernelApp
app = IPKernelApp.instance()
app.initialize()
del sys.modules["debugpy"]
gc.freeze()
gc.enable()
app.start()
"""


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
    # With every core running a case, a spare worker would only be one more process to start.
    environment = {"GPULIB_SPARE": "0", **os.environ, "GPULIB_BACKEND": backend}
    environment.pop("JPY_SESSION_NAME", None)
    if packages:
        folders = [*map(os.path.abspath, packages), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    notebook = _parameterize(case)
    start = time.monotonic()
    try:
        with (
            _kernel(case.path.parent, environment) as kernel,
            _killing(kernel, lambda: time.monotonic() >= start + timeout or abandoned()),
        ):
            accident = _execute(notebook, kernel, start, timeout, watch)
    except OSError as error:
        accident = f"the notebook's kernel could not start: {error}"
    status, reason = ("failed", accident) if accident else _verdict(notebook, backend)
    gpu = first_gpu()[0] if backend == "cuda" else None
    seconds = time.monotonic() - start
    return Result(status, reason, backend, seconds, notebook, socket.gethostname(), gpu)


def first_gpu() -> tuple[str, str]:
    """The name and the UUID of the GPU that a case would use. Opens no context."""
    from cuda.bindings import driver

    _, device = driver.cuDeviceGet(0)
    name = driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode()
    return name, bytes(driver.cuDeviceGetUuid(device)[1].bytes).hex()


class _Translator(PythonTranslator):
    """papermill's own would turn a tuple into text."""

    @classmethod
    def translate(cls, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({' '.join(cls.translate(item) + ',' for item in value)})"
        return super().translate(value)


def _parameterize(case: Case) -> NotebookNode:
    notebook = remove_error_markers(copy.deepcopy(case.notebook))
    notebook.metadata.papermill = {}
    notebook.cells = [cell for cell in notebook.cells if not _is_injected(cell)]
    if case.parameters:
        parameterize_notebook(notebook, {}, kernel_name="python", language="python")
        for cell in filter(_is_injected, notebook.cells):
            cell.source = _Translator.codify(case.parameters)
    return notebook


def _is_injected(cell: NotebookNode) -> bool:
    return "injected-parameters" in cell.metadata.get("tags", [])


@dataclass(frozen=True)
class _Kernel:
    manager: AsyncKernelManager
    process: subprocess.Popen
    log: IO[bytes]

    def cause_of_death(self, started: bool) -> str:
        code = self.process.wait()
        cause = f"exit status {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        self.log.seek(0)
        last_words = self.log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{cause}: {last_words:.300}" if last_words and not started else cause


@contextmanager
def _kernel(folder: Path, environment: dict[str, str]) -> Iterator[_Kernel]:
    """A kernel of this Python, whatever kernelspecs exist.

    Its sockets are abstract and its files have no names, so it needs no free ports, and leaves
    nothing on the disk when this process is killed.
    """
    manager = AsyncKernelManager(transport="ipc", ip=f"@gpulib-{uuid.uuid4().hex}")
    for number, port in enumerate(port_names, 1):
        setattr(manager, port, number)
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile(buffering=0) as connection:
        connection.write(json.dumps(manager.get_connection_info(), default=bytes.decode).encode())
        connection.seek(0)
        command = [sys.executable, "-c", LAUNCH, "-f", f"/proc/self/fd/{connection.fileno()}"]
        command += ["--HistoryManager.hist_file=:memory:", "--log-level=ERROR"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        inherited = [connection.fileno()]
        process = spawn(command, cwd=folder, env=environment, pass_fds=inherited, **streams)
        manager.provisioner = LocalProvisioner(parent=manager)
        manager.provisioner.process = process
        try:
            yield _Kernel(manager, process, log)
        finally:
            kill(process)
            manager.context.destroy(linger=0)


@contextmanager
def _killing(kernel: _Kernel, when: Callable[[], bool]) -> Iterator[None]:
    done = threading.Event()

    def guard() -> None:
        while not done.wait(0.1):
            if when():
                kill(kernel.process)

    threading.Thread(target=guard, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _execute(
    notebook: NotebookNode,
    kernel: _Kernel,
    start: float,
    timeout: float,
    watch: Callable[[NotebookNode], None] | None,
) -> str | None:
    """Run the cells until one raises. Returns what became of the kernel, if it did not last."""
    progress = NotebookExecutionManager(notebook, progress_bar=False, autosave_cell_every=0)
    client = PapermillNotebookClient(
        progress, km=kernel.manager, log=QUIET, iopub_timeout=60, startup_timeout=120
    )
    if watch:
        client.on_cell_executed = lambda cell, **_: watch(cell)
    progress.notebook_start()
    try:
        client.execute()
        client.kc.shutdown()  # lets the notebook's files be flushed and its exit handlers run
        with suppress(subprocess.TimeoutExpired):
            kernel.process.wait(5)
    except (RuntimeError, TimeoutError) as error:
        cell = f"in cell {client.code_cells_executed}" if client.kc else "as it started"
        if time.monotonic() >= start + timeout:
            return f"timed out after {timeout:g} s, {cell}. --timeout sets the limit."
        if kernel.process.poll() is None:
            return f"the notebook's kernel stopped answering {cell} ({error})."
        cause = kernel.cause_of_death(started=client.kc is not None)
        return f"the notebook's kernel died {cell} ({cause})."
    finally:
        progress.notebook_complete()
        if client.kc:
            client.kc.stop_channels()
    return None


def _verdict(notebook: NotebookNode, backend: str) -> tuple[str, str | None]:
    try:
        raise_for_execution_errors(notebook, None)
    except PapermillExecutionError as error:
        needs_gpu = error.ename == "BackendError" and "cuda back end cannot run" in error.evalue
        if (needs_gpu and backend == "cpu") or error.ename == "PackageUnavailable":
            return "skipped", error.evalue
        return "failed", f"cell {error.exec_count}: {error.ename}: {error.evalue}".rstrip(": ")
    # papermill takes `sys.exit(0)` for success, and drops the checks that follow it.
    code = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    for cell in code[:-1]:
        if any(output.get("ename") == "SystemExit" for output in cell.outputs):
            return "failed", f"cell {cell.execution_count} exits, so the later cells did not run."
    return "passed", None
