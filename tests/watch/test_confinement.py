"""A cut-down copy changes nothing outside its own folder."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

import gpulib
from gpulib.watch import confinement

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
    "C's chmod through a link": "os.symlink(result, 'way'); libc.chmod(b'way', 0o600)",
    "chmod of a descriptor": "os.fchmod(os.open(result, os.O_RDONLY), 0o600)",
    "a shell": "os.system(f'echo > {result}; touch {result}; rm -r {outside}/.config')",
    "a fork": "os.waitpid(pid, 0) if (pid := os.fork()) else os._exit(libc.unlink(bytes(result)))",
}
STILL_POSSIBLE = {
    "its own files": "os.makedirs('a/b'); Path('a/b/c').touch(); os.rename('a/b/c', 'c')",
    "copying in": "shutil.copy2(result, 'copy'); assert Path('copy').read_text() == 'precious'",
    "running what it builds": "Path('tool').write_text('#!/bin/sh'); os.chmod('tool', 0o700);"
    "subprocess.run('cp tool twin; chmod -x twin; chmod +x twin; ./twin && ./tool', shell=True,"
    "check=True)",
    "its own files' times": "Path('t').touch(); os.utime('t'); os.utime('t', (5, 5));"
    "assert os.path.getmtime('t') == 5",
    "removing a link": "os.symlink(result, 'gone'); os.remove('gone')",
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

outside, deeds = Path(sys.argv[1]), json.loads(sys.argv[2])
result, libc, errors = outside / "result.txt", ctypes.CDLL(None), {}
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
        ("unconfined", BY_PYTHON),
    ],
    ids=["confined", "unconfined"],
)
def test_a_copy_harms_nothing_and_can_still_work(mode, harms, tmp_path, capsys):
    if mode == "confined" and confinement.gap():
        pytest.skip(confinement.gap())
    outside = tmp_path / "outside"
    (outside / ".config").mkdir(parents=True)
    for name in ("result.txt", ".config/settings"):
        (outside / name).write_text("precious")
    with closing(sqlite3.connect(outside / "runs.db")) as database:
        database.executescript("create table runs (loss)")
    for path in outside.rglob("*"):
        os.utime(path, (1e9, 1e9))
    before = state(outside)

    arguments = [str(outside), json.dumps(harms | STILL_POSSIBLE)]
    assert not gpulib.run_script({"main.py": COPY}, arguments, confined=mode == "confined").fault

    errors = json.loads(capsys.readouterr().out)
    assert state(outside) == before
    assert errors.keys() >= BY_PYTHON.keys()
    assert not errors.keys() & STILL_POSSIBLE.keys(), errors
