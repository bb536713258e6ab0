"""Running `gpulib run` and `pytest --gpulib` as their users do."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import gpulib

ROOT = Path(gpulib.__file__).parent.parent


class Result(NamedTuple):
    outcome: str  # "passed", or JUnit's "failure", "error" or "skipped"
    text: str


class Session(NamedTuple):
    status: int
    output: str
    results: dict[str, Result]  # by "module::test"


def python(folder, *args, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"} | environment
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )


def run_pytest(folder, report, *args):
    """`report` is where the results go. No plug-in but gpulib's is loaded, which is quicker."""
    options = ["-p", "pytest_gpulib", "-p", "no:cacheprovider", f"--junitxml={report}"]
    run = python(folder, "-m", "pytest", *options, *args, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    results = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        ending = next(iter(case), None)
        result = Result("passed", "") if ending is None else Result(ending.tag, ending.text)
        results[f"{case.get('classname')}::{case.get('name')}".strip(":")] = result
    return Session(run.returncode, run.stdout + run.stderr, results)


def run_tests(folder, text):
    """Run `text`, as the module `test_it`, under `pytest --gpulib`."""
    (folder / "test_it.py").write_text(text)
    return run_pytest(folder, folder / "report.xml", "--gpulib")
