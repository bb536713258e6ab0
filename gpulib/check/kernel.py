"""The Jupyter kernel that runs one case. It cannot outlive this process."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO, Any

from jupyter_client.connect import port_names
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

from gpulib.check.findings import UnshownFindings
from gpulib.isolation.lifeline import kill, spawn

LAUNCHER = Path(__file__).with_name("launcher.py")
EXIT_SECONDS = 5  # for the notebook's exit handlers, and its files to be flushed


class Manager(AsyncKernelManager):
    """Remembers the client that papermill asks for, since papermill leaves it open."""

    last_client: Any = None

    def client(self, **options: Any) -> Any:
        self.last_client = super().client(**options)
        return self.last_client


@dataclass(frozen=True)
class JupyterKernel:
    manager: Manager
    process: subprocess.Popen
    log: IO[bytes]
    findings: IO[bytes]

    def shut_down(self) -> UnshownFindings | None:
        """Let the kernel end, and give what it found. None if it dies first."""
        self.manager.last_client.shutdown()
        # A process that the notebook forked can hold the pipe open after the kernel's death.
        while not wait([self.findings.fileno()], timeout=0.1) and self.process.poll() is None:
            pass
        line = self.findings.readline() if wait([self.findings.fileno()], timeout=0) else b""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        return UnshownFindings(**json.loads(line)) if line.endswith(b"\n") else None

    def exit_status(self) -> str:
        code = self.process.wait()
        return f"exit status {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    def last_line_logged(self) -> str:
        self.log.seek(0)
        return self.log.read().decode(errors="replace").strip().rpartition("\n")[2]


@contextmanager
def start_kernel(
    folder: Path, environment: dict[str, str], must_stop: Callable[[], bool]
) -> Iterator[JupyterKernel]:
    """A kernel of this Python, whatever kernelspecs exist. It is killed once `must_stop()`.

    Its sockets are abstract and its files have no names, so it needs no free ports, and leaves
    nothing on the disk when this process is killed.
    """
    manager = Manager(transport="ipc", ip=f"@gpulib-{uuid.uuid4().hex}")
    for number, port in enumerate(port_names, 1):
        setattr(manager, port, number)
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb") as findings,
        open(write_end, "wb") as kernels_end,
        tempfile.TemporaryFile() as log,
        tempfile.TemporaryFile(buffering=0) as connection,
    ):
        connection.write(json.dumps(manager.get_connection_info(), default=bytes.decode).encode())
        connection.seek(0)
        command = [sys.executable, str(LAUNCHER), str(write_end)]
        command += ["-f", f"/proc/self/fd/{connection.fileno()}"]
        command += ["--HistoryManager.hist_file=:memory:", "--log-level=ERROR"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        inherited = [connection.fileno(), write_end]
        process = spawn(command, cwd=folder, env=environment, pass_fds=inherited, **streams)
        kernels_end.close()
        manager.provisioner = LocalProvisioner(parent=manager)
        manager.provisioner.process = process
        done = threading.Event()
        threading.Thread(target=_kill_when, args=(process, must_stop, done), daemon=True).start()
        try:
            yield JupyterKernel(manager, process, log, findings)
        finally:
            done.set()
            if manager.last_client:
                manager.last_client.stop_channels()
            kill(process)
            manager.context.destroy(linger=0)


def _kill_when(
    process: subprocess.Popen, must_stop: Callable[[], bool], done: threading.Event
) -> None:
    while not done.wait(0.1):
        if must_stop():
            kill(process)
