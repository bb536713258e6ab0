"""`gpulib check` from the command line. One run holds most kinds of case, to save kernel starts."""

import html
import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import nbformat
import pytest
from notebook_tools import GPULIB, is_running, run, wait_for, write_notebook

from gpulib import cli
from gpulib.runtime.backend import backend_name, gpu_problem

HOSTILE = "<script>alert(1)</script> [red] \x1b[31m\x00 {x}"

STORY = """
import os, sys
print(sys.executable, os.environ["GPULIB_BACKEND"], open("beside.txt").read(), repr((text, shape)))
if ending == "wrong":
    raise AssertionError(text)
if ending == "unavailable":
    raise gpulib.faults.PackageUnavailable("llvmlite==0.0 cannot be installed")
if ending == "abort":
    os.abort()
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    cases = [
        {"text": HOSTILE, "shape": [4]},
        {"ending": "wrong", "text": HOSTILE},
        {"ending": "unavailable"},
        {"ending": "abort"},
        {"ending": "claen"},
        {"endnig": "clean"},
    ]
    write_notebook(
        folder / "books/story {1}.ipynb",
        "import gpulib\n"
        "endings = ['clean', 'wrong', 'unavailable', 'abort']\n"
        "gpulib.parameters(ending=endings, text=str, shape=tuple)",
        STORY,
        parameters="ending = 'clean'\ntext = ''\nshape = (2, 3)",
        cases=json.dumps(cases),
    )
    write_notebook(folder / "books/bad_cases.ipynb", "pass", cases="- {a: 1")
    (folder / "books/broken.ipynb").write_text('{"cells": [')
    (folder / "books/beside.txt").write_text("beside")
    decoy = folder / "jupyter/kernels/python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(
        '{"argv": ["false"], "display_name": "", "language": "python"}'
    )
    options = ["--json", "r.json", "--junit", "ci/r.xml", "--html", "site", "-j", 2]
    searched = os.pathsep.join(filter(None, [str(folder / "jupyter"), os.getenv("JUPYTER_PATH")]))
    done = run([*GPULIB, "check", "books", *options], folder, JUPYTER_PATH=searched)
    assert "Traceback" not in done.stderr, done.stderr
    bad_cases, broken, *story = json.loads((folder / "r.json").read_text())["cases"]
    return SimpleNamespace(
        folder=folder, done=done, bad_cases=bad_cases, broken=broken, story=story
    )


def printed(mixed, case):
    notebook = nbformat.read(mixed.folder / case["executed"], 4)
    return "".join(
        out.get("text", "") for cell in notebook.cells for out in cell.get("outputs", [])
    )


def test_every_case_gets_its_status(mixed):
    statuses = [case["status"] for case in mixed.story]
    assert statuses == ["passed", "failed", "skipped", "failed", "failed", "failed"]
    assert {case["backend"] for case in mixed.story} == {backend_name()}
    assert "1 passed, 6 failed, 1 skipped" in mixed.done.stdout


def test_a_case_runs_in_this_python_in_its_folder_with_its_values(mixed):
    expected = f"{sys.executable} {backend_name()} beside {(HOSTILE, (4,))!r}"
    assert expected in printed(mixed, mixed.story[0])
    assert mixed.story[0]["parameters"] == {"text": HOSTILE, "shape": [4]}
    assert bool(mixed.story[0]["gpu"]) == (backend_name() == "cuda")


def test_reasons_name_the_cause(mixed):
    reasons = [case["reason"] for case in mixed.story]
    assert reasons[0] is None
    assert "AssertionError: <script>" in reasons[1]
    assert reasons[2] == "llvmlite==0.0 cannot be installed"
    assert reasons[3] == "the notebook's kernel died in cell 4 (signal 6, Aborted)."
    assert "'claen'" in reasons[4] and "Did you mean 'clean'?" in reasons[4]
    assert "'endnig'" in reasons[5] and "Did you mean 'ending'?" in reasons[5]
    assert all(reason in mixed.done.stdout for reason in reasons[2:])


def test_unreadable_notebooks_are_named_and_give_status_2(mixed):
    assert mixed.done.returncode == 2
    assert mixed.broken["notebook"] == "books/broken.ipynb"
    assert "JSON is broken" in mixed.broken["reason"]
    assert "`cases` cell" in mixed.bad_cases["reason"]
    assert "books/bad_cases.ipynb" in mixed.done.stdout


def test_failed_notebooks_are_kept(mixed):
    assert "beside" in printed(mixed, mixed.story[1])
    assert "ending='abort'" in printed(mixed, mixed.story[3])


def test_junit_agrees_with_json(mixed):
    suite = ElementTree.parse(mixed.folder / "ci/r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["8", "6", "1"]
    tags = [[child.tag for child in case] for case in suite][2:5]
    assert tags == [[], ["failure"], ["skipped"]]


def test_the_page_holds_each_executed_notebook_and_keeps_text_as_text(mixed):
    site = mixed.folder / "site"
    index = (site / "index.html").read_text()
    assert index.count("<tr>") == 3 and index.count("<td") == 8
    assert "<script" not in index and "&lt;script&gt;" in index
    pages = [html.unescape(page) for page in re.findall(r'srcdoc="(.*?)"', index, re.DOTALL)]
    assert len(pages) == 5 and not any("<script>alert" in page for page in pages)
    assert "[red]" in mixed.done.stdout and "\x1b" not in mixed.done.stdout


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """`gpulib check` in this process: its exit status and all that it printed."""

    def call(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["gpulib", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


def test_a_hung_kernel_fails_at_the_timeout(tmp_path, check):
    write_notebook(tmp_path / "hang.ipynb", "import ctypes; ctypes.PyDLL(None).sleep(500)")
    status, text = check("hang.ipynb", "--timeout", 3)
    assert status == 1 and "timed out after 3 s" in text


def test_only_skipped_cases_are_no_success(tmp_path, check):
    write_notebook(tmp_path / "a.ipynb", "raise type('PackageUnavailable', (Exception,), {})('no')")
    status, text = check("a.ipynb")
    assert status == 1 and "0 passed, 0 failed, 1 skipped" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.ipynb"], "No such file"),
        (["empty"], "holds no notebook"),
        (["a.ipynb", "--backend", "gpu"], "'gpu'"),
        (["a.ipynb", "-j", "0"], "-j"),
        (["a.ipynb", "--timeout", "nan"], "more than 0"),
        (["a.ipynb", "--json", "a.ipynb"], "already in use"),
        (["a.ipynb", "--json", "r", "--junit", "r"], "already in use"),
        (["--json", "a.ipynb"], "is not a report"),
        (["a.ipynb", "--junit", "empty"], "is not a report"),
        (["a.ipynb", "--html", "."], "not a page of gpulib's"),
        (["a.ipynb", "--out", "index.html"], "index.html"),
    ],
)
def test_a_wrong_call_runs_nothing_and_loses_nothing(tmp_path, check, arguments, message):
    notebook = write_notebook(tmp_path / "a.ipynb", "open('ran', 'w')")
    write_notebook(tmp_path / "notebooks/b.ipynb", "open('../ran', 'w')")
    before = notebook.read_bytes()
    (tmp_path / "empty").mkdir()
    (tmp_path / "index.html").write_text("mine")
    status, text = check(*arguments)
    assert status == 2 and message in text
    assert notebook.read_bytes() == before and (tmp_path / "index.html").read_text() == "mine"
    assert not (tmp_path / "ran").exists()


def test_cuda_without_a_gpu_says_why(tmp_path, check):
    if not gpu_problem():
        pytest.skip("this machine has a GPU")
    status, text = check(write_notebook(tmp_path / "a.ipynb", "pass"), "--backend", "cuda")
    assert status == 2 and gpu_problem() in text


def test_killing_a_check_leaves_no_process_and_no_green_report(tmp_path):
    source = """
        %%isolate outcome --timeout 600
        import os, pathlib, time
        pathlib.Path("pids.part").write_text(f"{kernel} {os.getpid()}")
        os.rename("pids.part", "pids")
        time.sleep(600)
    """
    write_notebook(tmp_path / "a.ipynb", "import os, gpulib; kernel = os.getpid()", source)
    command = [*GPULIB, "check", "a.ipynb", "--json", "r.json", "--junit", "r.xml"]
    for stop in (signal.SIGKILL, signal.SIGINT):
        (tmp_path / "r.json").write_text('{"cases": []}')
        (tmp_path / "r.xml").write_text('<testsuites tests="1" failures="0"/>')
        with subprocess.Popen(command, cwd=tmp_path) as process:
            try:
                wait_for(lambda: (tmp_path / "pids").exists() or process.poll() is not None)
                process.send_signal(stop)
                assert process.wait(30) in (-signal.SIGKILL, 130)
            finally:
                process.kill()
        for pid in (tmp_path / "pids").read_text().split():
            wait_for(lambda pid=pid: not is_running(pid), seconds=10)
        (tmp_path / "pids").unlink()
        (case,) = json.loads((tmp_path / "r.json").read_text())["cases"]
        assert case["status"] == "failed" and case["reason"].startswith("not finished")
        assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "1"
        assert not list((tmp_path / "results").iterdir())


def test_two_checks_of_a_new_skeleton_share_a_cold_cache(tmp_path, monkeypatch):
    assert run([*GPULIB, "new", "my_bug"], tmp_path).returncode == 0
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path / "cache"))
    command = [*GPULIB, "check", "my_bug.ipynb", "--json", "r.json"]
    checks = [subprocess.Popen(command, cwd=tmp_path) for _ in range(2)]
    assert [process.wait(600) for process in checks] == [0, 0]
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert [case["parameters"]["variant"] for case in cases] == ["reported", "fixed"]
    assert not list(tmp_path.rglob("*.part"))


def test_an_early_exit_is_no_pass_and_untagged_cases_are_pointed_out(tmp_path):
    write_notebook(tmp_path / "a/repro.ipynb", "import sys; sys.exit(0)", "assert False")
    untagged = write_notebook(tmp_path / "b/repro.ipynb", "pass", cases="- n: 1")
    untagged.write_text(untagged.read_text().replace('"cases"', '"other"'))
    done = run([*GPULIB, "check", "a", "b"], tmp_path)
    assert done.returncode == 1 and "later cells did not run" in done.stdout
    assert "b/repro.ipynb" in done.stdout and "has no tag `cases`" in done.stderr
