"""Facts about this machine's CUDA. Each probe has a process of its own, as a broken one crashes."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gpulib.array import asarray
from gpulib.faults import CompileError
from gpulib.isolation import lifeline
from gpulib.isolation.isolate import isolate
from gpulib.runtime.backend import backend_name, driver_version, get_backend
from gpulib.runtime.compiler import compile_kernel, nvrtc_version
from gpulib.runtime.kernel import Kernel

Facts = dict[str, Any]  # {"error": why} from a probe that failed

HEADERS = ("cuda_fp16.h", "mma.h", "cuda/std/type_traits")
_LIMIT = 120  # seconds for one probe


def survey() -> dict[str, Facts]:
    with ThreadPoolExecutor(len(_PROBES)) as pool:
        return dict(zip(_PROBES, pool.map(_ask, _PROBES), strict=True))


def _ask(name: str) -> Facts:
    with tempfile.TemporaryDirectory(prefix="gpulib-") as scratch:
        answer = Path(scratch, "answer.json")
        # A cached kernel would prove nothing, and the user's IPython history is not ours to add to.
        settings = {"GPULIB_CACHE": scratch, "IPYTHONDIR": scratch, "GPULIB_SPARE": "0"}
        process = lifeline.spawn(
            [sys.executable, "-P", "-m", __name__, name, str(answer)],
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


def _driver() -> Facts:
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return {"status": "absent"}
    if status:
        return {"status": status.name, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
    _, device = driver.cuDeviceGet(0)

    def ask(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.cuDeviceGetAttribute(attribute, device)[1]

    return {
        "status": "ready",
        "version": driver_version(),
        "gpu": driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode(),
        "capability": [ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR")],
        "managed": bool(ask("MANAGED_MEMORY")),
        "concurrent": bool(ask("CONCURRENT_MANAGED_ACCESS")),
        "pageable": bool(ask("PAGEABLE_MEMORY_ACCESS")),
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


def _cupy() -> Facts:
    builds = {
        package.name: package.version
        for package in importlib.metadata.distributions()
        if re.fullmatch(r"cupy([-_](cuda|rocm|core)[\w-]*)?", package.name or "")
    }
    try:
        if builds:
            importlib.import_module("cupy")
    except Exception as error:
        return {"builds": builds, "import_error": _brief(error)}
    return {"builds": builds}


def _nvcc() -> Facts:
    nvcc = shutil.which("nvcc")
    said = subprocess.check_output([nvcc, "--version"], encoding="utf-8") if nvcc else ""
    release = re.search(r"release (\d+)\.(\d+)", said)
    return {"version": release and [int(release[1]), int(release[2])]}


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


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


_PROBES: dict[str, Callable[[], Facts]] = {
    "driver": _driver,
    "nvrtc": _nvrtc,
    "cupy": _cupy,
    "nvcc": _nvcc,
    "cupti": _cupti,
    "isolation": _isolation,
    "kernel": _kernel,
}

if __name__ == "__main__":
    try:
        found = _PROBES[sys.argv[1]]()
    except Exception as error:
        found = {"error": _brief(error)}
    Path(sys.argv[2]).write_text(json.dumps(found), encoding="utf-8")
