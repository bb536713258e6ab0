"""PyTorch's extensions and `torch.compile`: each suite passes, and each planted bug is named.

A build against PyTorch's headers is slow, so there are few, and PyTorch's cache keeps them.
"""

import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from adapter_tools import python, run_pytest
from triage_tools import reproducer, script, triage

from gpulib.faults import KINDS

if not (find_spec("torch") and find_spec("triton") and shutil.which("ninja")):
    pytest.skip("needs torch, triton and ninja", allow_module_level=True)

SUITES = Path(__file__).with_name("suites")
SIZES = {"extension": 20, "compiled": 10}
PLANTED_IN = {"extension": "inline_extension.py", "compiled": "planted_compiled.py"}


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    files = [f"{kind}_{suite}.py" for suite in SIZES for kind in ("planted", "test")]
    report = tmp_path_factory.mktemp("extensions") / "report.xml"
    return run_pytest(SUITES, report, "--gpulib-nan", *files)


def results_of(session, module):
    pairs = ((*name.split("::"), result) for name, result in session.results.items())
    return {test: result for owner, test, result in pairs if owner == module}


def assert_suite_passed(session, suite):
    results = results_of(session, f"test_{suite}")
    assert len(results) >= SIZES[suite], session.output
    assert {name: result for name, result in results.items() if result.outcome != "passed"} == {}


def line_of(mark, file):
    lines = enumerate((SUITES / file).read_text().splitlines(), 1)
    (number,) = [number for number, line in lines if re.search(rf"(#|//) {mark}$", line)]
    return f"{file}:{number}"


@pytest.mark.parametrize("suite", SIZES)
def test_the_suite_passes_on_the_emulator(emulated, suite):
    assert "gpulib" not in (SUITES / f"test_{suite}.py").read_text()
    assert_suite_passed(emulated, suite)


def test_only_the_launch_whose_error_was_read_is_warned_of(emulated):
    warnings = re.findall(r"^warning: (\w+)", emulated.output, re.MULTILINE)
    assert warnings == ["launch_error"], emulated.output


@pytest.mark.gpu
@pytest.mark.parametrize("suite", SIZES)
def test_the_suite_passes_on_a_gpu(suite, tmp_path):
    assert_suite_passed(run_pytest(SUITES, tmp_path / "report.xml", f"test_{suite}.py"), suite)


@pytest.mark.parametrize("suite", SIZES)
def test_each_planted_bug_is_named_at_its_line(emulated, suite):
    named = set()
    for test, result in results_of(emulated, f"planted_{suite}").items():
        mark = test.removeprefix("test_")
        headline, first_line, *_ = result.text.splitlines()
        assert result.outcome == "failure" and headline.split()[0] == mark.partition("_in_")[0]
        assert first_line.split()[0] == line_of(mark, PLANTED_IN[suite]), result.text
        named.add(headline.split()[0])
    if suite == "extension":
        assert named == set(KINDS) - {"crash", "precision", "timeout", "exception"}
    else:
        assert len(named) == 4


def test_an_extensions_fault_has_its_variables_and_its_python_line(emulated):
    text = results_of(emulated, "planted_extension")["test_illegal_address"].text
    assert "`x`" in text and "n = 100, bug = true, i = 99" in text
    assert f"launched at {line_of('the launch', 'planted_extension.py')}" in text


def test_the_generated_line_follows_the_users(emulated):
    text = results_of(emulated, "planted_compiled")["test_device_assert"].text
    assert re.match(r"  compiled to \S+\.py:\d+   tl\.device_assert\(", text.splitlines()[2]), text


UNDER_THE_NAN_SEARCH = """
import torch
from gpulib.adapters import inductor
from gpulib.faults import CheckOptions
from gpulib.watch.first_nan import NanSearch

inductor.follow_lines()
NanSearch("cuda", 60, CheckOptions()).start()

def show(graph, inputs):
    print(*(node.name for node in graph.graph.nodes if node.op.startswith("call")))
    return graph

@torch.compile(backend=show)
def function(x):
    y = x.sin().cos()
    return torch._dynamo.disable(torch.relu)(y) if y.sum().item() else y

function(torch.ones(4))
"""


def test_a_gpus_search_for_nan_leaves_what_is_compiled_as_it_is(tmp_path):
    run = python(tmp_path, script(tmp_path, UNDER_THE_NAN_SEARCH))
    assert run.stdout == "sin y sum_1\n", run.stdout + run.stderr


CELLS = [
    "import gpulib, torch",
    "%%isolate --timeout 600\nfrom inline_extension import extension\nbuilt = extension()",
    """%%isolate --timeout 600
x = torch.arange(100.0, device="cuda")
launch = gpulib.trace(built.run, None, None, ("reverse", x, False))
print(launch.writer("y", 3), launch.thread(0, 3)[-1].line, sep="\\n")
del launch""",
    "racing = lambda: built.run('reverse', torch.ones(100, device='cuda'), True)",
    "print(gpulib.isolate(racing, timeout=None).fault)",
    "print(gpulib.isolate(racing, timeout=None).fault.kind)  # in a worker that did not build it",
]
NOTEBOOK = f"""
from IPython import InteractiveShell
for cell in {CELLS!r}:
    InteractiveShell.instance().run_cell(cell).raise_error()
"""
ON_THE_DEFAULT_STREAM = """
import torch
from inline_extension import extension

with torch.cuda.stream(torch.cuda.Stream()):
    extension().run("reverse", torch.ones(100, device="cuda"), False).cpu()
    extension().run("wide", torch.ones(100, device="cuda"), False).cpu()
"""


def test_an_extension_passes_between_isolated_cells_and_is_traced(emulated):
    run = python(SUITES, "-c", NOTEBOOK, GPULIB_BACKEND="cpu")
    assert run.returncode == 0, run.stdout + run.stderr
    written, step, headline, line, *_, again = run.stdout.splitlines()
    at = line_of("race", "inline_extension.py")
    assert "thread=(3, 0, 0)" in written and "value=96" in written and at.endswith(f":{step}")
    assert headline.startswith("race in kernel `reverse`") and at in line
    assert again == "race"


def test_an_unchanged_extension_is_not_built_again(emulated, tmp_path):
    shutil.copy(SUITES / "inline_extension.py", tmp_path)
    asking = "import inline_extension\nprint(inline_extension.extension().__file__)"
    run = python(tmp_path, "-m", "gpulib", "run", script(tmp_path, asking))
    plan = subprocess.check_output(["ninja", "-n"], cwd=Path(run.stdout.strip()).parent, text=True)
    assert "no work to do" in plan


def test_a_launch_that_ignores_pytorchs_stream_is_a_race(emulated, tmp_path):
    shutil.copy(SUITES / "inline_extension.py", tmp_path)
    run = python(tmp_path, "-m", "gpulib", "run", script(tmp_path, ON_THE_DEFAULT_STREAM))
    assert "`shift`, on the default stream" in run.stderr and "main.py:6" in run.stderr, run.stderr


SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(name="filling", version="1", cmdclass={"build_ext": BuildExtension},
      ext_modules=[CUDAExtension("filling", ["filling.cu"])])
"""
FILLING = """
#include <c10/cuda/CUDAStream.h>
__global__ void fill(float* x) { x[threadIdx.x] = 1; }
extern "C" void launch(float* x, int n) { fill<<<1, n, 0, c10::cuda::getCurrentCUDAStream()>>>(x); }
"""
USE = """
import ctypes, glob, torch
library = ctypes.CDLL(*glob.glob("site/filling*.so"))
x = torch.zeros(8, device="cuda" if torch.cuda.is_available() else "cpu")
library.launch(ctypes.c_void_p(x.data_ptr()), 9)
"""


def test_a_package_that_pip_builds_says_what_it_is_for(tmp_path):
    for name, text in {"setup.py": SETUP, "filling.cu": FILLING, "use.py": USE}.items():
        (tmp_path / name).write_text(text)
    options = ["--no-build-isolation", "--no-index", "--no-deps", "--target", "site", "."]
    built = python(tmp_path, "-m", "gpulib", "run", "-m", "pip", "--", "install", *options)
    assert built.returncode == 0, built.stdout + built.stderr
    assert "`filling` was built for the emulator" in built.stderr
    (left,) = tmp_path.glob("build/lib*/*.so")  # a real build must not take it for up to date
    assert left.stat().st_mtime < (tmp_path / "filling.cu").stat().st_mtime

    checked = python(tmp_path, "-m", "gpulib", "run", "use.py")
    assert checked.returncode == 1 and "filling.cu:3" in checked.stderr, checked.stderr

    alone = python(tmp_path, "use.py")
    assert alone.returncode and "was built for gpulib's emulator" in alone.stderr, alone.stderr


RACY = """
__global__ void reverse(float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  // wait
  x[threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" void launch(float* x) { reverse<<<1, 64>>>(x); }
"""
LOADS = """
import ctypes
import torch
from torch.utils.cpp_extension import load

library = ctypes.CDLL(load("racy", ["racy.cu"], is_python_module=False))
x = torch.arange(64.0, device="cuda")
library.launch(ctypes.c_void_p(x.data_ptr()))
print(x.cpu())
"""


def test_an_extensions_reproducer_is_red_until_its_source_is_mended(tmp_path):
    (tmp_path / "racy.cu").write_text(RACY)
    cache = {"TORCH_EXTENSIONS_DIR": str(tmp_path / "built")}
    fault = triage(script(tmp_path, LOADS), tmp_path, "--budget", "0", **cache)
    assert (fault["kind"], fault["cuda_line"]["number"]) == ("race", 6)

    code = reproducer(tmp_path).replace("fixed = False", "fixed = True")
    red = python(tmp_path / "out", "-c", code)
    assert red.returncode and "race in kernel `reverse`" in red.stderr, red.stderr
    green = python(tmp_path / "out", "-c", code.replace("// wait", "__syncthreads();"))
    assert green.returncode == 0, green.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    "suite, mark",
    [*(("extension", mark) for mark in ("race", "launch_error")), ("compiled", "device_assert")],
)
def test_triage_names_a_planted_bug_on_a_gpu(tmp_path, suite, mark):
    for file in {f"planted_{suite}.py", PLANTED_IN[suite]}:
        shutil.copy(SUITES / file, tmp_path)
    (tmp_path / "main.py").write_text(f"from planted_{suite} import *\ntest_{mark}()\n")
    run = python(tmp_path, "-m", "gpulib", "triage", "main.py")
    assert run.returncode == 1 and f"{line_of(mark, PLANTED_IN[suite])} " in run.stdout, run.stdout
