"""Blocks that share global memory rightly get no alarm, and limits and `allow` say what they do."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpulib
from gpulib.emulator.checks.races import check as races
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend

IDIOMS = (Path(__file__).parent / "idioms.cu").read_text()
LAUNCHES = dict(
    (name, line) for line, name in re.findall(r"^// (launch.*)\nKERNEL\((\w+)", IDIOMS, re.M)
)


def zeros(count=64):
    return gpulib.asarray(np.zeros(count, "i4"))


def run(source, grid, block, *args, allow=(), **options):
    """What was checked. A fault is raised."""
    backend = get_backend()
    backend.begin(check_options(allow=allow))
    try:
        gpulib.Kernel(source, "k", **options)(grid, block, args)
        gpulib.synchronize()
        return backend.checked()
    finally:
        backend.begin(check_options())


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_correct_idiom_is_clean(emulator, name):
    def launch(grid, block, gives, cooperative=False):
        x, cells, out = gpulib.asarray(np.ones(2**18, "i4")), zeros(2**18), zeros(2**18)
        module = gpulib.Module(IDIOMS, enable_cooperative_groups=cooperative)
        get_backend().begin(check_options())
        module.get_function(name)(grid, block, (x, cells, out))
        assert out.get()[0] == gives
        assert get_backend().checked().warnings == ()

    eval(LAUNCHES[name], {"launch": launch})


SHIFT = """__global__ void k(const int* from, int* to) {
  int value = from[threadIdx.x];
  to[threadIdx.x] = value;
}"""


def test_arguments_that_overlap_race_and_both_are_named(emulator):
    x = zeros(65)
    with pytest.raises(gpulib.DeviceError) as raised:
        run(SHIFT, 1, 64, x[1:], x[:-1])
    fault = raised.value.fault
    assert (fault.kind, fault.argument, fault.thread, fault.other_thread) == (
        "race",
        "to",
        (1, 0, 0),
        (0, 0, 0),
    )
    assert "`to[1]`, which thread 0 read at line 2 through `from`" in fault.message


def test_one_array_for_both_arguments_is_clean_where_each_thread_keeps_to_its_element(emulator):
    x = zeros()
    assert "race" in run(SHIFT, 1, 64, x, x).checks


def test_an_element_is_named_in_the_shape_of_its_array(emulator):
    with pytest.raises(gpulib.DeviceError, match=re.escape("element `x[4, 2]`")):
        run("__global__ void k(int* x) { x[66] = 1; }", 1, 1, zeros().reshape(4, 16))


def test_past_the_limit_of_shadow_memory_a_launch_says_so(emulator, monkeypatch):
    monkeypatch.setattr(races, "SHADOW_LIMIT", 100)
    x = zeros(65)
    checked = run(SHIFT, 1, 64, x[1:], x[:-1])
    assert "race" not in checked.checks and "illegal_address" in checked.checks
    (warning,) = checked.warnings
    assert warning.kind == "unchecked" and "not checked for races" in warning.message


SYNC = """#include <cooperative_groups.h>
__global__ void k() { cooperative_groups::this_grid().sync(); }"""


def test_a_cooperative_launch_that_does_not_fit_says_why(emulator):
    with pytest.raises(gpulib.DeviceError, match="(?s)deadlock.*217 blocks.*holds 216 blocks"):
        run(SYNC, 217, 1024, enable_cooperative_groups=True)


def test_a_sync_of_the_grid_asks_for_a_cooperative_launch(emulator):
    with pytest.raises(gpulib.DeviceError, match="enable_cooperative_groups"):
        run(SYNC, 2, 32)


@pytest.mark.parametrize(("blocks", "leaver"), [(4, 2), (100, 0), (100, 99)])
def test_a_block_that_leaves_before_a_sync_of_the_grid_is_named(emulator, blocks, leaver):
    source = """#include <cooperative_groups.h>
    __global__ void k(int leaver) {
      cooperative_groups::this_grid().sync();
      if (blockIdx.x == leaver) return;
      cooperative_groups::this_grid().sync();
    }"""
    with pytest.raises(gpulib.DeviceError, match=f"number 2, but block {leaver} has") as raised:
        run(source, blocks, 512, leaver, enable_cooperative_groups=True)
    assert (raised.value.fault.kind, raised.value.fault.cuda_line.number) == ("deadlock", 5)


def test_a_race_in_a_cooperative_launch_asks_for_a_sync_of_the_grid(emulator):
    source = """#include <cooperative_groups.h>
    __global__ void k(int* x) {
      auto grid = cooperative_groups::this_grid();
      grid.sync();
      x[blockIdx.x] = x[1 - blockIdx.x] + 1;
    }"""
    with pytest.raises(gpulib.DeviceError, match=r"(?s)A grid.sync\(\) between.*grid = \{…\}"):
        run(source, 2, 1, zeros(), enable_cooperative_groups=True)


@pytest.mark.parametrize(
    "wait",
    [
        "while (*count < gridDim.x) tries++;",
        "for (int ns = 8; *count < gridDim.x; ns = min(2 * ns, 256)) __nanosleep(ns);",
    ],
)
def test_a_wait_that_counts_or_backs_off_is_still_a_deadlock(emulator, wait):
    source = f"""__global__ void k(volatile int* count) {{
      if (threadIdx.x) return;
      int tries = 0;
      atomicAdd((int*)count, 1);
      {wait}
      count[1 + blockIdx.x] = tries;
    }}"""
    with pytest.raises(gpulib.DeviceError, match="1 of the grid's 217 blocks cannot start"):
        run(source, 217, 1024, zeros(218))


def test_an_array_that_only_atomics_reach_takes_no_shadow_memory(emulator, monkeypatch):
    monkeypatch.setattr(races, "SHADOW_LIMIT", 100)
    source = "__global__ void k(const int* x, int* bins) { atomicAdd(bins + x[threadIdx.x], 1); }"
    assert "race" in run(source, 2, 64, zeros(), zeros()).checks
    bins = zeros()
    assert "race" not in run(source, 2, 64, bins, bins).checks  # now a plain read reaches it too


def test_a_barrier_for_part_of_a_warp_is_refused_as_on_a_gpu(emulator):
    with pytest.raises(gpulib.CompileError, match="multiple of (32|warp size)"):
        run('__global__ void k() { asm volatile("bar.sync 1, 48;"); }', 1, 64)


ALLOWED = {
    "race in global memory": ("race", "for (int i = 0; i < 3; i++) x[i * x[99] + 64] += t;"),
    "race in shared memory": ("race", "if (t < 32) x[t + 64] = s[t + 32]; else s[t] = t;"),
    "unwritten shared memory": ("uninitialized_read", "x[t + 64] = s[t];"),
    "unwritten global memory": ("uninitialized_read", "x[t + 64] = fresh[t] + 1;"),
    "skipped barrier": ("deadlock", "if (t < 16) __syncthreads();"),
    "two barriers": (
        "deadlock",
        "if (t < 32) { s[t] = 1; __syncthreads(); } "
        "else { x[t + 64] = 2; __syncthreads(); x[t + 64] = s[t - 32]; }",
    ),
    "barrier for too many": ("deadlock", 'asm volatile("bar.sync 1, 128;");'),
    "lane that has left": ("partial_warp", "if (t < 16) x[t + 64] = __shfl_sync(0xffff, t, 20);"),
    "warp at a barrier": ("partial_warp", "if (t < 16) __syncwarp(); __syncthreads();"),
}


@pytest.mark.parametrize(("kind", "code"), ALLOWED.values(), ids=ALLOWED)
def test_an_allowed_fault_is_a_warning_and_every_thread_finishes(emulator, kind, code):
    source = f"""__global__ void k(int* x, int* fresh) {{
      __shared__ int s[64];
      int t = threadIdx.x;
      {code}
      x[t] = t;
    }}"""
    x = zeros(128)
    checked = run(source, 1, 64, x, gpulib.empty(64, "i4"), allow=kind)
    assert [warning.kind for warning in checked.warnings] == [kind]
    assert x.get()[:64].tolist() == list(range(64))


def test_blocks_that_do_not_fit_all_run_if_a_deadlock_is_allowed(emulator):
    source = """__global__ void k(int* count) {
      if (threadIdx.x) return;
      atomicAdd(count, 1);
      while (atomicAdd(count, 0) < gridDim.x) {}
    }"""
    count = zeros(1)
    (warning,) = run(source, 230, 1024, count, allow="deadlock").warnings
    assert "14 of the grid's 230 blocks cannot start" in warning.message
    assert count.get()[0] == 230
