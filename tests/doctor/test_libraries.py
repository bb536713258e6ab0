"""Broken installs of the user's libraries. In each a program fails, and doctor must say why.

The driver's facts are given, so that no GPU is needed. A CUDA build of PyTorch takes gigabytes, so
a stand-in takes its place, with the errors that version 2.5.1+cu124 gives.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from notebook_tools import run

from gpulib.doctor import diagnose_error, libraries, probes, versions
from gpulib.runtime.compilers.nvcc import find_nvcc

TOO_OLD = "The NVIDIA driver on your system is too old (found version 11080)."
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"
USE_TORCH = "import torch; torch.arange(4, device='cuda')"
BUILD_LAUNCHER = """
from triton.runtime.build import compile_module_from_src
compile_module_from_src("#include <Python.h>", "launcher")
"""

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    """What the driver's probe finds. A test may change it."""
    facts = {"status": "ready", "version": [13, 0], "gpu": "H100", "capability": [9, 0]}
    ask = probes.ask
    monkeypatch.setattr(probes, "ask", lambda name, of: ask(name, of) if of else facts)
    return facts


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of packages in front of the installed ones, here and in children."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def cuda_torch(site, error, targets=("sm_75", "sm_80", "sm_90")):
    (site / "torch.py").write_text(f"""
from types import SimpleNamespace as Names
__version__, version, backends = "2.5.1+cu124", Names(cuda="12.4"), Names(cudnn=Names())
cuda = Names(get_arch_list=lambda: {list(targets)})
def arange(*args, device):
    raise RuntimeError({error!r})
""")


def error_of(program, folder):
    done = run([sys.executable, "-c", program], folder)
    assert done.returncode != 0
    return done.stderr


def rows(*names):
    return {found.check: found for found in libraries.judge(probes.survey(names))}


def assert_says(found, verdict, *words):
    assert found.verdict == verdict
    assert [word for word in words if word not in f"{found.finding} {found.cure}"] == [], found


def test_a_cpu_only_pytorch_is_a_problem_only_with_a_gpu(driver, tmp_path):
    if not find_spec("torch") or not importlib.metadata.version("torch").endswith("+cpu"):
        pytest.skip("needs a CPU-only PyTorch")
    error = error_of(USE_TORCH, tmp_path)
    assert_says(diagnose_error(error), "warning", "CPU-only", "H100", "--torch-backend=auto")
    del driver["gpu"]
    assert diagnose_error(error) is None


def test_a_pytorch_for_a_newer_cuda_than_the_drivers(driver, site):
    driver["version"] = [11, 8]
    cuda_torch(site, TOO_OLD, targets=())
    found = diagnose_error(error_of(USE_TORCH, site))
    assert_says(found, "broken", "for CUDA 12.4", "up to 11.8", "Update the driver")


@pytest.mark.parametrize(
    ("card", "targets", "words"),
    [
        ([12, 0], ["sm_80", "sm_90"], ["sm_120", "sm_80 sm_90", "newer build"]),
        ([6, 1], ["sm_75", "compute_90"], ["sm_61", "older CUDA"]),
        ([10, 3], ["sm_90", "sm_100a"], ["sm_103"]),
        ([8, 9], ["sm_86"], ["cannot run a kernel", NO_IMAGE]),  # so that is not the cause
        ([12, 0], ["compute_90"], ["cannot run a kernel"]),
    ],
)
def test_a_pytorch_without_the_cards_architecture(card, targets, words, driver, site):
    driver["capability"] = card
    cuda_torch(site, NO_IMAGE, targets)
    assert_says(diagnose_error(error_of(USE_TORCH, site)), "broken", *words)


def test_a_full_gpu_is_no_reason_to_reinstall(site):
    cuda_torch(site, "CUDA error: out of memory")
    assert "nvidia-smi" in rows("torch")["torch"].cure


def test_an_nvcc_that_does_not_match_pytorch(site, monkeypatch):
    if not find_spec("torch"):
        pytest.skip("needs PyTorch")
    monkeypatch.setenv("CUDA_HOME", str(Path(find_nvcc()).parents[1]))
    check_as_a_build_does = """
import os, torch.utils.cpp_extension as extension, torch
torch.version.cuda, extension.CUDA_HOME = "12.4", os.environ["CUDA_HOME"]
extension._check_cuda_version("g++", "12")
"""
    error = error_of(check_as_a_build_does, site)
    cuda_torch(site, NO_IMAGE)
    assert_says(diagnose_error(error), "warning", "from CUDA 13.", "Toolkit 12.4", "CUDA_HOME")


def wheel(site, name, version, requires=(), files=()):
    folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (folder / "METADATA").write_text("\n".join(fields))
    (folder / "RECORD").write_text("".join(f"{file},,\n" for file in files))


def shared_library(file, code, *flags):
    file.parent.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{file.name}", "-o", file, "-xc", "-"]
    subprocess.run([*command, "-xnone", *flags], input=code, text=True, check=True)


@needs_gcc
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("old", ["mixed", "has 12.1.105", 'pip install "nvidia-nvjitlink-cu12==12.4.127"']),
        ("old, by the toolkit", ["torch 2.5.1 needs nvidia-nvjitlink-cu12==12.4.127"]),
        ("old, unpinned", ["pip install --upgrade nvidia-nvjitlink-cu12"]),
        ("missing", ["are missing", "has none", "pip install"]),
        ("hidden", ["system/libnvJitLink.so.12 is loaded", "out of LD_LIBRARY_PATH"]),
        ("overwritten", ["overwrite each other's libnvJitLink.so.12", "pip uninstall"]),
    ],
)
def test_nvidias_wheels_of_mixed_versions(mistake, words, site, monkeypatch):
    """As with the real ones, cuSPARSE 12.4 needs a symbol that nvJitLink 12.1 lacks."""
    name, file, sparse = "nvidia-nvjitlink-cu12", "lib/libnvJitLink.so.12", site / "libcusparse.so"
    shared_library(site / file, "int __nvJitLinkComplete_12_4;")
    code = "extern int __nvJitLinkComplete_12_4; int f() { return __nvJitLinkComplete_12_4; }"
    shared_library(sparse, code, site / file, f"-Wl,--enable-new-dtags,-rpath,{site}/lib")
    (site / "torch.py").write_text(f"import ctypes; ctypes.CDLL({str(sparse)!r})")
    assert run([sys.executable, "-c", "import torch"], site).returncode == 0

    requirement = name if mistake == "old, unpinned" else f"{name}==12.4.127"
    if mistake == "old, by the toolkit":
        wheel(site, "cuda-toolkit", "12.4", [f"{requirement}; extra == 'nvjitlink'"])
        requirement = "cuda-toolkit[nvjitlink]==12.4"
    wheel(site, "torch", "2.5.1", [requirement])
    if mistake == "missing":
        (site / file).unlink()
    else:
        wheel(site, name, "12.1.105" if "old" in mistake else "12.4.127", files=[file])
        old = "system/libnvJitLink.so.12" if mistake == "hidden" else file
        shared_library(site / old, "int __nvJitLinkComplete_12_1;")
    if mistake == "hidden":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(site / "system"), prepend=os.pathsep)
    if mistake == "overwritten":
        wheel(site, "nvidia-nvjitlink-cu11", "11.8", files=[file])

    assert_says(diagnose_error(error_of("import torch", site)), "broken", *words)
    assert_says(rows("torch")["torch"], "broken", "does not import", *words)


@needs_triton
@pytest.mark.parametrize("variable", ["PATH", "CC"])
def test_triton_with_no_c_compiler(variable, driver, site, monkeypatch):
    cuda_torch(site, NO_IMAGE)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, str(site / "nothing"))
    error = error_of(BUILD_LAUNCHER, site)
    assert_says(diagnose_error(error), "broken", "no C compiler", variable, "build-essential")
    del driver["gpu"]  # the emulator needs none
    assert diagnose_error(error).verdict == "warning"


@needs_triton
@needs_gcc
def test_triton_with_no_python_h(site, monkeypatch):
    cuda_torch(site, NO_IMAGE)
    (site / "home").mkdir()
    (site / "home" / sys.platlibdir).symlink_to(Path(sys.base_prefix, sys.platlibdir))
    monkeypatch.setenv("PYTHONHOME", str(site / "home"))  # this Python, without its headers
    error = error_of(BUILD_LAUNCHER, site)
    assert "Python.h" in error
    assert_says(diagnose_error(error), "broken", "Python.h is missing", "apt install python3.")


@needs_triton
@needs_gcc
def test_triton_with_a_ptxas_too_old_for_the_card(driver, site, monkeypatch):
    cuda_torch(site, NO_IMAGE)
    driver |= {"gpu": "GB10", "capability": [12, 1]}
    assert "through PyTorch" in rows("torch", "triton")["triton"].finding
    older = Path(find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(older))
    compile_for_the_card = """
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, compile
from gpulib.doctor.triton_kernel import square
compile(ASTSource(square, {"x": "*i32"}), GPUTarget("cuda", 121, 32))
"""
    found = diagnose_error(error_of(compile_for_the_card, site))
    assert_says(found, "broken", str(older), "GB10", "12.1", "Set TRITON_PTXAS_BLACKWELL_PATH")


def test_a_library_that_crashes_or_does_not_import(site):
    (site / "torch.py").write_text("import os; os.abort()")
    (site / "triton.py").write_text("raise ImportError('half installed')")
    (site / "numba.py").write_text("raise ImportError('Numba needs NumPy 2.0 or less')")
    found = rows("torch", "triton")
    assert_says(found["torch"], "broken", "does not import", "status -6")
    assert_says(found["triton"], "broken", "half installed")
    assert "--upgrade numba" in diagnose_error(error_of("import numba", site)).cure


def test_absent_libraries_are_no_problem(site):
    hide = "import sys; sys.modules.update(torch=None, triton=None, numba=None)"
    (site / "sitecustomize.py").write_text(hide)
    for found in rows("torch", "triton", "numba").values():
        assert_says(found, "ok", "is not installed")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "ImportError: ops.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
        "dlerror: libcudart.so.11.0: cannot open shared object file\nKeyError: 'loss'",
    ],
)
def test_other_errors_start_no_process(text, monkeypatch):
    monkeypatch.delattr(probes, "ask")
    assert diagnose_error(text) is None


def test_a_reports_versions(site):
    wheel(site, "cupy-cuda11x", "13.0")
    wheel(site, "unused", "1")
    found = versions(["cupy"], on_gpu=False)
    assert found["cupy-cuda11x"] == "13.0" and {"Python", "numpy", "NVRTC"} <= found.keys()
    assert not {"unused", "GPU"} & found.keys()
