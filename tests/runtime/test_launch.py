"""Limits of a launch, compiling, the cache, memory, and the choice of back end."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpulib
from gpulib.runtime import compiler
from gpulib.runtime.backend import get_backend, gpu_problem

SOURCE = r"""
__global__ void staged(int* out, int last) {
    __shared__ int fixed[256];
    extern __shared__ int dynamic[];
    fixed[last % 256] = 1;
    dynamic[last] = 2;
    __syncthreads();
    *out = dynamic[last] + fixed[last % 256];
}
__global__ void __launch_bounds__(64) bounded() {}
__global__ void hungry(float* x) {
    float kept[150];
    #pragma unroll
    for (int i = 0; i < 150; i++) kept[i] = ((volatile float*)x)[i];
    #pragma unroll
    for (int i = 0; i < 150; i++) ((volatile float*)x)[i] = kept[149 - i];
}
"""


def python(code, **environment):
    command = [sys.executable, "-c", f"import gpulib; {code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("grid", "block", "error", "words"),
    [
        ((0,), (1,), ValueError, "grid.x is 0"),
        ((1, 65536), (1,), ValueError, "grid.y is 65536. It must be from 1 to 65535"),
        ((2**31,), (1,), ValueError, "grid.x"),
        ((1,), (1, 1, 65), ValueError, "block.z is 65"),
        ((1,), (64, 32), ValueError, "64 × 32 × 1 = 2048 threads is over the limit of 1024"),
        ((1,), (65,), ValueError, r"__launch_bounds__\(64\)"),
        ((2.5,), (1,), TypeError, "grid must be a whole number, not 2.5"),
        ((1, 1, 1, 1), (1,), ValueError, "one, two or three"),
    ],
)
def test_sizes_past_a_limit(grid, block, error, words):
    with pytest.raises(error, match=rf"bounded\(\): .*{words}"):
        gpulib.Kernel(SOURCE, "bounded")(grid, block, ())


def test_shared_memory_is_opted_in_to_up_to_the_limit():
    kernel, out = gpulib.Kernel(SOURCE, "staged"), gpulib.zeros(1, "int32")
    kernel(1, [1], (out, 15_000), shared_mem=60_004)
    assert out.get()[0] == 3
    with pytest.raises(ValueError, match=r"1,024 bytes of static \+ 300,000 of dynamic .* 301,024"):
        kernel((1,), (1,), (out, 0), shared_mem=300_000)


@pytest.mark.gpu
def test_too_many_registers_for_a_block():
    with pytest.raises(ValueError, match=r"1024 threads × \d+ registers each = .* 65,536"):
        gpulib.Kernel(SOURCE, "hungry")((1,), (1024,), (gpulib.zeros(150, "float32"),))


def test_a_launch_from_another_thread():
    kernel, out = gpulib.Kernel(SOURCE, "staged"), gpulib.zeros(1, "int32")
    kernel.compile()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(kernel, (1,), (1,), (out, 0), shared_mem=4).result()
    assert out.get()[0] == 3


def test_a_compile_error_shows_the_users_line():
    with pytest.raises(gpulib.CompileError, match=r"(?s)broken.cu\(2\).*x\[0\] = missing;"):
        gpulib.Kernel("__global__ void broken(int* x) {\n x[0] = missing;\n}", "broken").compile()
    with pytest.raises(gpulib.CompileError, match="no single __global__ function `stagde`"):
        gpulib.Kernel(SOURCE, "stagde").compile()
    with pytest.raises(gpulib.CompileError, match="--no-such-flag"):
        gpulib.Kernel(SOURCE, "staged", ["--no-such-flag"]).compile()


def test_the_cache_saves_a_compile_and_heals(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path))
    compiles = []
    real = compiler._run_compiler
    monkeypatch.setattr(compiler, "_run_compiler", lambda *args: compiles.append(1) or real(*args))
    first = compiler.compile_kernel(SOURCE, "bounded", "sm_80")
    assert compiler.compile_kernel(SOURCE, "bounded", "sm_80") == first
    assert len(compiles) == 1
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert compiler.compile_kernel(SOURCE, "bounded", "sm_80").ptx == first.ptx
    assert len(compiles) == 2


def test_an_edited_header_is_not_served_from_the_cache(tmp_path):
    source = '#include "value.h"\n__global__ void put(int* x) { *x = VALUE; }'
    for value in ("12345", "67890"):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert value in compiler.compile_kernel(source, "put", "compute_80", (f"-I{tmp_path}",)).ptx


def test_unified_memory_past_what_is_free_is_refused():
    with pytest.raises(MemoryError, match="unified allocation of .* is larger than the .* free"):
        gpulib.empty(4 * get_backend().free_memory(), "uint8", memory="unified")


def test_pickled_views_still_share_their_buffer():
    x = gpulib.asarray(np.arange(4), memory="unified")
    whole, part = pickle.loads(pickle.dumps((x, x[2:])))
    part[0] = 9
    assert (whole.get().tolist(), whole.memory) == ([0, 1, 9, 3], "unified")


def test_a_misspelt_back_end():
    assert "GPULIB_BACKEND is 'gpu'" in python("gpulib.zeros(1)", GPULIB_BACKEND="gpu").stderr


def test_cuda_without_a_gpu_says_why_and_auto_falls_back():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    refusal = python("gpulib.zeros(1)", GPULIB_BACKEND="cuda", **hidden).stderr
    assert "the cuda back end cannot run" in refusal and "NVIDIA driver" in refusal
    assert python("print(gpulib.backend_name())", GPULIB_BACKEND="", **hidden).stdout == "cpu\n"


def test_importing_touches_no_gpu():
    loaded = python("print(open('/proc/self/maps').read())").stdout
    assert "numpy" in loaded and "libcuda" not in loaded


@pytest.mark.gpu
def test_a_gpu_without_cupy_names_the_extra():
    assert gpu_problem() is None
    code = "import sys; sys.modules['cupy'] = None; print(gpulib.backend_name())"
    assert '"cuda1' in python(code, GPULIB_BACKEND="cuda").stderr
    fallback = python(code, GPULIB_BACKEND="auto")
    assert fallback.stdout == "cpu\n" and "extra" in fallback.stderr


GRID_WIDE = """
#include <cooperative_groups.h>
__global__ void mirror(int* x, int* y) {
    auto grid = cooperative_groups::this_grid();
    x[grid.thread_rank()] = grid.thread_rank();
    grid.sync();
    y[grid.thread_rank()] = x[grid.size() - 1 - grid.thread_rank()];
}"""


def test_a_cooperative_launch():
    kernel = gpulib.Kernel(GRID_WIDE, "mirror", enable_cooperative_groups=True)
    x, y = gpulib.empty(256, "int32"), gpulib.empty(256, "int32")
    pickle.loads(pickle.dumps(kernel))(4, 64, (x, y))
    assert y.tolist() == list(reversed(range(256)))


@pytest.mark.gpu
def test_a_cooperative_grid_must_fit():
    kernel = gpulib.Kernel(GRID_WIDE, "mirror", enable_cooperative_groups=True)
    with pytest.raises(ValueError, match=r"all its 100,000 blocks at once, but .* holds \d+ × \d+"):
        kernel(100_000, 256, (None, None))
