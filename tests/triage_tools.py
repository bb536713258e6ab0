"""Running `gpulib triage` as a user does, and reading what it wrote."""

import json
import struct
from pathlib import Path
from textwrap import dedent

from notebook_tools import GPULIB, run

import gpulib
from gpulib.adapters.cupy.compiling import cupy_source
from gpulib.faults import check_options
from gpulib.notebook import form
from gpulib.runtime.launch import ArrayArgument
from gpulib.triage.investigation import Investigation
from gpulib.triage.reading import read_program
from gpulib.triage.watch.poison import written_bytes
from gpulib.triage.watch.regions import SavedAllocation
from gpulib.triage.watch.run import LaunchRecord, RunOptions
from gpulib.triage.watch.sampling import CapturedLaunch, save
from gpulib.triage.watch.sources import KernelCode

PROGRAMS = Path(__file__).with_name("triage") / "programs"
X = 0x7F00_0000_0000  # as a GPU's addresses look


def triage(program, folder, *options, status=1, **environment):
    """fault.json, once the command has written into `folder`/out and ended with `status`."""
    done = run([*GPULIB, "triage", program, "--out", "out", *options], folder, **environment)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((folder / "out/fault.json").read_text())


def investigate(program, *args, module=False, timeout=300, **checks):
    """The finding alone, from the working folder. It spares the time that a reproducer takes."""
    program = read_program(str(program), list(args), module)
    options = RunOptions(program, gpulib.backend_name(), timeout, checks=check_options(**checks))
    return Investigation(options, "end", 30, print).run(on_progress=lambda: None)


def said(finding):
    return "\n".join([str(finding.fault or finding.verdict), *finding.notes])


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


def sample(folder, body, values, blocks=1, variables=None, pointers=None):
    """A launch of `k(float* x)` as a GPU's capture holds it."""
    source = f'__constant__ int shift;\nextern "C" __global__ void k(float* x) {{\n{body}\n}}'
    data = values.view("u1")
    regions = [SavedAllocation(X, data.size, data, written_bytes(data), pointers or {})]
    arrays = [ArrayArgument("argument 1", X, "float32", (data.size // 4,), 4)]
    code, sizes = KernelCode("k", cupy_source(source, "k")), ((blocks, 1, 1), (256, 1, 1), 0)
    launch = CapturedLaunch(code, *sizes, struct.pack("Q", X), regions, variables or {}, arrays)
    return save(folder, launch, LaunchRecord(1, b"k", ("main.py", 5)))
