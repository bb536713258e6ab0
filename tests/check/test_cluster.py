"""`gpulib check --scheduler` on a real scheduler, with two worker processes on loopback."""

import json
import os
import signal
import socket
import sys
from types import SimpleNamespace

import pytest
from notebook_tools import GPULIB, is_running, wait_for, write_notebook

from gpulib.check import cluster
from gpulib.isolation.lifeline import kill, spawn
from gpulib.notebook.cases import read_cases

# The first case to start tells its worker's process id, and waits to be killed.
STORY = """
import os, time
import helper
assert open("data/number.txt").read() == helper.NUMBER and os.getcwd() != home
try:
    os.symlink(f"{os.getppid()} {os.getpid()}", f"{home}/victim")
except FileExistsError:
    os.mkdir(f"{home}/finished-{n}")
else:
    time.sleep(600)
"""


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(*command):
        processes.append(spawn(list(map(str, command)), cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        kill(process)


@pytest.fixture
def two_workers(tmp_path, start):
    pytest.importorskip("distributed")
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    file = tmp_path / "scheduler.json"
    start(*dask, "scheduler", *local, "--port", 0, "--scheduler-file", file)
    address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
    workers = [start(*dask, "worker", address, *local, "--nthreads", 1, "--no-nanny") for _ in "ab"]
    return address, workers


def test_stopping_a_check_stops_its_cases(tmp_path, start, two_workers):
    source = f"import os, time\nos.symlink(str(os.getpid()), '{tmp_path}/pid')\ntime.sleep(600)"
    notebook = write_notebook(tmp_path / "a.ipynb", source)
    check = start(*GPULIB, "check", notebook, "--scheduler", two_workers[0])
    wait_for((tmp_path / "pid").is_symlink)
    check.kill()
    wait_for(lambda: not is_running(os.readlink(tmp_path / "pid")), seconds=60)


def test_no_case_is_lost_or_counted_twice_when_a_worker_is_killed(tmp_path, start, two_workers):
    address, workers = two_workers
    (tmp_path / "data").mkdir()
    (tmp_path / "data/number.txt").write_text("7")
    (tmp_path / "helper.py").write_text("NUMBER = '7'")
    defaults = f"n = 0\nhome = {str(tmp_path)!r}"
    write_notebook(
        tmp_path / "a.ipynb", STORY, parameters=defaults, cases="[n: 1, n: 2, n: 3, n: 4]"
    )

    check = start(*GPULIB, "check", "a.ipynb", "--scheduler", address, "--json", "r.json")
    wait_for((tmp_path / "victim").is_symlink)
    worker, kernel = map(int, os.readlink(tmp_path / "victim").split())
    assert worker in [process.pid for process in workers]
    os.kill(worker, signal.SIGKILL)

    assert check.wait(300) == 0
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert [(case["parameters"]["n"], case["status"]) for case in cases] == [
        (n, "passed") for n in (1, 2, 3, 4)
    ]
    assert {case["host"] for case in cases} == {socket.gethostname()}
    assert len(list(tmp_path.glob("finished-*"))) == len(list(tmp_path.glob("results/*"))) == 4
    assert not is_running(kernel)


def test_only_the_files_that_a_notebook_names_travel(tmp_path):
    for name in ("named.npz", "private.txt", "named"):
        (tmp_path / name).write_text(name)
    (case,) = read_cases(write_notebook(tmp_path / "a.ipynb", "load('./named.npz')"))
    assert cluster.companions(case) == {"named.npz": b"named.npz"}


def test_what_a_module_needs_travels_too(tmp_path):
    files = {"helper.py": "import os, other", "other.py": "open('table.csv')", "table.csv": ""}
    for name, text in (files | {"unused.py": ""}).items():
        (tmp_path / name).write_text(text)
    (case,) = read_cases(write_notebook(tmp_path / "a.ipynb", "from helper import *"))
    assert set(cluster.companions(case)) == set(files)


def test_each_mig_slice_has_its_own_lock(monkeypatch):
    """CUDA 12's plain call gives every slice the UUID of its card."""

    def answer(value):
        return lambda *_: (0, value)

    driver = SimpleNamespace(
        cuDeviceGet=answer(0),
        cuDeviceGetName=answer(b"MIG 1g\0"),
        cuDeviceGetUuid=answer(SimpleNamespace(bytes=b"card")),
        cuDeviceGetUuid_v2=answer(SimpleNamespace(bytes=b"slice")),
    )
    monkeypatch.setattr("cuda.bindings.driver", driver, raising=False)
    assert cluster.first_gpu() == ("MIG 1g", b"slice".hex())
    del driver.cuDeviceGetUuid_v2  # as in CUDA 13
    assert cluster.first_gpu() == ("MIG 1g", b"card".hex())


@pytest.mark.gpu
def test_a_gpu_takes_one_case_at_a_time(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    busy = str(tmp_path / "busy")
    source = f"import os, time\nos.mkdir({busy!r})\ntime.sleep(2)\nos.rmdir({busy!r})"
    (case,) = read_cases(write_notebook(tmp_path / "a.ipynb", source))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: cluster._on_worker(case, {}, "cuda", 60), range(2)))
    assert [result.status for result in results] == ["passed", "passed"]
    assert "NVIDIA" in results[0].gpu
