"""Running cases on a Dask cluster whose workers share no files with this machine."""

import fcntl
import logging
import re
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from gpulib.faults import BackendError, GpulibError
from gpulib.notebook.cases import Case
from gpulib.notebook.runner import Result, first_gpu, run_case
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
                    task = partial(_on_worker, cases[key], companions(cases[key]), backend, timeout)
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
    """The files and folders beside a notebook that its code names, and the modules it imports."""
    code = "\n".join(cell.source for cell in case.notebook.cells if cell.cell_type == "code")
    code += repr(case.parameters)
    folder, files = case.path.parent, []
    for path in folder.glob("[!.]*"):
        name, module = re.escape(path.name), re.escape(path.name.removesuffix(".py"))
        if re.search(rf"""["'](\./)?{name}["'/]|(import|from) {module}\b""", code):
            files += [file for file in (path, *path.rglob("*")) if file.is_file()]
    if sum(file.stat().st_size for file in files) > MAX_COMPANION_BYTES:
        raise GpulibError("the files that the notebook names are over the limit of 512 MiB.")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def _on_worker(case: Case, files: dict[str, bytes], backend: str, timeout: float) -> Result:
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
            lock = stack.enter_context(cache_path("gpus", first_gpu()[1]).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        return run_case(replace(case, path=folder / case.path.name), backend, timeout)
