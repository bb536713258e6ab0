"""The choice of GPU: its limits, what ptxas says of a kernel, and each way to make the choice."""

import json
import re
from itertools import product

import pytest
from adapter_tools import python, run_pytest
from notebook_tools import GPULIB, run, write_notebook

import gpulib
from gpulib.emulator.gpus import GPUS, nearest_gpu, warps_that_fit
from gpulib.runtime.backend import get_backend
from gpulib.runtime.compilers import ptxas

needs_ptxas = pytest.mark.skipif(not ptxas.find_ptxas(), reason="needs ptxas")

GREEDY = """
__global__ void greedy(double* x, int rounds) {
  double v[48];
  for (int k = 0; k < 48; ++k) v[k] = x[k] + threadIdx.x;
  for (int r = 0; r < rounds; ++r)
    for (int k = 0; k < 48; ++k) v[k] = 0.5 * (v[k] + v[(k + 7) % 48]);
  if (v[0] == -1) for (int k = 0; k < 48; ++k) x[k] = v[k];
}"""
GRID_BARRIER = """
__global__ void meet(int* arrived) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
  }
}"""


def on(gpu, function, *args):
    return gpulib.isolate(function, *args, backend="cpu", gpu=gpu)


def with_shared(nbytes):
    source = "__global__ void k(int* x) { *x = __CUDA_ARCH__; }"
    x = gpulib.zeros(1, "int32")
    gpulib.Kernel(source, "k")(1, 1, (x,), shared_mem=nbytes)
    return int(x.get()[0]), get_backend().multiprocessors


@pytest.mark.parametrize(
    ("gpu", "kib", "seen", "others"),
    [
        ("t4", 64, (750, 40), "--gpu a100 or rtx4090 or h100"),
        ("rtx4090", 99, (890, 128), "--gpu a100 or h100"),
        (None, 163, (800, 108), "An H100 would take it (--gpu h100)"),
        ("h100", 227, (900, 132), "None of the GPUs"),
    ],
)
def test_each_gpu_has_its_own_target_and_shared_memory(gpu, kib, seen, others):
    assert on(gpu, with_shared, kib * 1024).value == seen
    message = on(gpu, with_shared, kib * 1024 + 1).fault.message
    assert f"grants {kib * 1024:,} bytes" in message and others in message


@pytest.mark.parametrize(
    ("gpu", "threads", "shared", "registers", "blocks"),
    [
        ("a100", 32, 0, 16, 32),
        ("a100", 1024, 0, 32, 2),
        ("a100", 1024, 0, 33, 1),
        ("a100", 96, 0, 168, 4),
        ("a100", 128, 41 * 1024, 32, 3),  # 4, but for the reserved KiB
        ("rtx4090", 1024, 0, 32, 1),
        ("t4", 32, 32 * 1024, 32, 2),
        ("h100", 128, 56 * 1024, 32, 4),
    ],
)
def test_occupancy(gpu, threads, shared, registers, blocks):
    assert GPUS[gpu].blocks_that_fit(threads, shared, registers) == blocks


@pytest.mark.gpu
def test_the_h100_row_is_that_of_the_card():
    import cupy

    gpu, card = GPUS["h100"], cupy.cuda.Device()
    if card.compute_capability != "90":
        pytest.skip("needs an H100 or an H200")
    figures = {
        "MaxThreadsPerMultiProcessor": gpu.threads_each,
        "MaxBlocksPerMultiprocessor": gpu.blocks_each,
        "MaxSharedMemoryPerMultiprocessor": gpu.shared_each,
        "MaxSharedMemoryPerBlockOptin": gpu.shared_limit,
        "ReservedSharedMemoryPerBlock": gpu.shared_reserved,
        "MultiProcessorCount": gpu.multiprocessors,
    }
    assert {name: card.attributes[name] for name in figures} == figures
    occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    for limit in (24, 40, 72, 255):
        kernel = cupy.RawKernel(f'extern "C" {GREEDY}', "greedy", (f"--maxrregcount={limit}",))
        kernel.max_dynamic_shared_size_bytes = gpu.shared_limit
        assert kernel.max_threads_per_block == min(1024, 32 * warps_that_fit(kernel.num_regs))
        for threads, shared in product((32, 33, 96, 320, 512), (0, 1, 8000, 45_700, 116_000)):
            expected = gpu.blocks_that_fit(threads, shared, kernel.num_regs)
            assert occupancy(kernel.kernel.ptr, threads, shared) == expected, (threads, shared)


def test_a_real_gpu_is_replayed_as_the_nearest():
    nearest = [nearest_gpu(capability).name for capability in (70, 80, 86, 90, 100)]
    assert nearest == ["t4", "a100", "rtx4090", "h100", "h100"]


def test_a_wrong_name_is_told_with_the_right_ones(tmp_path):
    with pytest.raises(ValueError, match="t4, a100, rtx4090, h100, not 'v100'"):
        gpulib.isolate(print, gpu="v100")
    (tmp_path / "main.py").write_text("")
    for words, environment in ((["--gpu", "v100"], {}), ([], {"GPULIB_GPU": "v100"})):
        done = python(tmp_path, "-m", "gpulib", "run", "main.py", *words, **environment)
        assert done.returncode == 2 and "rtx4090" in done.stderr and "Traceback" not in done.stderr


@needs_ptxas
def test_a_block_must_fit_in_the_registers(emulator):
    x = gpulib.zeros(48, "float64")
    with pytest.raises(ValueError, match=r"1024 threads × \d+ registers each") as refusal:
        gpulib.Kernel(GREEDY, "greedy")(1, 1024, (x, 1))
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    gpulib.Kernel(GREEDY, "greedy")(1, most, (x, 1))
    held = gpulib.Kernel(GREEDY, "greedy", ("--maxrregcount=48",))
    held(1, 1024, (x, 1))
    registers, spilled, _ = held.description.function.resources
    assert registers <= 48 and spilled > 0


@needs_ptxas
def test_constant_memory_is_limited(emulator):
    source = "__constant__ char c[%d];\n__global__ void k(char* x) { *x = c[threadIdx.x]; }"
    assert gpulib.Kernel(source % 65536, "k").description.function.resources[2] == 65536
    with pytest.raises(gpulib.CompileError, match="constant data .80,000 bytes, 65,536 max"):
        gpulib.Kernel(source % 80000, "k").compile()


@needs_ptxas
def test_an_instruction_that_the_gpu_lacks_names_those_that_have_it():
    source = '__global__ void k() { asm volatile("cp.async.wait_all;"); }'
    fault = on("t4", gpulib.Kernel(source, "k").compile).fault
    assert "a T4" in fault.message and "--gpu a100 or rtx4090 or h100" in fault.message


def test_without_ptxas_the_summary_says_so(monkeypatch):
    from gpulib.watch import summary

    class Run:
        launches, checks, configs_left_out, gaps = 1, (), 0, ()
        all = staticmethod(lambda kind: [])

    options = gpulib.faults.CheckOptions()
    monkeypatch.setattr(summary, "find_ptxas", lambda: None)
    assert "Not checked: registers" in " ".join(summary.coverage(Run, options))


def test_a_grid_that_waits_for_itself_must_fit_the_gpu():
    def meet(blocks):
        gpulib.Kernel(GRID_BARRIER, "meet")(blocks, 1024, (gpulib.zeros(1, "int32"),))

    gpulib.expect(on("t4", meet, 40), None)
    outcome = on("t4", meet, 130)
    gpulib.expect(outcome, "deadlock", match="a T4, with 40 multiprocessors, holds 40 blocks")
    assert "--gpu a100 or h100" in outcome.fault.message


@needs_ptxas
def test_registers_count_for_the_blocks_that_fit():
    def launch(blocks):
        kernel = gpulib.Kernel(GREEDY, "greedy", enable_cooperative_groups=True)
        kernel(blocks, 256, (gpulib.zeros(48, "float64"), 0))

    gpulib.expect(on("t4", launch, 40), None)
    gpulib.expect(on("t4", launch, 4 * 40), "deadlock", match="registers")


PROGRAM = '''
import cupy as cp

fill = cp.RawKernel(r"""
extern "C" __global__ void fill(float* x) {
    extern __shared__ float s[];
    x[threadIdx.x] = __CUDA_ARCH__;
}""", "fill")
fill.max_dynamic_shared_size_bytes = 200_000
fill((1,), (33,), (cp.zeros(32, "float32"),), shared_mem=200_000)
cp.cuda.Device().synchronize()
'''


def test_a_reproducer_keeps_the_gpu(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    words = "-m", "gpulib", "triage", "main.py", "--gpu", "h100"
    assert python(tmp_path, *words, GPULIB_BACKEND="cpu").returncode == 1
    out = tmp_path / "triage"
    assert json.loads((out / "fault.json").read_text())["gpu"] == "h100"
    assert "gpulib run main.py --gpu h100" in (out / "report.md").read_text()
    assert "gpulib run --gpu h100" in (out / "repro.py").read_text()
    assert run([*GPULIB, "check", "repro.ipynb"], out).returncode == 0


def test_pytest_takes_the_gpu(tmp_path):
    test = "import cupy\ndef test_it(): assert cupy.cuda.Device().compute_capability == '89'"
    (tmp_path / "test_it.py").write_text(test)
    assert run_pytest(tmp_path, tmp_path / "report.xml", "--gpulib-gpu", "rtx4090").status == 0


def test_a_case_chooses_the_gpu_over_the_command(tmp_path):
    cell = (
        "%%isolate outcome --backend cpu\n"
        "import cupy\nassert cupy.cuda.Device().compute_capability == wanted"
    )
    cases = "- {}\n- {gpu: h100, wanted: 90}"
    code = "import gpulib\ngpulib.parameters(wanted=str)", cell, "gpulib.expect(outcome, None)"
    write_notebook(tmp_path / "a.ipynb", *code, parameters='wanted = "75"', cases=cases)
    done = run([*GPULIB, "check", "a.ipynb", "--gpu", "t4", "-j", "1"], tmp_path)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


@needs_ptxas
def test_ptxas_is_asked_only_when_its_answer_matters(emulator, monkeypatch):
    from gpulib.runtime import loading

    asked, ask = [], loading.resources_of
    monkeypatch.setattr(loading, "resources_of", lambda *args: asked.append(1) or ask(*args))
    kernel = gpulib.Kernel("__global__ void plain(int* x) { x[threadIdx.x] = 1; }", "plain")
    kernel(1, 256, (gpulib.empty(256, "int32"),))
    assert not asked
    kernel(1, 257, (gpulib.empty(257, "int32"),))
    assert asked == [1]
