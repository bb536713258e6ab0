"""Whole CUDA programs, and libraries that Python loads with ctypes."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from adapter_tools import python

from gpulib.adapters.cudart import binaries, toolkit
from gpulib.runtime.backend import get_backend
from gpulib.runtime.compilers.nvcc import find_nvcc

HERE = Path(__file__).parent
MISTAKES = {
    "overrun": "just past the end of `data`",
    "race": "with no __syncthreads() between them",
    "unread_launch": "block.x is 2048",
    "long_copy": "allocation of 256 bytes, made at mistakes.cu:29. 512 bytes",
    "swapped": "is a host pointer, and not device memory",
    "long_memset": "byte 4 of a device allocation",
    "long_symbol": "of 16 bytes",
    "host_free": "cudaFree got a host pointer",
    "inner_free": "cudaFree got byte 4 of",
    "double_free": "freed at mistakes.cu:42",
    "late_copy": "freed at mistakes.cu:42",
}


def gpulib(folder, *args, **environment):
    return python(folder, "-m", "gpulib", *args, **environment)


def line_of(mistake, file="mistakes.cu"):
    lines = enumerate((HERE / file).read_text().splitlines(), 1)
    return next(number for number, line in lines if line.endswith(f"// {mistake}"))


def test_the_runtimes_answers():
    run = gpulib(HERE, "run", "calls.cu", "--", "3")
    assert run.stdout == (HERE / "calls.txt").read_text(), run.stderr
    assert run.returncode == 3 and "failed, with status 3" in run.stderr


@pytest.mark.gpu
def test_a_gpu_gives_the_same_answers():
    run = python(HERE, "-c", "import gpulib; gpulib.run_main('calls.cu')")
    assert run.stdout == (HERE / "calls.txt").read_text(), run.stderr


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_a_fault_at_its_line(mistake):
    run = gpulib(HERE, "run", "mistakes.cu", "--", mistake)
    assert run.returncode == 1
    assert run.stderr.splitlines()[1].split()[0] == f"mistakes.cu:{line_of(mistake)}", run.stderr
    assert MISTAKES[mistake] in run.stderr
    if mistake == "overrun":
        assert "n = 64, i = 64" in run.stderr
        assert f"launched at mistakes.cu:{line_of('unread_launch')}" in run.stderr


def test_a_right_program_is_clean():
    run = gpulib(HERE, "run", "mistakes.cu", "--", "none")
    assert (run.returncode, run.stdout) == (0, "done\n") and "warning" not in run.stderr


@pytest.mark.parametrize("missing", ["fill", "event", "upload"])
def test_a_missing_wait_is_a_race(missing):
    run = gpulib(HERE, "run", "streams.cu", "--", missing)
    assert run.returncode == 1 and run.stderr.startswith("race"), run.stderr
    assert f"launched at streams.cu:{line_of(missing, 'streams.cu')}" in run.stderr


def test_a_blocking_stream_is_waited_for_only_by_the_legacy_default_one():
    assert gpulib(HERE, "run", "streams.cu", "--", "none").returncode == 0
    flags = {"NVCC_APPEND_FLAGS": "--default-stream per-thread"}
    run = gpulib(HERE, "run", "streams.cu", "--", "none", **flags)
    assert f"launched at streams.cu:{line_of('none', 'streams.cu')}" in run.stderr


def test_what_is_not_served_is_refused_by_name():
    run = gpulib(HERE, "run", "mistakes.cu", "--", "graph")
    assert run.returncode == 2
    assert "mistakes.cu:40: cudaStreamBeginCapture is not served" in run.stderr


@pytest.mark.parametrize(
    "code, words",
    [
        ("int main() { oops; }", 'identifier "oops" is undefined'),
        ("__global__ void alone() {}", "has no main()"),
        ("#include <cuda.h>\nint main() { cuInit(0); }", "cuInit, which"),
    ],
    ids=["error", "no main", "driver"],
)
def test_a_file_that_cannot_be_built(tmp_path, code, words):
    (tmp_path / "it.cu").write_text(code)
    run = gpulib(tmp_path, "run", "it.cu")
    assert run.returncode == 2 and words in run.stderr


def test_a_programs_reproducer_holds_its_bug(tmp_path):
    (tmp_path / "it.cu").write_text((HERE / "mistakes.cu").read_text())
    run = gpulib(tmp_path, "triage", "it.cu", "--", "long_copy", GPULIB_BACKEND="cpu")
    assert run.returncode == 1 and f"it.cu:{line_of('long_copy')}" in run.stdout, run.stderr
    assert "gpulib run it.cu -- long_copy" in (tmp_path / "triage/report.md").read_text()
    notebook = json.loads((tmp_path / "triage/repro.ipynb").read_text())
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    code = "\n".join(cell for cell in cells if re.search("files =|run_script", cell))
    code = f"import gpulib\n{code}\nassert not outcome.fault, outcome.fault.kind"
    assert "AssertionError: illegal_address" in python(tmp_path, "-c", code).stderr
    mended = python(tmp_path, "-c", code.replace("device, 512,", "device, 256,"))
    assert mended.returncode == 0, mended.stderr


def test_a_crash_on_the_host_names_no_file_that_the_user_lacks(tmp_path):
    (tmp_path / "it.cu").write_text("int main() { int* x; cudaMalloc(&x, 4); return *x; }")
    run = gpulib(tmp_path, "triage", "it.cu", "--budget", "0", GPULIB_BACKEND="cpu")
    assert "crash" in run.stdout and "a pointer from `cudaMalloc`" in run.stdout, run.stdout
    assert "it.cu.py" not in run.stdout


LIBRARY = """
__global__ void fill(int* x) { x[threadIdx.x] = 1; }
extern "C" void launch(int threads) {
  int* x;
  cudaMalloc(&x, 32);
  fill<<<1, threads>>>(x);
}
"""
BUILD = [find_nvcc(), "-shared", "-Xcompiler=-fPIC", "it.cu", "-o", "it.so"]
BUILD.append(f"-L{toolkit.runtime_library().parent}")


def test_a_library_that_the_program_builds_is_served(tmp_path):
    (tmp_path / "main.py").write_text(
        f"import ctypes, os, subprocess\nopen('it.cu', 'w').write('''{LIBRARY}''')\n"
        f"subprocess.run({BUILD!r}, check=True)\nlibrary = ctypes.CDLL('./it.so')\n"
        "os.remove('it.cu'), os.remove('it.so')\nlibrary.launch(0)\n"
    )
    run = gpulib(tmp_path, "run", "main.py")
    assert run.returncode == 1 and "`it.so` was built for the emulator" in run.stderr
    assert re.search(r"launch_error .* `fill`\n  main.py:7   fill<<<", run.stderr), run.stderr


SHARED = ["-cudart=none", f"-Xlinker={toolkit.runtime_library()},-rpath,{BUILD[-1][2:]}"]
CTYPES = "import ctypes\nlibrary = ctypes.CDLL('./it.so')"
CFFI = "import cffi; f = cffi.FFI(); f.cdef('void launch(int);')\nlibrary = f.dlopen('./it.so')"


@pytest.mark.parametrize(
    "flags, loads",
    [([], CTYPES), (SHARED, CTYPES), ([*SHARED, "-Xcompiler=-fno-plt"], CFFI)],
    ids=["static", "shared", "no plt"],
)
def test_a_prebuilt_library_loads_and_is_refused_when_used(tmp_path, flags, loads):
    (tmp_path / "it.cu").write_text(LIBRARY)
    subprocess.run(BUILD + flags, cwd=tmp_path, check=True)
    (tmp_path / "main.py").write_text(f"{loads}\nprint('loaded')\nlibrary.launch(8)\n")
    run = gpulib(tmp_path, "run", "main.py")
    assert (run.returncode, run.stdout) == (2, "loaded\n")
    assert "main.py:4: the prebuilt CUDA library ./it.so" in run.stderr
    # Triage on a GPU takes its kernels from there.
    assert any(".entry _Z4fillPi(" in ptx for ptx in binaries.ptx_of_library(f"{tmp_path}/it.so"))


@pytest.mark.gpu
@pytest.mark.parametrize("mistake", ["overrun", "race", "unread_launch", "long_copy", "host_free"])
def test_triage_names_a_mistake_on_a_gpu(tmp_path, mistake):
    run = gpulib(HERE, "triage", "mistakes.cu", "--out", tmp_path / "out", "--", mistake)
    assert run.returncode == 1 and f"mistakes.cu:{line_of(mistake)} " in run.stdout, run.stdout


FALLS_BACK = """
#include <cstdio>
__global__ void idle() {}
int main() {
  cudaError_t error = cudaLaunchCooperativeKernel((void*)idle, 200, 1024, nullptr);
  puts(cudaGetErrorName(error));
  puts(cudaGetErrorName(cudaLaunchKernel((void*)idle, 1, 1, nullptr, 70000)));
  cudaGetLastError();
  return cudaDeviceSynchronize();
}
"""


def test_a_launch_that_does_not_fit_returns_its_error(tmp_path):
    (tmp_path / "main.cu").write_text(FALLS_BACK)
    run = gpulib(tmp_path, "run", "--gpu", "t4", "main.cu")
    errors = ["cudaErrorCooperativeLaunchTooLarge", "cudaErrorInvalidValue"]
    assert (run.returncode, run.stdout.split()) == (0, errors), run.stderr
    assert "limit of 40 on a T4" in run.stderr and "(--gpu a100 or h100)" in run.stderr
    assert "has not opted in to more" in run.stderr


WGMMA = """
__global__ void fenced(int* x, int at) {
  asm volatile("wgmma.fence.sync.aligned;");
  __shared__ int tile[128];
  tile[threadIdx.x] = at;
  x[threadIdx.x] = tile[at - threadIdx.x];
}
int main() {
  int* x;
  cudaMalloc(&x, 512);
  fenced<<<1, 128>>>(x, 127);
  return cudaDeviceSynchronize();
}
"""


def test_a_program_has_wgmma_on_an_h100_and_so_has_its_debug_build(tmp_path):
    (tmp_path / "main.cu").write_text(WGMMA)
    run = gpulib(tmp_path, "run", "--gpu", "h100", "main.cu")
    assert "race in kernel `fenced`" in run.stderr and "at = 127" in run.stderr, run.stderr


@pytest.mark.gpu
def test_a_program_with_wgmma_is_triaged_on_an_h100(tmp_path):
    if get_backend().arch != "sm_90":
        pytest.skip("needs an H100 or an H200")
    (tmp_path / "main.cu").write_text(WGMMA)
    run = gpulib(tmp_path, "triage", "main.cu", "--budget", "10")
    assert "race in kernel `fenced`" in run.stdout, run.stdout + run.stderr
