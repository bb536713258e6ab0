"""`gpulib bisect`, on a package whose releases lie in a local folder."""

import zipfile
from importlib.util import find_spec
from math import ceil, log2

import pytest
from hypothesis import given
from hypothesis import strategies as st
from notebook_tools import GPULIB, run, write_notebook

from gpulib.check.bisect import search

needs_uv = pytest.mark.skipif(find_spec("uv") is None, reason="uv is not installed")


@pytest.fixture
def bisect(tmp_path):
    """Releases 1 to 5 of `widget`. 3 needs a package that does not exist."""
    for number in range(1, 6):
        with zipfile.ZipFile(tmp_path / f"widget-{number}-py3-none-any.whl", "w") as wheel:
            needs = "Requires-Dist: missing\n" * (number == 3)
            info = f"widget-{number}.dist-info"
            wheel.writestr("widget.py", f"release = {number}")
            wheel.writestr(
                f"{info}/METADATA",
                f"Metadata-Version: 2.1\nName: widget\nVersion: {number}\n{needs}",
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    (tmp_path / "only.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}']\n")
    write_notebook(
        tmp_path / "bug.ipynb", "import widget\nassert widget.release < cure", parameters="cure = 5"
    )
    settings = {"UV_CONFIG_FILE": f"{tmp_path}/only.toml", "GPULIB_CACHE": f"{tmp_path}/cache"}
    return lambda *arguments: run([*GPULIB, "bisect", *arguments], tmp_path, **settings)


@needs_uv
def test_it_steps_over_a_release_that_does_not_install(bisect):
    done = bisect("bug.ipynb", "Widget", "4", "2", "-p", "cure=4")
    assert done.returncode == 0, done.stderr
    assert "widget 3: stepped over: cannot install" in done.stdout
    assert "changes at widget 4, or at 3, which could not be tried" in done.stdout
    assert "passed with 2 and failed with 4" in done.stdout


@needs_uv
def test_a_notebook_that_can_pass_only_once_blames_no_release(tmp_path, bisect):
    write_notebook(tmp_path / "once.ipynb", "import os\nos.mkdir('out')")
    done = bisect("once.ipynb", "widget", "1", "2")
    assert done.returncode == 1 and "changes at" not in done.stdout
    assert "widget 1 again: failed: cell 1: FileExistsError" in done.stdout


@needs_uv
def test_no_change(bisect):
    done = bisect("bug.ipynb", "widget", "1", "2")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "No change found: the notebook passed at both ends.",
    )


@needs_uv
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("bug.ipynb widget 1 latest", "Invalid version: 'latest'"),
        ("bug.ipynb widget 7 9", "widget has no release from 7 to 9"),
        ("bug.ipynb wigdet 1 2", "wigdet"),
        ("bug.ipynb widget 1 2 -p cur=1", "Did you mean 'cure'"),
        ("gone.ipynb widget 1 2", "gone.ipynb: the file cannot be read"),
    ],
)
def test_a_wrong_call(bisect, arguments, words):
    done = bisect(*arguments.split())
    assert done.returncode == 2
    assert words in done.stderr


@given(st.integers(0, 60), st.sets(st.integers(0, 59), max_size=20), st.booleans())
def test_the_search_finds_the_nearest_releases_that_run(change, broken, cured):
    tried = []

    def verdict(release):
        tried.append(release)
        return None if release in broken else "passed" if (release < change) != cured else "failed"

    before = [release for release in range(change) if release not in broken]
    after = [release for release in range(change, 60) if release not in broken]
    assert search(list(range(60)), verdict) == (
        (before[-1], after[0]) if before and after else None
    )
    assert len(set(tried)) == len(tried) <= 2 + ceil(log2(60)) + len(broken)
