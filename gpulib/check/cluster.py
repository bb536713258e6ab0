"""Running cases on a Dask cluster whose workers share no files with this machine."""

import fcntl
import logging
import os
import re
import socket
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from gpulib.check.runner import Result, first_gpu, run_case
from gpulib.faults import BackendError, GpulibError
from gpulib.notebook.cases import Case
from gpulib.runtime.backend import backend_name
from gpulib.runtime.cache import cache_path

MAX_IN_FLIGHT = 256  # the scheduler holds a copy of the notebook for each
MAX_COMPANION_BYTES = 512 * 2**20


def run_on_cluster(
    cases: dict[int, Case], backend: str, timeout: float, address: str
) -> Iterator[tuple[int, Result]]:
    """One result for each case. Dask runs a case again if its worker dies."""
    try:
        from distributed import Client, Future, as_completed
    except ImportError:
        raise GpulibError('--scheduler needs Dask. Install gpulib\'s "dask" extra.') from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GpulibError(f"no Dask scheduler answers at {address} ({error}).") from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", file=sys.stderr)
        waiting = enumerate(cases)
        keys: dict[Future, int] = {}
        running = as_completed(loop=client.loop)
        while True:
            for rank, key in islice(waiting, MAX_IN_FLIGHT - len(keys)):
                try:
                    task = partial(_as_task, cases[key], companions(cases[key]), backend, timeout)
                except (GpulibError, OSError) as error:
                    task = partial(Result, "failed", str(error), backend)
                future = client.submit(task, key=f"case-{uuid.uuid4().hex}", priority=-rank)
                keys[future] = key
                running.add(future)
            if not keys:
                return
            future = next(running)
            try:
                result = future.result()
            except Exception as error:
                reason = f"the cluster could not run it: {type(error).__name__}: {error}"
                result = Result("failed", reason, backend)
            yield keys.pop(future), result


def companions(case: Case) -> dict[str, bytes]:
    """What lies beside a notebook, and is named or imported by its code or by those modules."""
    code = "\n".join(cell.source for cell in case.notebook.cells if cell.cell_type == "code")
    folder, texts, files = case.path.parent, [code + repr(case.parameters)], []
    left = set(folder.glob("[!.]*"))
    for text in texts:
        for path in [path for path in left if _names(text, path)]:
            left.remove(path)
            found = [file for file in (path, *path.rglob("*")) if file.is_file()]
            texts += [file.read_text("utf-8", "replace") for file in found if file.suffix == ".py"]
            files += found
    if sum(file.stat().st_size for file in files) > MAX_COMPANION_BYTES:
        raise GpulibError("the files that the notebook names are over the limit of 512 MiB.")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def _names(code: str, path: Path) -> bool:
    name, module = re.escape(path.name), re.escape(path.name.removesuffix(".py"))
    imported = rf"(from |import ([\w., ]*, *)?){module}\b"
    return bool(re.search(rf"""["'](\./)?{name}["'/]|{imported}""", code))


def _as_task(case: Case, files: dict[str, bytes], backend: str, timeout: float) -> Result:
    """Dask cannot stop a running task. It only marks one whose client has gone."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return _on_worker(case, files, backend, timeout, lambda: task.state == "cancelled")


def _on_worker(
    case: Case,
    files: dict[str, bytes],
    backend: str,
    timeout: float,
    abandoned: Callable[[], bool] = lambda: False,
) -> Result:
    try:
        backend = backend_name(None if backend == "auto" else backend)
    except BackendError as error:
        return Result("failed", str(error), backend, host=socket.gethostname())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpulib-")))
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        if backend == "cuda":  # one case a GPU, however many workers and threads see it
            lock = stack.enter_context(_lock_file(first_gpu()[1]))
            fcntl.flock(lock, fcntl.LOCK_EX)
        moved = replace(case, path=folder / case.path.name)
        return run_case(moved, backend, timeout, abandoned=abandoned)


def _lock_file(gpu: str) -> IO[bytes]:
    try:
        return cache_path("gpus", gpu).open("wb")
    except OSError:  # the cache is read-only
        return Path(tempfile.gettempdir(), f"gpulib-{os.getuid()}-{gpu}.lock").open("ab")
