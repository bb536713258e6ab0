"""What triage on a GPU learns of a library that is built for one. No GPU is needed for that."""

import os
import shutil
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from gpulib.adapters.cudart import binaries, host_lines, toolkit
from gpulib.adapters.cudart.host_lines import Library
from gpulib.capture.launch import CapturedLaunch
from gpulib.capture.memory import Region
from gpulib.capture.replay import Sample, replay_samples
from gpulib.faults import CheckOptions, Fault
from gpulib.runtime.compilers.nvcc import find_nvcc
from gpulib.watch import cpp, cpp_errors, cupti, refusal

pytestmark = pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")

SOURCE = """namespace {
__global__ void reverse(float* x) {
  __shared__ float tile[WIDTH];
  tile[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = tile[WIDTH - 1 - threadIdx.x];
}
}
void launch(float* x) { reverse<<<1, WIDTH>>>(x); }
void fetch(float* to, float* x) { cudaMemcpy(to, x, 4 * WIDTH, cudaMemcpyDefault); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "it.cu").write_text(SOURCE)
    flags = "-shared -Xcompiler -fPIC --define-macro WIDTH=64 -arch sm_80"
    flags += f" -L{toolkit.runtime_library().parent}"
    rule = f"rule cuda\n  command = {find_nvcc()} {flags} $in -o $out\n"
    (folder / "build.ninja").write_text(f"{rule}build it.so: cuda {folder}/it.cu\n")
    subprocess.run(["ninja"], cwd=folder, check=True)
    return Library(str(folder / "it.so"), 0)


@pytest.fixture(autouse=True)
def followed(monkeypatch):
    monkeypatch.setattr(host_lines, "followed", {})


def symbol_in(library):
    (ptx,) = binaries.ptx_of_library(library.path)
    return ptx.partition(".entry ")[2].partition("(")[0]


def replayed(code):
    address = 0x7F00_0000_0000
    region = Region(address, 256, np.zeros(256, "u1"))
    launch = CapturedLaunch((1, 1, 1), (64, 1, 1), 0, struct.pack("Q", address), [], {}, [region])
    return replay_samples([Sample(code, launch, (), 1)], CheckOptions(), 60).fault


def test_a_launch_is_replayed_from_the_source_that_ninja_built(library):
    fault = replayed(cpp.code_of(library, symbol_in(library), ()))
    assert (fault.kind, fault.kernel, fault.cuda_line.number) == ("race", "reverse", 5)


def test_or_else_from_the_ptx_in_the_library(library, tmp_path):
    moved = Library(shutil.copy(library.path, tmp_path), 0)
    host_lines.follow(moved)
    os.remove(moved.path)  # as one that was built in a temporary folder is
    code = cpp.code_of(moved, symbol_in(library), ())
    assert code.source.compiler is None and replayed(code).kind == "race"


@pytest.fixture
def listening(library, monkeypatch):
    """CppErrors, its handlers by CUPTI's numbers, and the libraries that seem to be calling."""
    handlers, calling = {}, [library]
    monkeypatch.setattr(
        cupti, "listen", lambda keys, call: handlers.update(dict.fromkeys(keys, call))
    )
    monkeypatch.setattr(cpp, "calling_libraries", lambda: calling)
    errors = cpp_errors.CppErrors()
    errors.on_load(*library)
    return errors, handlers, calling


def test_a_bad_copy_has_its_line_in_a_library_without_lines(listening):
    errors, handlers, _ = listening
    copy = cupti.RUNTIME + 31
    handlers[copy](copy, SimpleNamespace(returned=1, status=[1], api=b"cudaMemcpy"))
    assert (errors.fault.kind, errors.fault.cuda_line.number) == ("illegal_address", 9)


@pytest.mark.parametrize("reader", [None, "the launcher", "another library"])
def test_a_refused_launch_is_a_fault_unless_its_launcher_asks(library, listening, reader):
    errors, handlers, calling = listening
    errors.on_rejection(Fault("launch_error", "too wide"), symbol_in(library))
    if reader:
        calling[0] = library if reader == "the launcher" else Library("libtorch_cuda.so", 0)
        get_last_error = cupti.RUNTIME + 10
        handlers[get_last_error](get_last_error, SimpleNamespace(returned=1, status=[1]))
    if reader == "the launcher":
        assert errors.fault is None
    else:
        assert (errors.fault.kind, errors.fault.cuda_line.number) == ("launch_error", 8)


def test_a_refused_launch_is_explained_from_the_functions_attributes(monkeypatch):
    attributes = {"MAX_THREADS_PER_BLOCK": 1024, "MAX_DYNAMIC_SHARED_SIZE_BYTES": 49_152}
    monkeypatch.setattr(refusal, "_attribute", lambda function, name: attributes.get(name, 0))
    call = cupti.KernelLaunch(sizes=cupti.Sizes((1, 1, 70_000), (32, 1, 1)))
    assert refusal.explain("add", call, 1) == "add(): grid.z is 70000. It must be from 1 to 65535."
