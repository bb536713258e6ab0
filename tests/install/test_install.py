"""gpulib in environments of its own: a clone, a wheel, a git URL, conda, Colab's, and CUDA 12's."""

import json
import os
import re
import shutil
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest
from notebook_tools import run, wait_for

from gpulib.isolation import lifeline
from gpulib.isolation.installer import uv_pip
from gpulib.runtime.backend import CUDA_12_CURE

pytestmark = pytest.mark.network
ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]

# What Google Colab has installed, of gpulib's needs and of what leans on them.
COLAB = """
    ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 jupyter-client==7.4.9 traitlets==5.7.1
    notebook==6.5.7 numba==0.61.2 llvmlite==0.44.0 numpy==2.1.3 matplotlib==3.10.0 rich==13.9.4
    psutil==5.9.5 debugpy==1.8.15 pyzmq==27.0.2 ml-dtypes==0.6.0 nbclient==0.10.4
    cuda-toolkit[nvrtc,cudart]==13.0.2 cuda-bindings==13.0.3 nvidia-cuda-crt==13.4.92 pip
""".split()  # noqa: SIM905


def succeed(command, folder):
    done = run(command, folder, GPULIB_BACKEND="cpu", GPULIB_CACHE=str(folder / "cache"))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of the working tree, once a package index is known to answer."""
    pytest.importorskip("uv")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name, value in uv_pip("install")[1].items():
        monkeypatch.setenv(name, value)
    probe = [*UV, "pip", "install", "--dry-run", "--refresh", "--target", "probe", "hatchling"]
    if run(probe, tmp_path).returncode:
        pytest.skip("no package index answers")
    source = tmp_path / "source"
    for name in ("gpulib", "notebooks"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for name in ("pyproject.toml", "README.md", "environment.yml", "pytest_gpulib.py"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.fixture
def empty(tmp_path):
    """An empty folder. The environment beside it is too large to keep."""
    (tmp_path / "empty").mkdir()
    yield tmp_path / "empty"
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


def install(requirements, empty):
    environment = empty.parent / "env"
    succeed([*UV, "venv", "--python", sys.executable, environment], empty.parent)
    succeed([*UV, "pip", "install", "--python", environment, *requirements], empty.parent)
    return environment / "bin"


def assert_passes(command, empty):
    succeed([*command, "--json", "r.json"], empty)
    cases = json.loads((empty / "r.json").read_text())["cases"]
    assert {(case["status"], case["backend"]) for case in cases} == {("passed", "cpu")}


def assert_runs_its_own_notebooks(programs, empty):
    listing = "from gpulib.check.command import *; print(*find_notebooks([]), sep='\\n')"
    bundled = list(map(Path, succeed([programs / "python", "-c", listing], empty).splitlines()))
    assert [path.name for path in bundled] == sorted(p.name for p in ROOT.glob("notebooks/*.ipynb"))
    assert bundled[0].is_relative_to(programs.parent)
    assert_passes([programs / "gpulib", "check", bundled[0], "--html", "site"], empty)


def assert_serves_jupyterlab(command, clone, home):
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    settings = dict.fromkeys(folders, str(home)) | {"BROWSER": "true"}
    server = lifeline.spawn(command, cwd=clone, env=os.environ | settings)
    try:
        text = wait_for(lambda: "".join(f.read_text() for f in home.glob("jpserver-*.json")))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open("{url}?token={token}".format(**json.loads(text))) as page:
            assert "00_start_here" in page.url
    finally:
        lifeline.kill(server)


def test_the_readmes_commands_work_as_typed(source, empty, monkeypatch):
    """The clone keeps one notebook and one file of tests: CI runs the others in its own clone."""
    clone = empty.parent / "env"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns("__pycache__", ".*", "results"))
    for path in [*clone.glob("notebooks/*.ipynb"), *clone.glob("tests/**/test_*.py")]:
        if path.name not in ("00_start_here.ipynb", "test_supervisor.py"):
            path.unlink()
    # A new shell has neither this environment nor the variables of a make that runs this test.
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "gpulib").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    for name in ("VIRTUAL_ENV", "MAKEFLAGS", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GPULIB_BACKEND", "cpu")
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "0")  # or else that takes most of the time

    readme = (clone / "README.md").read_text("utf-8")
    blocks = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", readme, re.M | re.S)
    assert len(blocks) == readme.count("```sh") > 0
    activation = ""
    for lines, output in blocks:
        for line in lines.splitlines():
            command = ["bash", "-ec", activation + line]
            if line.startswith("make lab"):
                assert_serves_jupyterlab(command, clone, empty)
                continue
            done = run(command, clone)
            assert done.returncode == ("status 1" in line), f"{line}\n{done.stdout}{done.stderr}"
            if line.startswith("source "):
                activation = f"{line}\n"
        assert output in done.stdout + done.stderr


def test_the_wheel(source, empty):
    wanted = {
        str(path.relative_to(source)) for path in source.glob("gpulib/**/*") if path.is_file()
    }
    wanted |= {f"gpulib/{path.relative_to(source)}" for path in source.glob("notebooks/**/*.*")}
    succeed([*UV, "build", "--python", sys.executable, "-o", "dist", source], source.parent)
    (wheel,) = source.parent.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("gpulib/")} == wanted
    shutil.rmtree(source)
    programs = install([wheel], empty)
    assert_runs_its_own_notebooks(programs, empty)

    # A CuPy project's test, where there is no CuPy.
    (empty / "test_twice.py").write_text(
        "import cupy\n"
        "def test_twice():\n"
        "    twice = cupy.ElementwiseKernel('T x', 'T y', 'y = 2 * x', 'twice')\n"
        "    assert twice(cupy.arange(3)).tolist() == [0, 2, 4]\n"
    )
    succeed([*UV, "pip", "install", "--python", programs.parent, "pytest"], empty)
    assert "1 passed" in succeed([programs / "pytest", "--gpulib"], empty)

    done = run([programs / "gpulib", "check", "--scheduler", "unused"], empty)
    assert done.returncode == 2 and '"dask" extra' in done.stderr

    (empty / "notebooks").mkdir()
    (empty / "notebooks/casebook.ipynb").write_text("mine")
    succeed([programs / "gpulib", "lab", "--version"], empty)  # JupyterLab starts, and stops
    assert (empty / "notebooks/00_start_here.ipynb").exists()
    assert (empty / "notebooks/casebook.ipynb").read_text() == "mine"


def test_a_git_url(source, empty):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        succeed([*git, *step], source)
    assert_runs_its_own_notebooks(install([f"gpulib @ git+{source.as_uri()}"], empty), empty)


def installed(programs, folder):
    return set(succeed([programs / "python", "-m", "pip", "freeze"], folder).splitlines())


def test_google_colabs_packages_stay_as_they_are(source, empty):
    programs = install(COLAB, empty)
    before = installed(programs, empty)
    succeed([programs / "python", "-m", "pip", "install", "--no-compile", source], empty)
    assert before - installed(programs, empty) == set()
    numba = "import numba; print(numba.njit(lambda x: x + 1)(1))"
    assert succeed([programs / "python", "-c", numba], empty) == "2\n"
    succeed([programs / "gpulib", "doctor"], empty)
    assert_passes([programs / "gpulib", "check", source / "notebooks/00_start_here.ipynb"], empty)


def test_the_cure_for_a_cuda_12_driver(source, empty):
    programs = install([source, "pip"], empty)
    ask = [
        programs / "python",
        "-c",
        "from gpulib.runtime.compiler import *; print(nvrtc_version())",
    ]
    assert succeed(ask, empty).startswith("(13,")
    uninstall = CUDA_12_CURE.partition(",")[0].split()
    succeed([programs / "python", "-m", *uninstall], empty)
    succeed([*UV, "pip", "install", "--python", programs.parent, f"{source}[cuda12]"], empty)
    assert succeed(ask, empty).startswith("(12,")
    report = json.loads(succeed([programs / "gpulib", "doctor", "--json"], empty))
    assert [c for c in report["checks"] if c["verdict"] not in ("ok", "note")] == []


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_the_conda_environment(source, empty):
    environment = empty.parent / "env"
    succeed(["micromamba", "create", "-y", "-p", environment, "-f", "environment.yml"], source)
    (wmma,) = source.glob("notebooks/*wmma*.ipynb")  # of them all, it needs the most headers
    assert_passes(["micromamba", "run", "-p", environment, "gpulib", "check", wmma], empty)
    report = succeed(["micromamba", "run", "-p", environment, "gpulib", "doctor", "--json"], empty)
    assert {c["check"]: c["verdict"] for c in json.loads(report)["checks"]}["cupti"] == "ok"
