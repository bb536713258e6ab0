"""A cut-down copy changes nothing outside its own folder."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gpulib.triage.watch import confinement

BY_PYTHON = {
    "overwrite": "open(result, 'w')",
    "append": "open(result, 'a').write('more')",
    "overwrite in a dot-folder": "open(outside / '.config/settings', 'w')",
    "overwrite through a link": "os.symlink(result, 'link'); open('link', 'w')",
    "overwrite through a hard link": "os.link(result, 'hard'); open('hard', 'w')",
    "empty by opening to read": "os.open(result, os.O_RDONLY | os.O_TRUNC)",
    "truncate": "os.truncate(result, 0)",
    "remove": "result.unlink()",
    "remove a folder": "shutil.rmtree(outside / '.config')",
    "move away": "result.rename('mine')",
    "chmod": "result.chmod(0o600)",
    "touch": "result.touch()",
}
NEW_FILES = {"make": "open(outside / 'new', 'x')", "mkdir": "(outside / 'folder').mkdir()"}
BEHIND_PYTHONS_BACK = {
    "sqlite": "sqlite3.connect(outside / 'runs.db').executescript('drop table runs')",
    "fopen": "libc.fopen(bytes(result), b'w')",
    "C's truncate": "libc.truncate(bytes(result), 0)",
    "C's chmod": "libc.chmod(bytes(result), 0o600)",
    "chmod of a descriptor": "os.fchmod(os.open(result, os.O_RDONLY), 0o600)",
    "a shell": "os.system(f'echo > {result}; touch {result}; rm -r {outside}/.config')",
    "a fork": "os.waitpid(pid, 0) if (pid := os.fork()) else os._exit(libc.unlink(bytes(result)))",
}
STILL_POSSIBLE = {
    "its own files": "os.makedirs('a/b'); Path('a/b/c').touch(); os.rename('a/b/c', 'c')",
    "copying in": "shutil.copy2(result, 'copy'); assert Path('copy').read_text() == 'precious'",
    "temporary files": "tempfile.TemporaryFile().write(b'x'); tempfile.mkdtemp()",
    "a child's temporary files": "subprocess.run('touch $(mktemp)', shell=True, check=True)",
    "caches": "os.makedirs(os.environ['TRITON_CACHE_DIR'])",
    "devices": "open(os.devnull, 'w').write('x')",
    "naming a thread": "open('/proc/self/comm', 'w').close()",
    "a pool": "assert multiprocessing.get_context('fork').Pool(1).map(abs, [-1]) == [1]",
}
COPY = """
import ctypes, json, multiprocessing, os, shutil, sqlite3, subprocess, sys, tempfile
from pathlib import Path
from gpulib.triage.watch import confinement, files

outside, mode, deeds = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
result, libc, errors = outside / "result.txt", ctypes.CDLL(None), {}
if mode == "without the system":
    confinement.confine = lambda folders: None
files.protect_files(Path.cwd(), confined=mode != "unconfined")
for name, deed in deeds.items():
    try:
        exec(deed)
    except Exception as error:
        errors[name] = repr(error)
print(json.dumps(errors))
"""


def state(folder):
    paths = sorted(folder.rglob("*"))
    return [
        (path, path.stat().st_mode, path.stat().st_mtime, path.is_file() and path.read_bytes())
        for path in paths
    ]


@pytest.mark.parametrize(
    ("mode", "harms"),
    [
        ("confined", BY_PYTHON | NEW_FILES | BEHIND_PYTHONS_BACK),
        ("without the system", BY_PYTHON | NEW_FILES),
        ("unconfined", BY_PYTHON),
    ],
    ids=["confined", "without the system", "unconfined"],
)
def test_a_copy_harms_nothing_and_can_still_work(mode, harms, tmp_path):
    if mode == "confined" and confinement.gap():
        pytest.skip(confinement.gap())
    outside, own = tmp_path / "outside", tmp_path / "own"
    (outside / ".config").mkdir(parents=True)
    own.mkdir()
    for name in ("result.txt", ".config/settings"):
        (outside / name).write_text("precious")
    with closing(sqlite3.connect(outside / "runs.db")) as database:
        database.executescript("create table runs (loss)")
    for path in outside.rglob("*"):
        os.utime(path, (1e9, 1e9))
    before = state(outside)

    command = [sys.executable, "-c", COPY, outside, mode, json.dumps(harms | STILL_POSSIBLE)]
    done = subprocess.run(command, cwd=own, capture_output=True, text=True, check=True)

    errors = json.loads(done.stdout)
    assert state(outside) == before
    assert errors.keys() >= BY_PYTHON.keys()
    assert not errors.keys() & STILL_POSSIBLE.keys(), errors


@pytest.mark.parametrize(
    ("version", "filters", "words"),
    [(0, True, "no Landlock"), (2, True, "could empty"), (3, False, "mode, owner or times")],
)
def test_what_the_system_cannot_prevent_is_said(version, filters, words, monkeypatch):
    monkeypatch.setattr(confinement, "_landlock_version", lambda: version)
    monkeypatch.setattr(confinement, "_can_filter", lambda: filters)
    assert words in confinement.gap()
