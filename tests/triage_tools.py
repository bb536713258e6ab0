"""Running `gpulib triage` as a user does, and reading what it wrote."""

import json
from pathlib import Path
from textwrap import dedent

from notebook_tools import GPULIB, run

from gpulib.notebook import form

PROGRAMS = Path(__file__).with_name("triage") / "programs"


def triage(program, folder, *options, status=1, **environment):
    """fault.json, once the command has written into `folder`/out and ended with `status`."""
    done = run([*GPULIB, "triage", program, "--out", "out", *options], folder, **environment)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((folder / "out/fault.json").read_text())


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
