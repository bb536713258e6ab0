"""Facts about this machine's CUDA. Each probe has a process of its own, as a broken one crashes."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gpulib.array import asarray
from gpulib.doctor import library_probes
from gpulib.doctor.diagnosis import Facts, brief
from gpulib.faults import CompileError
from gpulib.isolation import lifeline
from gpulib.isolation.isolate import isolate
from gpulib.runtime.backend import backend_name, driver_version, get_backend
from gpulib.runtime.compiler import compile_kernel, nvrtc_version
from gpulib.runtime.kernel import Kernel

HEADERS = ("cuda_fp16.h", "mma.h", "cuda/std/type_traits")
_LIMIT = 120  # seconds for one probe
# A cached kernel would prove nothing, and the user's IPython history is not ours to add to.
_FOLDERS = "GPULIB_CACHE", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "IPYTHONDIR"


def survey(names: Iterable[str] | None = None) -> dict[str, Facts]:
    """The driver's facts, and those of the probes named, or else of all."""
    driver = ask("driver", {})
    wanted = [*_PROBES, *_LIBRARY_PROBES] if names is None else names
    others = [name for name in wanted if name != "driver"]
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda name: ask(name, driver), others)
        return {"driver": driver} | dict(zip(others, answers, strict=True))


def ask(name: str, driver: Facts) -> Facts:
    with tempfile.TemporaryDirectory(prefix="gpulib-") as scratch:
        answer = Path(scratch, "answer.json")
        settings = dict.fromkeys(_FOLDERS, scratch) | {"GPULIB_SPARE": "0"}
        code = f"from {__name__} import main; main()"
        process = lifeline.spawn(
            [sys.executable, "-P", "-c", code, name, json.dumps(driver), str(answer)],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        try:
            last_words = process.communicate(timeout=_LIMIT)[0].strip().rpartition("\n")[2]
        except subprocess.TimeoutExpired:
            return {"error": f"no answer within {_LIMIT} seconds"}
        finally:
            status = lifeline.kill(process)
        if answer.exists():
            return json.loads(answer.read_bytes())
        return {"error": f"it crashed with status {status}. {last_words}".strip()}


def driver_facts() -> Facts:
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return {"status": "absent"}
    if status:
        return {"status": status.name, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
    _, device = driver.cuDeviceGet(0)

    def read(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.cuDeviceGetAttribute(attribute, device)[1]

    return {
        "status": "ready",
        "version": driver_version(),
        "gpu": driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode(),
        "capability": [read("COMPUTE_CAPABILITY_MAJOR"), read("COMPUTE_CAPABILITY_MINOR")],
        "managed": bool(read("MANAGED_MEMORY")),
        "concurrent": bool(read("CONCURRENT_MANAGED_ACCESS")),
        "pageable": bool(read("PAGEABLE_MEMORY_ACCESS")),
    }


def _nvrtc() -> Facts:
    from cuda.bindings import nvrtc

    facts = {"version": nvrtc_version(), "targets": list(nvrtc.nvrtcGetSupportedArchs()[1])}
    failures = {}
    for header in HEADERS:
        try:
            compile_kernel(f"#include <{header}>\n__global__ void k() {{}}", "k", "compute_80")
        except CompileError as error:
            failures[header] = str(error).partition("error: ")[2].partition("\n")[0]
    return facts | {"bad_headers": failures}


def _nvcc() -> Facts:
    return {"version": library_probes.release(shutil.which("nvcc"))}


def _cupti() -> Facts:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib("cupti")
    except DynamicLibNotFoundError:
        return {"found": False}
    return {"found": True}


def _isolation() -> Facts:
    """A worker, started from an IPython shell, as a notebook would start it."""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.user_ns["isolate"] = isolate
    shell.run_cell("outcome = isolate(lambda: 1 / 0)", store_history=True).raise_error()
    line = shell.user_ns["outcome"].fault.python_line
    return {"ipython": importlib.metadata.version("ipython"), "right": line.file.startswith("cell")}


def _kernel() -> Facts:
    backend = backend_name()
    x = asarray(np.arange(64, dtype="int32"))
    Kernel("__global__ void square(int* x) { x[threadIdx.x] *= threadIdx.x; }", "square")(
        1, 64, (x,)
    )
    right = np.array_equal(x.get(), np.arange(64) ** 2)
    return {"backend": backend, "device": get_backend().device_name, "right": right}


_PROBES: dict[str, Callable[[], Facts]] = {
    "driver": driver_facts,
    "nvrtc": _nvrtc,
    "nvcc": _nvcc,
    "cupti": _cupti,
    "isolation": _isolation,
    "kernel": _kernel,
}
_LIBRARY_PROBES: dict[str, Callable[[Facts], Facts]] = {
    "cupy": library_probes.cupy,
    "torch": library_probes.torch,
    "triton": library_probes.triton,
    "numba": library_probes.numba,
}


def main() -> None:
    """The child's side of `ask`."""
    name, driver, answer = sys.argv[1:]
    try:
        found = _PROBES[name]() if name in _PROBES else _LIBRARY_PROBES[name](json.loads(driver))
    except Exception as error:
        found = {"error": brief(error)}
    Path(answer).write_text(json.dumps(found), encoding="utf-8")
