"""Facts about the user's libraries. Each probe imports one, and on a GPU launches a kernel with it.

A probe is given the driver's facts. It gives {} for a library that is not installed, and raises if
the import fails. After a launch it has `launch_error`, which is None if the result was right.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpulib.doctor.diagnosis import Facts, brief
from gpulib.doctor.wheels import installed


def cupy(driver: Facts) -> Facts:
    pattern = r"cupy(-(cuda|rocm|core)[\w-]*)?"
    builds = {name: version for name, version in installed().items() if re.fullmatch(pattern, name)}
    if not builds:
        return {}
    try:
        import cupy
    except Exception as error:
        return {"builds": builds, "error": brief(error)}
    return {"builds": builds} | _launch(driver, lambda: cupy.arange(64) ** 2)


def torch(driver: Facts) -> Facts:
    if not find_spec("torch"):
        return {}
    import torch

    def squares() -> Any:
        x = torch.arange(64.0, device="cuda")
        # cuBLAS and cuDNN come in wheels of their own, and load their parts only when used.
        x = x.diag() @ x
        return torch.conv1d(x.view(1, 1, 64), x.new_ones(1, 1, 1)).flatten().round()

    torch.backends.cudnn.allow_tf32 = False  # which would round the squares
    # As torch.utils.cpp_extension chooses. That module needs setuptools, which may be missing.
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    return _launch(driver, squares) | {
        "version": str(torch.__version__),
        "cuda": _numbers(torch.version.cuda) if torch.version.cuda else None,
        "targets": torch.cuda.get_arch_list(),
        "nvcc": nvcc,
        "nvcc_version": release(nvcc),
    }


def triton(driver: Facts) -> Facts:
    if not find_spec("triton"):
        return {}
    import triton

    def squares() -> Any:
        import torch

        from gpulib.doctor.triton_kernel import square

        x = torch.arange(64, dtype=torch.int32, device="cuda")
        square[(1,)](x)
        return x

    facts = {"version": triton.__version__} | _c_compiler() | _launch(driver, squares)
    if facts.get("launch_error"):
        facts |= _ptxas(Path(triton.__file__).parent, driver["capability"])
    return facts


def numba(driver: Facts) -> Facts:
    if not find_spec("numba"):
        return {}
    import numba

    def squares() -> Any:
        from numba import cuda

        @cuda.jit
        def square(x: Any) -> None:
            x[cuda.threadIdx.x] *= cuda.threadIdx.x

        x = cuda.to_device(np.arange(64))
        square[1, 64](x)
        return x.copy_to_host()

    facts = {"version": numba.__version__, "numba_cuda": installed().get("numba-cuda")}
    if facts["numba_cuda"]:
        import numba.cuda
    return facts | _launch(driver, squares)


def release(tool: str | None) -> list[int] | None:
    """The CUDA version of an nvcc or a ptxas, if it runs."""
    found = re.search(r"release (\d+\.\d+)", _run(tool, "--version")[1]) if tool else None
    return _numbers(found[1]) if found else None


def _launch(driver: Facts, squares: Callable[[], Any]) -> Facts:
    if "gpu" not in driver:
        return {}
    try:
        is_right = squares().tolist() == [i * i for i in range(64)]
    except Exception as error:
        return {"launch_error": brief(error)}
    return {"launch_error": None if is_right else "its result is wrong"}


def _c_compiler() -> Facts:
    """Triton builds each kernel's launcher from C, with this compiler and these headers."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler or not shutil.which(compiler):
        return {"compiler": None, "CC": os.environ.get("CC")}
    headers = sysconfig.get_path("include", "posix_prefix")
    flags = "-fsyntax-only", f"-I{headers}", "-include", "Python.h", "-xc", os.devnull
    worked, said = _run(compiler, *flags)
    complaint = next((line for line in said.splitlines() if "error" in line), said.strip())
    return {"compiler": compiler, "complaint": None if worked else complaint or "it failed"}


def _ptxas(package: Path, capability: list[int]) -> Facts:
    """The assembler that Triton takes for this card, if that does not know the card."""
    bundled, variable = package / "backends/nvidia/bin/ptxas", "TRITON_PTXAS_PATH"
    if capability[0] >= 10 and bundled.with_name("ptxas-blackwell").exists():
        bundled, variable = bundled.with_name("ptxas-blackwell"), "TRITON_PTXAS_BLACKWELL_PATH"
    ptxas = shutil.which(os.environ.get(variable, "")) or str(bundled)
    version = release(ptxas)
    if not version or "'sm_{}{}'".format(*capability) in _run(ptxas, "--help")[1]:
        return {}
    return {"unfit_ptxas": ptxas, "ptxas_version": version, "ptxas_variable": variable}


def _run(*command: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        return False, str(error)
    return done.returncode == 0, done.stdout + done.stderr


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]
