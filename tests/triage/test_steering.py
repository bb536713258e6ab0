"""Which arrays of a launch may become zeros."""

import pytest

from gpulib.runtime.compiler import compile_kernel
from gpulib.triage.shrink.steering import data_flow

SIGNATURE = "(const float* x, const int* ids, float* out, int* counts, int n)"
NAMES = ["x", "ids", "out", "counts", "n"]
KERNELS = {
    "gather": ("out[i] = expf(x[ids[i]]);", {"ids"}, {"out"}),
    "choose": ("out[i] = fmaxf(x[i], 0) * ids[i];", set(), {"out"}),
    "branch": ("if (x[i] > 0) atomicAdd(counts, 1);", {"x"}, {"counts"}),
    "check": ("assert(ids[i] >= 1); out[i] = x[i];", {"ids"}, {"out"}),
    "divide": ("counts[i] = i / ids[i]; out[i] = 1 / x[i];", {"ids"}, {"out", "counts"}),
    "as_index": ("counts[(int)x[i]] = ids[i];", {"x"}, {"counts"}),
    "staged": (
        "__shared__ int s[32]; s[i + n] = ids[i]; __syncthreads(); out[s[i] * n] = x[i];",
        {"ids"},
        {"out"},
    ),
    "shuffled": ("out[__shfl_xor_sync(~0, ids[i], 1)] = x[i];", {"ids"}, {"out"}),
    "appended": ("out[atomicAdd(counts, ids[i])] = x[i];", {"ids", "counts"}, {"out", "counts"}),
    "copied": (
        "__shared__ int s[32]; unsigned to = __cvta_generic_to_shared(s + i);"
        'asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"'
        ':: "r"(to), "l"(ids + i) : "memory");'
        "__syncthreads(); out[s[n]] = x[i];",
        {"ids"},
        {"out"},
    ),
    "through_memory": (
        "counts[i] = ids[i]; __syncthreads(); out[counts[n]] = x[i];",
        {"ids", "counts"},
        {"out", "counts"},
    ),
    "lost_pointer": (
        "out[*(int*)__shfl_sync(~0, (long long)(ids + i), 0)] = 1;",
        {"x", "ids", "out", "counts"},
        {"out"},
    ),
    "called": ("out[i] = far(x, i);", {"x"}, {"x", "out"}),
}
SOURCE = """
__constant__ int offset;
__device__ __noinline__ float far(const float* x, int i) { return x[(int)x[i]]; }
extern "C" __global__ void shifted(float* out) { out[offset] = 1; }
""" + "\n".join(
    f'extern "C" __global__ void {name}{SIGNATURE} {{ int i = threadIdx.x; {body} }}'
    for name, (body, _, _) in KERNELS.items()
)


@pytest.fixture(scope="module")
def ptx():
    return compile_kernel(SOURCE, "gather", "compute_80").ptx


@pytest.mark.parametrize("name", KERNELS)
def test_data_steers_if_it_reaches_an_address_a_branch_or_a_divisor(name, ptx):
    _, steering, written = KERNELS[name]
    flow = data_flow(ptx, name)
    assert {NAMES[position] for position in flow.steering} == steering
    assert {NAMES[position] for position in flow.written} == written


def test_a_modules_variable_is_noticed(ptx):
    assert data_flow(ptx, "shifted").has_variables
    assert not data_flow(ptx, "check").has_variables
