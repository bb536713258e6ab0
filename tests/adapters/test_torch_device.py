"""What gpulib adds to PyTorch's device. How it matches a GPU is in `tests/conformance`."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from adapter_tools import python, run_pytest

import gpulib

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

TESTS = """
import gpulib, pytest, torch, torch.distributed as dist, torch.nn.functional as F
from gpulib import adapters
from gpulib.adapters.memory import emulator
from gpulib.adapters.torch.storage import buffer_of, layout_in

adapters.install()

@pytest.fixture(autouse=True)
def fresh_verdict():
    emulator().reset()
    emulator().begin(emulator().options)

FILL = gpulib.Kernel("__global__ void fill(float* x) { x[threadIdx.x] = 1; }", "fill")

def half_written():
    x = torch.empty(4, device="cuda")
    FILL(1, 2, (x,))
    return x

def written(x):
    return buffer_of(x).written_elements(layout_in(buffer_of(x), x)).flatten().astype(int).tolist()

def at(*indices):
    return torch.tensor(indices).cuda()

@pytest.mark.parametrize("use", [
    lambda x: x[at(3)], lambda x: F.embedding(at(3), x), lambda x: x.gather(0, at(3, 0)[None]),
    lambda x: F.cross_entropy(x, at(0, 1, 2)),
])
def test_a_bad_index_that_is_caught_leaves_a_warning(use):
    with pytest.raises((IndexError, RuntimeError)):
        use(torch.ones(3, 2, device="cuda"))
    assert [each.kind for each in emulator().checked().warnings] == ["device_assert"]

def test_a_bad_axis_is_only_an_error():
    with pytest.raises(IndexError):
        torch.ones(3, device="cuda").sum(2)
    assert not emulator().checked().warnings

def test_the_profiler_sees_the_host(capfd):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(2, device="cuda") + 1
    assert "aten::add" in profile.key_averages().table() and "frame #" not in capfd.readouterr().err
    assert [each.kind for each in emulator().checked().warnings] == ["unchecked"]

def warnings():
    return [warning.message for warning in emulator().checked().warnings]

@pytest.mark.parametrize("move, expected", [
    (lambda x: x.clone(), [1, 1, 0, 0]),
    (lambda x: x.half(), [1, 1, 0, 0]),
    (lambda x: x.view(2, 2).T.contiguous(), [1, 0, 1, 0]),
    (lambda x: x[at(3, 0)], [0, 1]),
    (lambda x: x.index_select(0, at(1, 2)), [1, 0]),
    (lambda x: torch.cat([x[1:3], torch.ones(1).cuda()]), [1, 0, 1]),
    (lambda x: torch.cat([x, x], out=x.new_empty(0)), [1, 1, 0, 0] * 2),
    (lambda x: x.flip(0), [0, 0, 1, 1]),
    (lambda x: F.pad(x[1:3], (0, 1)), [1, 0, 1]),
    (lambda x: x.view(2, 2).triu(), [1, 1, 1, 0]),
    (lambda x: torch.where(at(1, 1, 0, 1) > 0, x, 0), [1, 1, 1, 0]),
    (lambda x: x.masked_fill_(at(0, 0, 0, 1) > 0, 5), [1, 1, 0, 1]),
    (lambda x: x.index_put_((at(2),), torch.tensor(5.0)), [1, 1, 1, 0]),
    (lambda x: x.scatter_(0, at(3), 5.0), [1, 1, 0, 1]),
    (lambda x: x.index_copy_(0, at(0), x[3:].clone()), [0, 1, 0, 0]),
    (lambda x: x.resize_(5), [1, 1, 0, 0, 0]),
    (lambda x: x[3].zero_()._base, [1, 1, 0, 1]),
    (lambda x: x[1:3].normal_()._base, [1, 1, 1, 0]),
    (lambda x: torch.add(x[:1], 1, out=x[2:3])._base, [1, 1, 1, 0]),
    (lambda x: torch.addmv(x, torch.eye(4).cuda(), torch.ones(4).cuda(), beta=0), [1] * 4),
    (lambda x: torch.ones_like(x), [1] * 4),
    (lambda x: x[:2].sum(), [1]),
    (lambda x: x[:2].cummax(0).values, [1, 1]),
    (lambda x: torch.empty(3, dtype=torch.bool, device="cuda"), [0] * 3),
])
def test_unwritten_elements_move_with_their_values(move, expected):
    assert (written(move(half_written())), warnings()) == (expected, [])

@pytest.mark.parametrize("use, words", [
    (lambda x: x.sum(), "was read by `sum`"),
    (lambda x: x.add_(1), "was read by `add_`"),
    (lambda x: x.index_put_((at(3),), x[:1].clone(), accumulate=True), "was read by"),
    (lambda x: x.clone().cpu(), "came to the host"),
    (lambda x: x[3].item(), "came to the host"),
])
def test_their_use_is_a_warning(use, words):
    use(half_written())
    assert len(warnings()) == 1 and words in warnings()[0]

def test_training_uses_nothing_unwritten():
    nn = torch.nn
    encoder = nn.TransformerEncoderLayer(8, 1, 8)
    model = nn.Sequential(nn.Conv1d(2, 8, 1), nn.BatchNorm1d(8), encoder)
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    with torch.autocast("cuda"):
        loss = F.cross_entropy(model(torch.randn(2, 2, 8).cuda())[:, 0], at(0, 1))
    loss.backward()
    optimizer.step()
    assert loss.isfinite() and warnings() == []

def test_a_repeated_index_is_summed_in_float32():
    x = torch.ones(1, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    x[at(*[0] * 1024)].sum().backward()
    assert x.grad.item() == 1024

def test_operands_are_not_copied():
    x = torch.ones(4, device="cuda")
    address, host = x.data_ptr(), buffer_of(x).host
    torch.mul(x.add_(1), 3, out=x)
    assert x.data_ptr() == address and host.view("f4").tolist() == [6] * 4

def test_memory_is_given_back():
    free = torch.cuda.mem_get_info()[0]
    x = torch.ones(1 << 20, device="cuda") * 2
    assert free - torch.cuda.mem_get_info()[0] == 4 << 20
    with pytest.raises(ZeroDivisionError):
        [x + 1, 1 / 0]  # freed while an exception is on its way
    del x
    assert torch.cuda.mem_get_info()[0] == free

def test_a_small_host_is_not_called_a_full_gpu(monkeypatch):
    monkeypatch.setattr(adapters.gpu, "memory_info", lambda: (1 << 60, 1 << 60))
    for allocate in torch.Tensor.neg, torch.empty_like:
        with pytest.raises(gpulib.EmulatorRefusal, match="this machine's memory"):
            allocate(at(1).expand(1 << 50))

def test_a_kernel_reaches_pinned_memory_and_storages():
    pinned, x = torch.zeros(2).pin_memory(), torch.zeros(2, device="cuda")
    table = at(pinned.data_ptr(), x.untyped_storage().data_ptr())
    source = "__global__ void put(long* table) { ((float*) table[threadIdx.x])[1] = 3; }"
    gpulib.Kernel(source, "put")(1, 2, (table,))
    assert x.tolist() == pinned.tolist() == [0, 3]

@pytest.mark.parametrize("wait", [
    lambda x: x.cpu(), lambda x: x[0].item(), lambda x: x.nonzero(), repr,
    lambda x: torch.cuda.synchronize(), lambda x: torch.accelerator.synchronize(),
    lambda x: torch.cuda.current_stream().synchronize(),
    lambda x: torch.cuda.current_stream().record_event().synchronize(),
])
def test_a_fault_surfaces_in_each_wait(wait):
    x = torch.zeros(4, device="cuda")
    FILL(1, 5, (x,))
    with pytest.raises(gpulib.DeviceError, match="just past the end of `x`"):
        wait(x + 1)

def test_a_faulty_kernels_output_gets_no_warning_besides():
    x = torch.empty(4, device="cuda")
    FILL(1, 5, (x,))
    torch.empty_like(x).add(x)
    assert warnings() == []

def test_a_forked_worker_cannot_use_the_device():
    at(1)
    with pytest.raises(RuntimeError, match="forked subprocess"):
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda batch: at(1).cpu()))

def test_gloo_takes_device_tensors():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
    model(torch.ones(3, 2).cuda()).sum().backward()
    gathered = [torch.empty(1, device="cuda")]
    dist.all_gather(gathered, model.module.bias.grad)
    del model  # if it outlives the group, PyTorch may deadlock in joining Gloo's threads
    dist.destroy_process_group()
    assert gathered[0].tolist() == [3]

@pytest.mark.parametrize("use, name", [
    (lambda: dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1), "NCCL"),
    (lambda: torch.quantize_per_tensor(torch.ones(1).cuda(), 0.1, 0, torch.qint8), "quantize_per"),
    (lambda: torch.ones(1).cuda().chalf().sin(), "sin for this type"),
    (lambda: torch._scaled_mm(*[torch.ones(16, 16).cuda()] * 4), "newer GPU"),
    (torch.cuda.utilization, "NVML"),
    (lambda: torch.backends.cuda.cufft_plan_cache.size, "cufft_plan_cache"),
    (lambda: torch.backends.cuda.cufft_plan_cache[0].clear(), "cufft_plan_cache"),
    (lambda: setattr(torch.backends.cuda.cufft_plan_cache, "max_size", 0), "cufft_plan_cache"),
])
def test_refusals(use, name):
    with pytest.raises(gpulib.EmulatorRefusal, match=name):
        use()
"""

BUILD = """
from gpulib import adapters
adapters.install()
import torch
"""


def test_the_device(tmp_path):
    """Without the plug-in, which would fail the tests that expect a fault."""
    (tmp_path / "test_it.py").write_text(TESTS)
    session = run_pytest(tmp_path, tmp_path / "report.xml")
    assert session.status == 0, session.output


def test_unwritten_elements_pass_between_workers():
    def make():
        import torch

        x = torch.empty(3, device="cuda")
        x[0] = 1
        return x, torch.ones(1).pin_memory()

    def use(x, pinned):
        return x.is_cuda, pinned.is_pinned(), x.sum().isnan().item()

    made = gpulib.isolate(make, backend="cpu")
    used = gpulib.isolate(use, *made.value, backend="cpu")
    assert (list(made.warnings), used.value) == ([], (True, True, True))
    assert "nothing wrote 2 of its 3" in used.warnings[0].message


@pytest.mark.parametrize(
    "compiler, words", [("no-such-compiler", "was not found"), ("false", "could not build")]
)
def test_without_a_compiler_the_message_has_the_cure(tmp_path, compiler, words):
    run = python(tmp_path, "-c", BUILD, CXX=compiler, GPULIB_CACHE=str(tmp_path))
    assert f"`{compiler}` {words}" in run.stderr and "apt install g++" in run.stderr


def test_processes_that_start_together_build_once(tmp_path):
    """The compiler here notes each call, and gives the library that was built before."""
    from gpulib.adapters.torch import glue

    (tmp_path / "built").write_bytes(glue.library())
    script = 'echo >> calls; sleep 2; for a; do case $a in -o*) cp built "${a#-o}";; esac; done'
    (tmp_path / "compiler").write_text(script)
    environment = os.environ | {"CXX": "sh compiler", "GPULIB_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", BUILD + "assert torch.ones(1).cuda().is_cuda"]
    processes = [subprocess.Popen(command, cwd=tmp_path, env=environment) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert (tmp_path / "calls").read_text() == "\n"
