"""What the emulator refuses, and what it keeps."""

import gc
import weakref

import pytest

import gpulib
from gpulib.emulator.memory import Region
from gpulib.runtime.compiler import compile_kernel


def test_a_launch_too_large_is_refused_with_the_limit(emulator):
    with pytest.raises(gpulib.EmulatorRefusal, match="1,073,741,824"):
        gpulib.Kernel("__global__ void k() {}", "k")(2**20 + 1, 1024, ())


@pytest.mark.parametrize(
    "instruction",
    ["wgmma.fence.sync.aligned", "barrier.cluster.arrive", "cp.async.bulk.commit_group"],
)
def test_a_hopper_instruction_is_named(emulator, instruction):
    kernel = gpulib.Kernel(f'__global__ void k() {{\n  asm volatile("{instruction};");\n}}', "k")
    with pytest.raises(gpulib.EmulatorRefusal, match=f"`{instruction}` .k.cu:2. is Hopper-only"):
        kernel(1, 128, ())


def test_any_other_instruction_that_it_lacks_is_named(emulator):
    kernel = gpulib.Kernel("__global__ void k(int* x) { *x = tex1Dfetch<int>(0, 0); }", "k")
    with pytest.raises(gpulib.EmulatorRefusal, match="`tex.1d.*not one that the emulator has"):
        kernel(1, 1, (None,))


def test_cuda_for_hopper_is_explained(emulator):
    with pytest.raises(gpulib.CompileError, match="(?s)__cluster_dims__.*Hopper-only"):
        gpulib.Kernel("__global__ void __cluster_dims__(2, 1, 1) k() {}", "k").compile()


def test_ptx_for_hopper_is_refused(emulator):
    source = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    compiled = compile_kernel(source, "k", "compute_90a")
    kernel = gpulib.Kernel.from_ptx(compiled.ptx, compiled.symbol)
    with pytest.raises(gpulib.EmulatorRefusal, match="Hopper-only"):
        kernel(1, 128, ())


def test_a_blocks_shared_memory_is_freed_without_the_garbage_collector(emulator):
    source = "__global__ void k() { volatile __shared__ int s[256]; s[threadIdx.x] = 1; }"
    kernel = gpulib.Kernel(source, "k")
    kernel(1000, 256, ())  # its machines are kept for the next launch
    gc.collect()
    gc.disable()
    try:
        before = sum(type(value) is Region for value in gc.get_objects())
        for _ in range(3):
            kernel(1000, 256, ())
        assert sum(type(value) is Region for value in gc.get_objects()) == before
    finally:
        gc.enable()


def test_a_launch_keeps_no_argument_for_the_garbage_collector(emulator):
    kernel = gpulib.Kernel("__global__ void k(int* x) { x[threadIdx.x] = 1; }", "k")
    gc.disable()
    try:
        for _ in range(2):  # the first also compiles
            x = gpulib.empty(32, "int32")
            region = weakref.ref(emulator.heap.find(x.ptr))
            kernel(1, 32, (x,))
            del x
            assert region() is None
    finally:
        gc.enable()


def test_a_blackwell_instruction_is_named(h100):
    source = '__global__ void k() { asm volatile("tcgen05.wait::ld.sync.aligned;"); }'
    with pytest.raises(gpulib.EmulatorRefusal, match="`tcgen05.wait::ld.* is Blackwell's"):
        gpulib.Kernel(source, "k").compile()
