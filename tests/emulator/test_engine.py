"""The machine code: its arithmetic, its cache, its loops for one thread, and its orders."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from emulator.differential.cases import load_cases
from emulator.differential.test_differential import replay

import gpulib
from gpulib.emulator import Device, KernelFault, native
from gpulib.emulator.engine import solo
from gpulib.emulator.native.jit import Compiler
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend
from gpulib.runtime.compiler import compile_kernel


def natively(function, result_type, *arrays):
    """A function of NumPy's, traced and compiled, on arrays whose length is a multiple of 32."""
    result = np.empty(len(arrays[0]), result_type)

    def body(length, out, *sources):
        for start in native.count(length, 0, 32):
            pairs = zip(sources, arrays, strict=True)
            values = [native.load(at + start * one.itemsize, one.dtype, 32) for at, one in pairs]
            native.store(out + start * result.itemsize, function(*values))

    addresses = [array.ctypes.data for array in (result, *arrays)]
    compiled = native.compile_function(body, 1 + len(addresses))
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + len(addresses)))
    signature(compiled.address)(len(result), *addresses)
    return result


def test_every_half_is_converted_as_numpy_does():
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(all="ignore"):
        wide = halves.astype("f8")
        np.testing.assert_array_equal(natively(lambda h: h.astype("f8"), "f8", halves), wide)
        ties = (wide + np.roll(wide, 1)) / 2
        for numbers in (wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, 0), 3 * wide):
            got = natively(lambda d: d.astype("f2"), "f2", numbers)
            np.testing.assert_array_equal(got, numbers.astype("f2"))


@pytest.mark.parametrize("dtype", ["i2", "u4", "i4", "i8"])
def test_no_division_traps(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, -1, 7, -7, 2]).astype(dtype)
    a, b = edges.repeat(8), np.tile(edges, 8)
    exact = [
        abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else x
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    wrapped = [(value - limits.min) % 2**limits.bits + limits.min for value in exact]
    assert natively(native.quotient, dtype, a, b).tolist() == wrapped


def test_cached_code_is_kept_apart_by_processor(monkeypatch):
    keys = []

    def noting(key, make):
        keys.append(key)
        return make()

    monkeypatch.setattr(Compiler, "cached", noting)
    native.compile_function(lambda a: a * 987654321 + os.getpid(), 1)
    here = Compiler()
    assert len(keys) == 1 and {here.cpu, here.features} <= set(keys[0])


def test_a_second_process_compiles_nothing_and_a_damaged_cache_is_no_error(tmp_path):
    script = """
import gpulib
from gpulib.emulator.native.jit import Compiler
compiled, compile = [], Compiler.compile
Compiler.compile = lambda *given: compiled.append(given) or compile(*given)
x = gpulib.empty(1, "int32")
gpulib.Kernel("__global__ void k(int* x) { *x = 7; }", "k")(1, 1, (x,))
print(x.get()[0], len(compiled))"""

    def run():
        environment = os.environ | {"GPULIB_CACHE": str(tmp_path), "GPULIB_BACKEND": "cpu"}
        environment["PATH"] = ""  # no C compiler is needed
        output = subprocess.check_output([sys.executable, "-c", script], env=environment)
        return tuple(map(int, output.split()))

    assert run()[1] > 1
    damaged = min((tmp_path / "native").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert run() == (7, 1)


@pytest.fixture
def options(emulator):
    """Sets the checks' options for the rest of a test."""
    yield lambda **options: get_backend().begin(check_options(**options))
    get_backend().begin(check_options())


@pytest.fixture
def at_once(monkeypatch):
    """Every loop that can be is compiled at its first turn. Gives those that were."""
    compiled, load = [], solo.compile_function
    monkeypatch.setattr(solo, "compile_function", lambda *all: compiled.append(all) or load(*all))
    monkeypatch.setattr(solo, "HOT", 0)
    return compiled


LOOP = """__global__ void k(int* x, const int* fresh, int n) {
  __shared__ int s[64];
  int t = threadIdx.x, a[8];
  s[t] = a[t %% 8] = 1;
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < n; i++) { %s }
}"""
LOOPS = {
    "x[t * 40 + i] += i * s[i];": None,
    "s[t] += x[i]; x[100 + t] = s[t];": None,
    "x[t * 40 + i + i / 39 * 999] = 1;": "illegal_address",
    "x[t * 39 + i] = t;": "race",
    "x[t] = s[i / 39 * 9 + t];": "uninitialized_read",
    "s[t] = s[(t + i / 39) % 4] + i;": "race",
    "x[t] = i < 39 ? 0 : fresh[i] + 1;": "uninitialized_read",
    "x[t] = a[(t + i / 39) % 8] + 1;": "uninitialized_read",
    "x[t] = n / (39 - i);": "division_by_zero",
    "assert(i < 39);": "device_assert",
}


@pytest.mark.parametrize(("body", "kind"), LOOPS.items())
def test_a_loop_for_one_thread_has_every_check(emulator, at_once, body, kind):
    x = gpulib.asarray(np.zeros(160, "i4"))
    gpulib.Kernel(LOOP % body, "k")(1, 4, (x, gpulib.empty(64, "i4"), 40 if kind else 4))
    fault = get_backend().fault()
    assert at_once and (fault and fault.kind) == kind, fault


CASES = {case.name: case for case in load_cases()}


def assert_alike(case, got, wanted):
    for position, array in wanted.items():
        assert not case.wrong(got[position], array).any(), (case.name, position)


def test_loops_for_one_thread_give_the_same_results(emulator, request):
    cases = [case for case in CASES.values() if case.topic == "control"]
    wanted = list(map(replay, cases))
    compiled = request.getfixturevalue("at_once")
    for case, arrays in zip(cases, wanted, strict=True):
        moved = replace(case, source=f"\n{case.source}")  # so that its module is loaded afresh
        assert_alike(case, replay(moved), arrays)
    assert len(compiled) >= 3


@pytest.mark.parametrize("topic", ["algorithms", "tensor_cores", "cub"])
def test_another_order_changes_no_correct_kernels_result(options, topic):
    for seed, case in enumerate(case for case in CASES.values() if case.topic == topic):
        options()
        wanted = replay(case)
        options(order=seed)
        assert_alike(case, replay(case), wanted)


TICKETS = """__global__ void k(int* count, int* order, int* x) {
  if (threadIdx.x % 32) return;
  int me = (blockIdx.x * blockDim.x + threadIdx.x) / 32, ticket = atomicAdd(count, 1);
  order[ticket] = me;
  if (ticket != me && x) *x = me;  // only out of turn
}"""


def tickets(grid, block, races=False):
    count, order, x = (gpulib.asarray(np.zeros(8, "i4")) for _ in range(3))
    gpulib.Kernel(TICKETS, "k")(grid, block, (count, order, x if races else None))
    return order.get().tolist()


@pytest.mark.parametrize("launch", [(8, 32), (1, 256)], ids=["blocks", "warps"])
def test_a_seed_picks_an_order_and_finds_the_race_that_it_reaches(options, launch):
    assert tickets(*launch, races=True) == list(range(8))
    orders = []
    for seed in (1, 2, 1):
        options(order=seed)
        orders.append(tickets(*launch))
    assert orders[0] == orders[2] != orders[1] and sorted(orders[1]) == list(range(8))
    outcome = gpulib.isolate(tickets, *launch, True, backend="cpu", order=1)
    assert (outcome.fault.kind, outcome.fault.argument) == ("race", "x")


def test_a_fault_in_another_order_has_its_variables(options):
    source = "__global__ void k(int* x) { int t = threadIdx.x; __syncthreads(); x[t + 1] = t; }"
    threads = set()
    for seed in range(4):
        options(order=seed)
        gpulib.Kernel(source, "k")(9, 256, (gpulib.empty(1, "i4"),))
        fault = get_backend().fault()
        get_backend().reset()
        assert fault.variables["t"] == fault.thread[0]
        threads.add(fault.thread)
    assert len(threads) > 1


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(ValueError, match="order takes a seed"):
        gpulib.isolate(print, order=seed)


@pytest.mark.parametrize("threads", [1, 256])
def test_ctrl_c_ends_an_endless_loop(emulator, threads):
    source = (
        "__global__ void k(int* x, int n) { for (int i = 0; n; i++) x[threadIdx.x * n] += i / 3; }"
    )
    source = source.replace("int* x", "volatile int* x")
    kernel, x = gpulib.Kernel(source, "k"), gpulib.asarray(np.zeros(256, "i4"))
    kernel(1, threads, (x, 0))
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        kernel(1, threads, (x, 1))
    kernel(1, threads, (x, 0))
    gpulib.synchronize()


WILD = """
template <class T> __device__ void touch(char* p, int how) {
  if (how == 0) *(T*)p = T{};
  if (how == 1) { T value = *(T*)p; asm volatile("" ::"r"(int(*(char*)&value)) : "memory"); }
}
extern "C" __global__ void k(char* inside, const long long* moves, int turns) {
  __shared__ char s[100];
  char a[40], *bases[] = {inside, s, a, nullptr};
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    const long long* move = moves + 4 * turn;
    char* p = bases[move[0]] + move[1] + move[2] * threadIdx.x;
    int how = move[3] % 2;
    switch (move[3] / 2) {
      case 0: touch<char>(p, how); break;
      case 1: touch<int>(p, how); break;
      case 2: touch<double>(p, how); break;
      default: touch<int4>(p, how);
    }
  }
}"""


@pytest.mark.parametrize("alone", [False, True])
def test_no_address_reaches_the_hosts_memory(request, alone):
    """The allocation lies in the middle of host memory that is not the device's."""
    if alone:
        request.getfixturevalue("at_once")
    device, host = Device(), np.full(3 * 4096, 0xAB, "u1")
    module = device.load(compile_kernel(WILD, "k", "compute_80").ptx, "k.cu")
    inside, table = device.adopt(host.ctypes.data + 4096, 1000), device.allocate(128)
    allowed, faults = check_options(allow="race,uninitialized_read"), 0
    for seed in range(400):
        draw = random.Random(seed)
        far = [host.ctypes.data, 1 << draw.randrange(63), -(1 << draw.randrange(63))]
        moves = [[0, 0, 16, draw.randrange(8)] for _ in range(4)]
        near = draw.choice([0, 32, 96, 992]) + draw.choice([-16, -4, -1, 0, 0, 0, 4, 8, 16])
        stride = draw.choice([0, 0, 1, 4, 8, 16, -4, 1 << 32, *far[1:]])
        moves[3][:3] = draw.randrange(4), draw.choice([near, near, near, *far]), stride
        device.write(table, np.array(moves).view("u1").ravel())
        launch = (1, 1, 1), (draw.choice([1, 5, 32, 33]), 1, 1), np.array([inside, table, 4]).data
        with suppress(KernelFault):
            faults += 1
            device.launch(module, "k", *launch, 0, lambda *_: [], options=allowed)
            faults -= 1
    assert (host[:4096] == 0xAB).all() and (host[4096 + 1000 :] == 0xAB).all()
    assert 100 < faults < 390 and (host[4096 + 992 : 4096 + 1000] == 0).any()


def test_a_launch_that_was_interrupted_is_not_counted_and_quick_ones_all_are(tmp_path):
    (tmp_path / "program.py").write_text(
        """
import signal, gpulib
kernel = gpulib.Kernel("__global__ void k(volatile int* x, int n) { while (n) *x = 1; }", "k")
x = gpulib.empty(1, "int32")
for _ in range(500):
    kernel(1, 1, (x, 0))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
kernel(1, 1, (x, 1))"""
    )
    command = [sys.executable, "-m", "gpulib", "run", tmp_path / "program.py"]
    done = subprocess.run(command, env=os.environ | {"GPULIB_BACKEND": "cpu"}, capture_output=True)
    assert b"KeyboardInterrupt" in done.stderr and b" 500 launches were checked" in done.stderr
    assert b"a launch of `k`, which was interrupted" in done.stderr


REFUSED = '''
import cupy
kernel = cupy.RawKernel(r"""
extern "C" __global__ void k(float* x, cudaTextureObject_t texture) {
    x[0] = tex1Dfetch<float>(texture, 0);
}""", "k")
kernel((1,), (1,), (cupy.empty(1, "float32"), 0))
'''


def test_a_refusal_names_the_line_of_the_users_file(tmp_path):
    (tmp_path / "program.py").write_text(REFUSED)
    command = [sys.executable, "-m", "gpulib", "run", tmp_path / "program.py"]
    done = subprocess.run(command, env=os.environ | {"GPULIB_BACKEND": "cpu"}, capture_output=True)
    assert b"`tex." in done.stderr and b"program.py:5)" in done.stderr


def test_a_shadow_that_is_used_again_forgets_the_last_launch(emulator):
    kernel = gpulib.Kernel(
        "__global__ void k(int* x, int a) { x[threadIdx.x * a % 64] += 1; }", "k"
    )
    for stride, length in ((1, 64), (3, 64), (5, 4096), (7, 64)):
        kernel(1, 64, (gpulib.zeros(length, "int32"), stride))
        gpulib.synchronize()
    with pytest.raises(gpulib.DeviceError, match="race"):
        kernel(1, 64, (gpulib.zeros(64, "int32"), 2))
        gpulib.synchronize()


def test_two_processes_give_the_same_sum_and_name_the_same_race():
    script = """
import gpulib
source = "__global__ void k(float* x) { atomicAdd(x, 1.f / (1 + x[1 + threadIdx.x % 7]++)); }"
x = gpulib.zeros(8, "float32")
gpulib.runtime.backend.get_backend().begin(gpulib.faults.check_options(allow="race"))
gpulib.Kernel(source, "k")(99, 96, (x,))
print(x.get().tobytes(), *gpulib.runtime.backend.get_backend().checked().warnings)"""
    environment = os.environ | {"GPULIB_BACKEND": "cpu"}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=environment | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second and b"race" in first


@pytest.mark.parametrize("length", [1 << 15, 1 << 22])
def test_the_shadow_takes_8_bytes_an_element(options, monkeypatch, length):
    source = "__global__ void k(float* x) { x[blockIdx.x * 256 + threadIdx.x] = 1; }"
    for limit in (8 * length, 8 * length - 1):
        options()
        monkeypatch.setattr("gpulib.emulator.checks.races.check.SHADOW_LIMIT", limit)
        gpulib.Kernel(source, "k")(length // 256, 256, (gpulib.empty(length, "float32"),))
        assert ("race" in get_backend().checked().checks) == (limit == 8 * length)
