"""Running `gpulib triage` as a user does, and reading what it wrote."""

import json
import re
import struct
from pathlib import Path
from textwrap import dedent

from notebook_tools import GPULIB, run

import gpulib
from gpulib.adapters.cupy.compiling import cupy_source
from gpulib.capture.launch import CapturedLaunch, KernelCode
from gpulib.capture.memory import Region, without_poison
from gpulib.capture.replay import Sample
from gpulib.faults import Line, check_options
from gpulib.notebook import form
from gpulib.runtime.launch import ArrayArgument
from gpulib.triage.causes import explain
from gpulib.triage.reading import read_program
from gpulib.triage.runs import Runs
from gpulib.watch.options import RunOptions

PROGRAMS = Path(__file__).with_name("triage") / "programs"
X = 0x7F00_0000_0000  # as a GPU's addresses look


def triage(program, folder, *options, status=1, **environment):
    """fault.json, once the command has written into `folder`/out and ended with `status`."""
    done = run([*GPULIB, "triage", program, "--out", "out", *options], folder, **environment)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((folder / "out/fault.json").read_text())


def investigate(program, *args, module=False, timeout=300, runs=Runs, in_place=False, **checks):
    """The finding alone, from the working folder. It spares the time that a reproducer takes."""
    program = read_program(str(program), list(args), module)
    options = RunOptions(program, gpulib.backend_name(), timeout, checks=check_options(**checks))
    with runs(options, "end", 30, print, in_place) as made:
        made.start()
        finding = explain(made)
    finding.copies = list(made.copies)
    return finding


def said(finding):
    return "\n".join([str(finding.fault or finding.verdict), *finding.told])


def script(folder, text, name="main.py"):
    (folder / name).write_text(dedent(text).lstrip("\n"))
    return name


def reproducer(folder):
    """The Python of repro.ipynb."""
    cells = form.load(folder / "out/repro.ipynb").cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == "code")


def check(notebook, folder, **environment):
    """The one case of a notebook, as `gpulib check` reports it."""
    run([*GPULIB, "check", notebook, "--json", "cases.json"], folder, **environment)
    (case,) = json.loads((folder / "cases.json").read_text())["cases"]
    return case


def sample(body, values, blocks=1, variables=None, pointers=None):
    """A launch of `k(float* x)` as a GPU's capture holds it."""
    source = f'__constant__ int shift;\nextern "C" __global__ void k(float* x) {{\n{body}\n}}'
    data = values.view("u1")
    regions = [Region(X, data.size, data, without_poison(data), pointers or {})]
    arrays = [ArrayArgument("argument 1", X, "float32", (data.size // 4,), 4)]
    sizes = (blocks, 1, 1), (256, 1, 1), 0
    launch = CapturedLaunch(*sizes, struct.pack("Q", X), arrays, variables or {}, regions)
    return Sample(KernelCode("k", cupy_source(source, "k")), launch, (Line("main.py", 5),), 1)


def assert_is_as_told(path, finding):
    """A program's docstring gives the fault's kind and kernel, and after "It says:" some words that
    the verdict or its notes must hold. `# culprit` marks the Python line, `at fault` the kernel's.
    """
    lines = dict(enumerate(path.read_text().splitlines(), 1))
    kind, kernel = re.match(r'"""(\w+)(?: in `(.+?)`)?', lines[1]).groups()
    (culprit,) = [number for number, line in lines.items() if line.endswith("# culprit")]
    at_fault = {number for number, line in lines.items() if line.endswith("at fault")}
    fault, text = finding.fault, said(finding)
    assert fault and fault.kind == kind and (kernel or "") in (fault.kernel or ""), text
    assert (fault.python_line.file, fault.python_line.number) == (str(path), culprit), text
    named = {(line.file, line.number) for line in (fault.cuda_line, fault.other_line) if line}
    if path.parent.name == "silent":
        assert named == {(str(path), number) for number in at_fault}, text
    for words in lines[1].removesuffix('"""').partition("It says: ")[2].split("; "):
        assert words in text
