"""Small notebooks, and the command line, for the tests of `gpulib check`."""

import os
import subprocess
import sys
import time

from gpulib.notebook import form

GPULIB = [sys.executable, "-m", "gpulib"]


def write_notebook(path, *code, parameters=None, cases=None):
    cells = [form.parameters(parameters)] if parameters else []
    if cases is not None:
        cells.append(form.cases(""))
        cells[-1].source = cases
    path.parent.mkdir(parents=True, exist_ok=True)
    form.save(form.build([*cells, *map(form.code, code)]), path)
    return path


def run(command, folder, **environment):
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
