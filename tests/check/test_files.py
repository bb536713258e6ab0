"""What a check reads and writes, and in which order it starts. No kernel runs here."""

import html
import json
import os
import re
from pathlib import Path

import pytest
from nbformat import v4
from notebook_tools import write_notebook

from gpulib.check import command as check
from gpulib.check import report
from gpulib.check.outputs import Outputs
from gpulib.check.runner import Result
from gpulib.faults import GpulibError
from gpulib.notebook import bundle, form, skeleton


def keep(folder, *stems):
    outputs = Outputs(folder)
    outputs.prepare([])
    return [outputs.keep(form.build([form.code("1")]), stem).name for stem in stems]


def test_an_earlier_result_is_replaced_but_a_users_file_is_not(tmp_path):
    mine = write_notebook(tmp_path / "b.ipynb", "mine")
    assert keep(tmp_path, "a", "b", "c", "c") == ["a.ipynb", "b.2.ipynb", "c.ipynb", "c.2.ipynb"]
    edited = form.load(tmp_path / "c.ipynb")
    edited.cells.append(form.markdown("My notes"))
    form.save(edited, tmp_path / "c.ipynb")
    assert keep(tmp_path, "a", "c") == ["a.ipynb", "c.2.ipynb"]
    assert form.load(mine).cells[0].source == "mine"
    assert form.load(tmp_path / "c.ipynb").cells[1].source == "My notes"


def test_a_folder_is_searched_but_for_what_is_not_the_users_work(tmp_path):
    names = ["a", "deep/b", ".ipynb_checkpoints/a", "env/lib/c"]
    a, b, *_ = [write_notebook(tmp_path / f"{name}.ipynb", "1") for name in names]
    (tmp_path / "env/pyvenv.cfg").touch()
    keep(tmp_path / "results", "a-1")
    assert check.find_notebooks([tmp_path, a]) == [a, b]


def test_the_default_is_the_local_folder_and_then_the_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert bundle.bundled_folder() / bundle.START in check.find_notebooks([])
    write_notebook(tmp_path / "notebooks/a.ipynb", "1")
    assert [str(path) for path in check.find_notebooks([])] == ["notebooks/a.ipynb"]


def test_the_longest_looking_case_starts_first(tmp_path, monkeypatch):
    started = []

    def run_case(case, backend, timeout):
        started.append(case.parameters["n"])
        return Result("passed", None, backend, seconds=1 / case.parameters["n"])

    monkeypatch.setattr(check, "run_case", run_case)
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path))
    path = write_notebook(tmp_path / "a.ipynb", parameters="n = 1", cases="[n: 2, n: 900, n: 30]")
    for _ in range(2):
        assert check.check([path], Outputs(tmp_path / "out"), "cpu", 60, jobs=1) == 0
    assert started == [900, 30, 2] + [2, 30, 900]  # by size, and then by the time that each took


@pytest.fixture
def instant(monkeypatch):
    """Every case passes at once, with its notebook as it is."""
    monkeypatch.setattr(
        check,
        "run_case",
        lambda case, backend, _: Result("passed", None, backend, 1, case.notebook),
    )


@pytest.mark.parametrize("damage", ["empty", "text", "folder", "no cache"])
def test_a_damaged_cache_stops_nothing(tmp_path, monkeypatch, instant, damage):
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path / "cache"))
    path = write_notebook(tmp_path / "a.ipynb", "1")
    assert check.check([path], Outputs(tmp_path / "out"), "cpu", 60) == 0
    (entry,) = (tmp_path / "cache/seconds").iterdir()
    entry.unlink()
    if damage == "folder":
        entry.mkdir()
    elif damage == "no cache":
        monkeypatch.setenv("GPULIB_CACHE", str(path / "under a file"))
    else:
        entry.write_bytes({"empty": b"", "text": b"\xff soon"}[damage])
    assert check.check([path], Outputs(tmp_path / "out"), "cpu", 60) == 0


def test_an_interrupt_keeps_the_verdicts_so_far(tmp_path, monkeypatch):
    def run_here(cases, backend, *_):
        yield 1, Result("passed", None, backend)
        raise KeyboardInterrupt

    monkeypatch.setattr(check, "_run_here", run_here)
    path = write_notebook(tmp_path / "a.ipynb", parameters="n = 1", cases="[n: 2, n: 3]")
    with pytest.raises(KeyboardInterrupt):
        check.check([path], Outputs(tmp_path / "out", json=tmp_path / "r.json"), "cpu", 60)
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert [case["status"] for case in cases] == ["failed", "passed"]


def test_the_site_tells_notebooks_apart_and_holds_each_case(tmp_path, monkeypatch, instant):
    monkeypatch.chdir(tmp_path)
    for name in ("a/repro.ipynb", "b/repro.ipynb", os.fsdecode(b"caf\xe9.ipynb")):
        notebook = form.load(write_notebook(tmp_path / name, "1", cases="- {}\n- {}"))
        notebook.cells.append(v4.new_raw_cell("<script>alert(1)</script>"))
        form.save(notebook, tmp_path / name)
    site = tmp_path / "site"
    outputs = Outputs(tmp_path / "out", tmp_path / "r.json", tmp_path / "r.xml", site)
    assert check.check([Path(".")], outputs, "cpu", 60) == 0
    index = (site / "index.html").read_text()
    assert re.findall(r"<th .*>(.*)</th>", index) == ["a/repro.ipynb", "b/repro.ipynb", "caf\ufffd"]
    pages = [html.unescape(page) for page in re.findall(r'srcdoc="(.*?)"', index, re.DOTALL)]
    assert len(pages) == 6 and "href" not in re.sub(r'(?s)srcdoc=".*?"', "", index)
    for page in pages:
        assert "<code>&lt;script&gt;alert(1)&lt;/script&gt;" in page and "- {}" not in page


def test_the_json_is_strict_json():
    verdict = report.Verdict("a.ipynb", {"x": float("inf")}, "cpu", "passed", None, 1.0)
    assert json.loads(report.as_json([verdict]))["cases"][0]["parameters"] == {"x": "Infinity"}


def test_copying_the_bundle_out_overwrites_nothing(tmp_path):
    (tmp_path / bundle.START).write_text("mine")
    copied = bundle.copy_out(tmp_path)
    assert (tmp_path / bundle.START).read_text() == "mine"
    assert len([path for path in copied if path.suffix == ".ipynb"]) >= 5
    assert bundle.copy_out(tmp_path) == []


def test_new_overwrites_nothing_and_keeps_the_name_as_text(tmp_path):
    path = skeleton.new(str(tmp_path / "<b>v1.2"))
    assert path.name == "<b>v1.2.ipynb" and "<" not in form.load(path).cells[0].source
    for name, message in [(str(path), "exists"), (f"{tmp_path}/", "no name")]:
        with pytest.raises(GpulibError, match=message):
            skeleton.new(name)
