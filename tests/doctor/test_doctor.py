"""`gpulib doctor` on really broken set-ups, and its verdicts on machines that we cannot build."""

import json
import os

import pytest
from notebook_tools import GPULIB, run

import gpulib
from gpulib.doctor.command import judge

H100 = {
    "driver": {
        "status": "ready",
        "version": [13, 0],
        "gpu": "H100",
        "capability": [9, 0],
        "managed": True,
        "concurrent": True,
        "pageable": False,
    },
    "nvrtc": {"version": [13, 0], "targets": [75, 80, 90], "bad_headers": {}},
    "cupy": {"builds": {"cupy-cuda13x": "14.2.0"}},
    "nvcc": {"version": [13, 0]},
    "cupti": {"found": True},
    "isolation": {"ipython": "9.0", "right": True},
    "kernel": {"backend": "cuda", "device": "H100", "right": True},
}


def doctor(folder, **environment):
    """With `folder` first on the import path, and without the libraries that are slow to load."""
    hide = "import sys; sys.modules.update(torch=None, triton=None, numba=None)"
    (folder / "sitecustomize.py").write_text(hide)
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = run([*GPULIB, "doctor", "--json"], folder, PYTHONPATH=path, **environment)
    return done.returncode, {found["check"]: found for found in json.loads(done.stdout)["checks"]}


def test_this_machine_is_well(tmp_path):
    done = run([*GPULIB, "doctor"], tmp_path, COLUMNS="200")
    assert done.returncode == 0, done.stdout
    assert all(f" {library} " in done.stdout for library in ("cupy", "torch", "triton", "numba"))
    assert f"the back end is {gpulib.backend_name()}" in done.stdout


def test_clashing_builds_and_another_nvcc(tmp_path):
    for name in ("cupy-cuda11x", "cupy-cuda12x"):
        folder = tmp_path / f"{name.replace('-', '_')}-13.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 13.0\n")
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 10.1, V10.1'")
    (tmp_path / "nvcc").chmod(0o755)
    _, found = doctor(tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "pip uninstall cupy-cuda11x cupy-cuda12x" in found["cupy"]["cure"]
    assert found["nvcc"]["verdict"] == "note"
    assert "CUDA 10.1. That does not matter" in found["nvcc"]["finding"]


def test_bindings_that_abort_on_import(tmp_path):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda" / "__init__.py").write_text(
        "import os; print('bad ELF', flush=True); os.abort()"
    )
    status, found = doctor(tmp_path)
    assert status == 1
    assert {found[check]["verdict"] for check in ("driver", "nvrtc", "kernel")} == {"broken"}
    assert "status -6. bad ELF" in found["nvrtc"]["finding"]


@pytest.mark.gpu
def test_a_hidden_gpu(tmp_path):
    status, found = doctor(tmp_path, CUDA_VISIBLE_DEVICES="", GPULIB_BACKEND="auto")
    assert status == 0
    assert "CUDA_VISIBLE_DEVICES is ''" in found["driver"]["cure"]
    assert "emulator" in found["kernel"]["finding"]


@pytest.mark.parametrize(
    ("probe", "facts", "check", "verdict", "words"),
    [
        ("driver", {"version": [12, 4]}, "driver and nvrtc", "broken", ["13.0", "12.4", "cuda12"]),
        ("driver", {"version": [12, 4]}, "cupy", "broken", ["pip install cupy-cuda12x"]),
        ("nvrtc", {"version": [13, 1]}, "driver and nvrtc", "warning", ["13.1", "13.0", "222"]),
        ("driver", {"capability": [6, 1]}, "gpu", "broken", ["6.1", "needs 7.5"]),
        ("driver", {"capability": [12, 0]}, "gpu", "broken", ["12.0", "newer"]),
        ("nvrtc", {"bad_headers": {"mma.h": "no crt/mma.h"}}, "headers", "broken", ["[crt]==13.0"]),
        ("cupy", {"builds": {}}, "cupy", "warning", ['"cuda13" extra']),
        ("driver", {"pageable": True}, "unified memory", "ok", ["may not fault"]),
        ("driver", {"version": [12, 4]}, "driver and nvrtc", "broken", ["pip uninstall"]),
        ("cupti", {"found": False}, "cupti", "warning", ["[cupti]==13.0", "conda install"]),
        ("isolation", {"right": False, "error": "Oops"}, "isolation", "broken", ["Oops"]),
        ("kernel", {"right": False}, "kernel", "broken", ["result is wrong"]),
    ],
)
def test_verdicts(probe, facts, check, verdict, words):
    assert {found.verdict for found in judge(H100)} == {"ok"}
    (found,) = [f for f in judge(H100 | {probe: H100[probe] | facts}) if f.check == check]
    assert found.verdict == verdict
    assert [word for word in words if word not in f"{found.finding} {found.cure}"] == []


def test_libraries_that_cannot_be_imported_are_no_problem(tmp_path):
    assert doctor(tmp_path, GPULIB_BACKEND="cpu")[0] == 0
