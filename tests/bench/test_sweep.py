"""The sweep's shapes, and its summary."""

from random import Random

import pytest

from gpulib.bench import command, sweep
from gpulib.bench.plot import plot


@pytest.mark.parametrize("seed", range(5))
def test_every_seed_covers_the_ranges(seed):
    groups = sweep.product_shapes(Random(seed))
    singles = [shape for name in sweep.SINGLES for shape in groups[name]]
    assert len(singles) >= 60
    assert len({(shape.dtype, shape.b_column_major) for shape in singles}) == 4
    sides = [shape.m for shape in groups["squares"]]
    assert (min(sides), max(sides)) == (512, 8192)
    counts = [max(s.a_batch, s.b_batch)[0] * 4 for s in groups["batches"]]
    assert (min(counts), max(counts)) == (8, 4096)


def test_the_seed_decides_the_shapes():
    first, again, other = ([work.name for work in sweep.works(seed)] for seed in (1, 1, 2))
    assert first == again != other


def test_the_summary_and_the_plot():
    def row(group, ratio):
        peers = {"PyTorch": {"ratio": ratio, "seconds": 1e-5}}
        return {"work": f"at {ratio}", "group": group, "status": "timed", "peers": peers}

    rows = [row("squares", 0.5), row("squares", 8), row("few rows", 2), row("softmax", 0.1)]
    rows.append({"work": "large", "status": "skipped"})
    singles, squares, *_ = command.summarise(rows)
    assert (singles["shapes"], singles["mean"]) == (3, pytest.approx(2))
    assert (squares["mean"], squares["worst"]) == (pytest.approx(2), "at 0.5")
    assert plot({"rows": rows, "device": "card", "seed": 1}).startswith(b"\x89PNG")


@pytest.mark.gpu
def test_a_wrong_product_is_not_timed(monkeypatch):
    pytest.importorskip("torch")
    (work, *_) = sweep.works(1)
    assert command.measure(work)["status"] == "timed"
    monkeypatch.setattr(sweep.gpulib, "matmul", lambda a, b: a[..., :-1] @ b[..., :-1, :])
    assert command.measure(work)["status"] == "wrong"
