"""Modules, their variables, and whole .cu files."""

import pickle

import numpy as np
import pytest

import gpulib
from gpulib.runtime import compiler
from gpulib.runtime.compilers import nvcc

SOURCE = """
struct Mixed { int a; float b; };
__constant__ float weights[2][3] = {{1, 2, 3}, {4, 5, 6}};
__device__ float4 corners[2];
__device__ Mixed mixed;
namespace tally { __device__ int calls; }
static __device__ double hidden = 0.5;

extern "C" __global__ void weigh(float* out) { *out = weights[1][2] + hidden++; tally::calls++; }
__global__ void count(int* out) { *out = tally::calls; }
template <class T> __global__ void put(T* out) { *out = weights[0][0]; }
__global__ void twin(int*) {}
__global__ void twin(float*) {}
"""

PROGRAM = """\
#include <cstdio>
#include <vector>
#include "shift.cuh"
// Größe: any encoding may stand in a comment
__constant__ int step = 1;
template <class T, int N> __global__ void forward(T* x) {
    x[threadIdx.x] = N * shifted(x, step);
}
namespace { __global__ void clear(int* x) { *x = 0; } }
int main() {
    std::vector<float> host(4);
    forward<double, 1><<<1, 4>>>(nullptr);
    clear<<<1, 1>>>(nullptr);
    printf("%zu", host.size());
}
"""
HEADER = """\
template <class T> __device__ T shifted(T* x, int by) {
    return x[4 * by + threadIdx.x];
}
"""


@pytest.fixture
def module():
    return gpulib.Module(SOURCE, name_expressions=["put<double>"])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    try:
        nvcc.find_nvcc()
    except gpulib.CompileError:
        pytest.skip("needs nvcc")
    folder = tmp_path_factory.mktemp("project") / "José's $HOME, (1)"
    folder.mkdir()
    (folder / "shift.cuh").write_text(HEADER)
    (folder / "net.cu").write_bytes(PROGRAM.replace("\n", "\r\n").encode("latin-1"))
    return folder / "net.cu"


def result(kernel, dtype):
    out = gpulib.zeros(1, dtype)
    kernel(1, 1, (out,))
    return out.item()


def test_kernels_share_their_modules_variables(module):
    module.get_global("weights")[1, 2] = 10
    assert result(module.get_function("weigh"), "float32") == 10.5
    assert result(module.get_function("count"), "int32") == 1
    assert module.get_global("tally::calls").item() == 1
    assert result(gpulib.Module(SOURCE).get_function("count"), "int32") == 0


def test_a_variable_has_its_own_type_and_shape(module):
    assert module.get_global("weights").tolist() == [[1, 2, 3], [4, 5, 6]]
    variables = map(module.get_global, ("corners", "mixed", "hidden"))
    assert [(x.dtype.name, x.shape) for x in variables] == [
        ("float32", (2, 4)),
        ("uint8", (8,)),
        ("float64", ()),
    ]


def test_a_variable_outlives_the_module_object():
    weights = gpulib.Module(SOURCE).get_global("weights")
    assert weights.sum().item() == 21


def test_a_modules_kernel_checks_its_arguments(module):
    assert result(module.get_function("put<double>"), "float64") == 1
    with pytest.raises(TypeError, match=r"put<double>\(\): parameter 1, `double\* out`"):
        result(module.get_function("put<double>"), "float32")


@pytest.mark.parametrize(
    ("getter", "name", "words"),
    [
        ("get_function", "wiegh", "no kernel `wiegh`. Its kernels: .*`weigh`"),
        ("get_function", "put<int>", "name_expressions"),
        ("get_function", "twin", "overloaded.*_Z4twinPi"),
        ("get_global", "calls", "no variable `calls`. Its variables: .*`tally::calls`"),
    ],
)
def test_a_wrong_name_lists_the_right_ones(module, getter, name, words):
    with pytest.raises(gpulib.CompileError, match=words):
        getattr(module, getter)(name)


def test_a_pickled_module_keeps_its_variables_and_their_arrays(module):
    weights = module.get_global("weights")
    weights[0, 0] = 7
    assert result(pickle.loads(pickle.dumps(module.get_function("put<double>"))), "float64") == 7
    row, kernel = pickle.loads(pickle.dumps((weights[0], module.get_function("put<double>"))))
    row[0] = 8
    assert (result(kernel, "float64"), weights[0, 0].item()) == (8, 7)


def test_what_a_kernel_left_in_a_variable_is_pickled_too(module):
    copy = pickle.loads(pickle.dumps(module))
    calls = copy.get_global("tally::calls")
    result(module.get_function("weigh"), "float32")
    copy.__setstate__(module.__getstate__())
    assert calls.item() == 1
    assert result(copy.get_function("weigh"), "float32") == 7.5


def test_a_module_goes_to_a_worker(module):
    module.get_global("weights")[0, 0] = 7

    def run():
        out = gpulib.zeros(1, "float64")
        module.get_function("put<double>")(1, 1, (out,))
        return out.item()

    assert gpulib.isolate(run).value == 7


def test_a_template_from_a_whole_program(program):
    x = gpulib.asarray(np.arange(8, dtype="float32"))
    options = "-O3", "-gencode", "arch=compute_75,code=sm_75", "-arch=sm_86"  # as in a Makefile
    gpulib.Kernel.from_file(program, "forward<float, 2>", options)(1, 4, (x,))
    assert x.tolist() == [8, 10, 12, 14, 4, 5, 6, 7]


def test_a_module_from_a_file_has_what_its_host_code_launches(program):
    module = gpulib.Module.from_file(str(program))
    module.get_global("step")[...] = 2
    x = gpulib.asarray(np.arange(12.0))
    module.get_function("forward<double,1>")(1, 4, (x,))
    assert x[:4].tolist() == [8, 9, 10, 11]
    with pytest.raises(TypeError, match=r"`int\* x`"):
        module.get_function("clear")(1, 1, (x,))


def test_a_fault_is_at_the_users_own_file_and_line(program):
    kernel = gpulib.Kernel.from_file(program, "forward<float, 2>")
    fault = gpulib.isolate(lambda: kernel(1, 4, (gpulib.zeros(7, "f4"),)), backend="cpu").fault
    assert (fault.kind, fault.kernel, fault.argument) == ("illegal_address", kernel.name, "x")
    assert [(line.file, line.number, line.text) for line in fault.cuda_stack] == [
        (str(program), 7, "x[threadIdx.x] = N * shifted(x, step);"),
        (str(program.with_name("shift.cuh")), 2, "return x[4 * by + threadIdx.x];"),
    ]


def test_a_misspelt_name_in_a_file(program):
    with pytest.raises(gpulib.CompileError, match="no single __global__ function `backward`"):
        gpulib.Kernel.from_file(program, "backward").compile()


@pytest.mark.parametrize(
    ("header", "cure"), [("curand_absent.h", r"cuda-toolkit\[curand\]"), ("absent.h", "-IFOLDER")]
)
def test_a_missing_header_has_a_cure(program, header, cure):
    file = program.with_name("needy.cu")
    file.write_text(f"#include <{header}>\n")
    with pytest.raises(gpulib.CompileError, match=f"(?s)needy.cu:1.*{cure}"):
        gpulib.Module.from_file(file).compile()


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("#include <helper_cuda.h>", "cuda-samples/Common"),
        ("__global__ void f(int* x) { *x = TILE; }", "-DTILE=VALUE"),
        ("__global__ void f(int* x) { *x = __shfl_down(*x, 1); }", "__shfl_down_sync"),
        ("texture<float, 2> image;", "cudaTextureObject_t"),
    ],
)
def test_a_common_error_has_a_cure(tmp_path, program, code, cure):
    (tmp_path / "old.cu").write_text(code)
    with pytest.raises(gpulib.CompileError, match=cure):
        gpulib.Module.from_file(tmp_path / "old.cu").compile()


@pytest.mark.parametrize(
    "call",
    [
        "cudaThreadSynchronize()",
        "cudaMemPrefetchAsync(0, 4, 0)",
        "cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); return p.memoryClockRate",
    ],
)
def test_host_code_may_be_for_cuda_12(tmp_path, program, call):
    file = tmp_path / "older.cu"
    file.write_text(f"__global__ void f(int* x) {{ *x = __LINE__; }}\nint main() {{ {call}; }}")
    x = gpulib.zeros(1, "int32")
    gpulib.Kernel.from_file(file, "f")(1, 1, (x,))
    assert x.tolist() == [1]


@pytest.mark.parametrize("options", [(), ("--expt-relaxed-constexpr", "--expt-extended-lambda")])
def test_a_file_needs_no_flag_for_constexpr_and_lambdas(program, options):
    file = program.with_name("modern.cu")
    file.write_text("""
        constexpr int twice(int n) { return 2 * n; }
        __global__ void put(int* x) { *x = twice(threadIdx.x + 3); }
        template <class F> void use(F) {}
        int main() { use([] __device__() {}); }""")
    assert result(gpulib.Kernel.from_file(file, "put", options), "int32") == 6


def test_a_missing_compiler_has_a_cure(program, monkeypatch):
    monkeypatch.setattr(nvcc.shutil, "which", lambda *_, **__: None)
    with pytest.raises(gpulib.CompileError, match='needs nvcc.*"nvcc" extra'):
        gpulib.Module.from_file(program).compile()


def test_a_file_of_ptx_needs_no_compiler(tmp_path):
    file = tmp_path / "count.ptx"
    file.write_text(compiler.compile_kernel(SOURCE, "put<int>", "compute_75").ptx)
    assert result(gpulib.Kernel.from_file(file, "put<int>"), "int32") == 1
