"""`gpulib bench`: its checks, its arithmetic and its refusals."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

import gpulib
from gpulib.bench import command, products
from gpulib.bench.work import Contest, Work
from gpulib.faults import GpulibError


def test_without_a_gpu_it_says_so():
    run = subprocess.run(
        [sys.executable, "-c", "from gpulib.cli import main; main()", "bench"],
        env=os.environ | {"GPULIB_BACKEND": "cpu"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 2
    assert "times a GPU" in run.stderr and "Traceback" not in run.stderr


def test_a_path_that_cannot_be_written_is_refused_first(tmp_path):
    with pytest.raises(GpulibError, match="cannot write"):
        command.bench(tmp_path / "missing" / "bench.json")


def test_a_wrong_product_is_not_timed(monkeypatch):
    monkeypatch.setattr(gpulib, "matmul", lambda a, b: products.gemm(a[:, :-1], b[:-1]))
    row = command.measure(Work("short", partial(products.product, "float16", 64, 64, 64), {}))
    assert row["status"] == "wrong" and "relative error" in row["reason"]


def test_ratios_and_missed_targets(monkeypatch, capsys):
    seconds = {"gpulib": 2e-6, "PyTorch": 3e-6, "copy": 0.5e-6}
    monkeypatch.setattr(command, "time_calls", lambda calls: dict(seconds))
    contest = Contest(print, {"PyTorch": print, "copy": print}, 4000, "GB/s", {"copy": 2000})
    row = command.measure(Work("work", lambda: contest, {"PyTorch": 1.25, "copy": 0.9}))
    assert row["rate"] == pytest.approx(2)
    assert [peer["ratio"] for peer in row["peers"].values()] == pytest.approx([1.5, 0.5])
    command.Console().print(command.table({"device": "card", "versions": {}, "rows": [row]}))
    shown = capsys.readouterr().out
    assert "0.9*" in shown and "1.25*" not in shown


@pytest.mark.gpu
def test_it_times_a_row_and_writes_json(tmp_path):
    work = Work("small", partial(products.product, "float16", 256, 256, 256), {})
    assert command.bench(tmp_path / "bench.json", [work]) == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert row["status"] == "timed" and row["seconds"] > 0
