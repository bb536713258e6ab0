"""`gpulib.parameters` under plain papermill and nbval, and its panel."""

import base64
import pickle
import shutil
import sys

import pytest
from notebook_tools import run, write_notebook

import gpulib
from gpulib.check import panel
from gpulib.check.runner import run_case
from gpulib.notebook import form
from gpulib.notebook.bundle import bundled_folder
from gpulib.notebook.cases import Case
from gpulib.notebook.parameters import ParameterError
from gpulib.notebook.refresh import refresh
from gpulib.notebook.saving import NOTE

DECLARE = "import gpulib\ngpulib.parameters(variant=['reported', 'fixed'], n=range(1, 11))"
DEFAULTS = "variant = 'reported'\nn = 3"


def declare(value, rule):
    exec("gpulib.parameters(x=rule)", {"gpulib": gpulib, "x": value, "rule": rule})


@pytest.mark.parametrize(
    ("value", "rule"),
    [(1, float), (1, [0.5, 1.0]), (10, range(1, 11)), (None, [None, 1]), ([1], tuple)],
)
def test_an_allowed_value_is_shown(capsys, value, rule):
    declare(value, rule)
    assert capsys.readouterr().out == f"x={value!r}\n"


@pytest.mark.parametrize(
    ("value", "rule", "message"),
    [
        ("Fixed", ["reported", "fixed"], "Did you mean 'fixed'"),
        (11, range(1, 11), "from 1 to 10"),
        (2.0, range(1, 11), "whole number"),
        (True, int, "of type int"),
        (1, [True, False], "one of True, False"),
        ("false", bool, "of type bool"),
        (0.5, ["0.47", "0.50"], "one of '0.47', '0.50'"),
        ("a", "abc", "a list of values, a range or a type"),
    ],
)
def test_another_value_is_refused(value, rule, message):
    with pytest.raises(ParameterError, match=message):
        declare(value, rule)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("variant", "fixed", None),
        ("varaint", "fixed", "no parameter 'varaint'"),
        ("variant", "fxied", "variant is 'fxied'"),
    ],
)
def test_plain_papermill(tmp_path, name, value, message):
    write_notebook(tmp_path / "a.ipynb", DECLARE, parameters=DEFAULTS)
    command = [sys.executable, "-m", "papermill", "a.ipynb", "out.ipynb", "-p", name, value]
    done = run(command, tmp_path, JUPYTER_PREFER_ENV_PATH="1")
    assert done.returncode == (1 if message else 0), done.stderr
    if message:
        assert message in done.stderr.strip().splitlines()[-1]
    else:
        assert "variant='fixed', n=3" in (tmp_path / "out.ipynb").read_text()


def test_nbval_is_strict_but_for_addresses_and_times(tmp_path):
    pytest.importorskip("nbval")
    folder = tmp_path / "notebooks"
    varying = """
        import os, time
        print(hex(os.getpid() << 24), f"{time.time()} s", os.environ["GPULIB_BACKEND"])
        print(get_ipython().execution_count)
    """
    good = write_notebook(folder / "good.ipynb", DECLARE, varying, parameters=DEFAULTS)
    assert refresh(good) is None
    assert "papermill" not in good.read_text() and "iopub" not in good.read_text()
    assert form.load(good).cells[1].outputs[-1].data["text/plain"] == NOTE
    (folder / "stale.ipynb").write_text(good.read_text().replace("n=3", "n=4"))
    unavailable = "raise type('PackageUnavailable', (Exception,), {})('no such wheel')"
    write_notebook(folder / "unavailable.ipynb", unavailable, "1 / 0")
    for name in ("conftest.py", "sanitize.cfg"):
        shutil.copy(bundled_folder() / name, folder)
    command = [sys.executable, "-m", "pytest", "--nbval", "notebooks", "-rfs"]
    done = run(command, tmp_path, GPULIB_BACKEND="cuda")
    assert "1 failed, 5 passed, 2 skipped" in done.stdout, done.stdout
    assert "FAILED notebooks/stale.ipynb::Cell 1" in done.stdout
    assert "no such wheel" in done.stdout


@pytest.fixture
def click_run(monkeypatch):
    """Do what the panel's kernel does at a click, and give the news that it sends."""

    def click(path, *fields):
        news = []
        monkeypatch.setattr(panel, "display", lambda data, raw: news.append(data[panel.NEWS]))
        controls = [panel.Control(*field[:3]) for field in fields]
        packed = base64.b64encode(pickle.dumps(controls)).decode()
        panel.run(str(path), packed, [field[3] for field in fields])
        return news

    return click


def test_the_panel_runs_the_saved_notebook_with_the_chosen_values(tmp_path, click_run):
    source = "print(variant, n, shape, quick, '<i>')\nassert n < 5, 'big'"
    path = write_notebook(tmp_path / "a.ipynb", source, parameters=DEFAULTS)
    fields = [
        ("variant", ["reported", "fixed"], "reported", "1"),
        ("n", int, 3, "1e3"),
        ("shape", tuple, (2, 3), "[4, 5]"),
        ("quick", bool, True, "false"),
    ]
    *_, last_cell, verdict = click_run(path, *fields)
    assert "fixed 1000 (4, 5) False &lt;i&gt;" in last_cell["html"]
    assert "Traceback" not in last_cell["html"]
    assert verdict["status"] == "failed" and "cell 2: AssertionError: big" in verdict["text"]
    path.unlink()
    assert "Save the notebook" in click_run(path, *fields)[-1]["text"]


@pytest.mark.parametrize(
    ("rule", "default", "typed", "message"),
    [
        (range(1, 11), 3, "0", "n is 0, which is not a whole number from 1 to 10"),
        (range(1, 11), 3, "1e3", "n is 1000, which is not"),
        (range(1, 11), 3, "2.5", "must be a whole number"),
        (range(1, 11), 3, "", "n has no value"),
        (range(1, 11), 3, "{", "n is '{', but must be a whole number"),
        (list, [1], "[1,", "Use brackets, as in [1, 2]"),
    ],
)
def test_the_panel_runs_nothing_with_a_wrong_value(
    tmp_path, click_run, rule, default, typed, message
):
    path = write_notebook(tmp_path / "a.ipynb", "open('ran', 'w')", parameters=DEFAULTS)
    (verdict,) = click_run(path, ("n", rule, default, typed))
    assert verdict["status"] == "not run:" and message in verdict["text"]
    assert not (tmp_path / "ran").exists()


def test_a_value_that_the_notebook_refuses_is_no_failed_check(click_run):
    path = bundled_folder() / "02_address_space_abort.ipynb"
    verdict = click_run(path, ("llvmlite", str, "0.47.0", "old"))[-1]
    assert verdict["status"] == "not run:" and "such as 0.47.0" in verdict["text"]


def test_a_case_can_run_with_packages_in_front(tmp_path):
    (tmp_path / "front").mkdir()
    (tmp_path / "front/llvmlite.py").write_text("__version__ = 'in front'")
    path = write_notebook(tmp_path / "a.ipynb", "import llvmlite; print(llvmlite.__version__)")
    case = Case(path, form.load(path), {})
    result = run_case(case, packages=[tmp_path / "front"])
    assert result.executed.cells[0].outputs[0].text == "in front\n"
    (tmp_path / "front/ipykernel.py").write_text("raise SystemExit('no such kernel')")
    reason = run_case(case, packages=[tmp_path / "front"]).reason
    assert "died as it started (exit status 1: no such kernel)" in reason
