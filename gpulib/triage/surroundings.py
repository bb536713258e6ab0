"""The files around a program as its first run found them, and a copy that starts from those.

    if not os.path.exists("table.npy"):
        np.save("table.npy", run_kernel())   # only a run that lacks the file gets here
    table = np.load("table.npy")

So a copy leaves out what the first run made. It is a mirror of the whole file system, in which
nearly everything is a link to the original, so data is read where it lies. Only the program's code,
the files that the first run changed, and the folders on the way to those are real.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpulib.capture.stored import LIMIT
from gpulib.triage.caches import Caches
from gpulib.triage.probes.files import Changed, Read, SetVariables
from gpulib.watch.confinement import CACHE_VARIABLES
from gpulib.watch.entries import Run
from gpulib.watch.options import RunOptions
from gpulib.watch.program import UserProgram

_KEPT = ("TMPDIR", *CACHE_VARIABLES)  # a copy has these of its own
_MOST_LISTED = 20_000  # files and folders


class Surroundings:
    """It is made before the first run, and then learns from that run's journal."""

    def __init__(self, program: UserProgram) -> None:
        self._program = program
        self._roots = {program.path.parent, program.folder}
        self._listed: set[Path] = set()  # the folders whose entries are all in `_versions`
        self._versions: dict[Path, tuple[int, int] | None] = {}
        self._made: set[Path] = set()
        self.read: set[Path] = set()  # by Python, in any run
        self.written: set[Path] = set()  # made, changed or removed by the first run
        self.used_up: list[str] = []  # what the first run started from, and no copy can
        self.environment = dict(os.environ)  # as the program left it
        self.caches = Caches(program, self.environment)
        self._list()

    def _list(self) -> None:
        """Python tells of its own changes. Those of a C library show only against a listing."""
        folders = list(self._roots)
        for folder in folders:  # grows, the nearest first
            with suppress(OSError):
                names = os.listdir(folder)
                if folder in self._listed or len(self._versions) + len(names) > _MOST_LISTED:
                    continue
                self._listed.add(folder)
                for path in (folder / name for name in names):
                    self._versions[path] = _version(path)
                    is_ours = not (path.name.startswith(".") or (path / "pyvenv.cfg").exists())
                    if is_ours and path.is_dir() and not path.is_symlink():
                        folders.append(path)

    def learn_from_first(self, run: Run) -> None:
        self._first = run
        for variables in run.all(SetVariables):
            self.environment |= variables.values
        self.caches = Caches(self._program, self.environment)
        changes = {Path(each.path): each.existed for each in reversed(run.all(Changed))}
        self._made = {path for path, existed in changes.items() if not existed} - set(
            self._versions
        )
        changed = {path for path, version in self._versions.items() if version != _version(path)}
        self.written = {path for path in {*changes, *changed} if path not in self.caches}
        self.learn_reads(run)
        self.used_up = sorted(
            os.path.relpath(path, self._program.folder)
            for path in self.written
            if not self.is_new(path) and (path in self.read or not os.path.lexists(path))
        )

    def learn_reads(self, run: Run) -> None:
        self.read |= {Path(each.path) for each in run.all(Read)}

    def taken_over(self, run: Run) -> list[str]:
        """The first run's own files that a later one found all the same, and read."""
        made_anew = {each.path for each in run.all(Changed) if not each.existed}
        read = {each.path for each in run.all(Read) if os.path.isabs(each.path)} - made_anew
        return sorted(
            path for path in read if run is not self._first and self._is_result(Path(path))
        )

    def _is_result(self, path: Path) -> bool:
        return self.is_new(path) and path not in self.caches

    def named_in(self, texts: list[str]) -> set[Path]:
        """The files nearby that Python did not read, and whose names stand in one of `texts`."""
        words = set(re.findall(r"[\w.+-]+", " ".join(texts)))
        found = {path for path in self._versions if path.name in words and path.is_file()}
        return found - self.read - {self._program.path}

    def is_new(self, path: Path) -> bool:
        """Whether the first run made it, or a folder that it lies in."""
        return any(
            each in self._made or (each.parent in self._listed and each not in self._versions)
            for each in (path, *path.parents[:-1])
        )

    def mirror(self, options: RunOptions, root: Path) -> RunOptions:
        """Lay out a copy in the empty folder `root`, and give the options that run it there."""
        program, real = options.program, _Mirror(root, self)
        kept = sorted(path for path in self.written if not self.is_new(path))
        made = (path.parent for path in self.written if self.is_new(path))
        for folder in {*self._roots, *made, *(p if p.is_dir() else p.parent for p in kept)}:
            real.add_folder(folder)
        # By a whole path, the copy would write to the original, and be refused.
        places = {str(path) for path in (*real.folders, *self.written) if len(path.parts) > 2}
        places &= {str(each) for path in self.written for each in (path, path.parent)}
        places |= {str(path) for path in self._roots if len(path.parts) > 1}
        choices = "|".join(map(re.escape, sorted(places))) or "(?!)"
        whole = re.compile(rf"""(?:(?<![\w./])|(?<=-I)|(?<=://))(?=(?:{choices})(?![^/"'\s:]))""")

        def moved(text: str) -> str:
            return whole.sub(lambda _: str(root), text)

        room = LIMIT
        for path in sorted(filter(Path.is_file, kept), key=lambda path: path.stat().st_size):
            room -= path.stat().st_size
            real.add_file(path, None if room >= 0 else b"")
        for path in self.read:
            if path.suffix == ".py" and any(map(path.is_relative_to, self._roots)):
                with suppress(OSError):  # the first run has removed it
                    real.add_file(path, os.fsencode(moved(os.fsdecode(path.read_bytes()))))
        folders = {str(folder) for folder in real.folders if len(folder.parts) > 2}
        environment = {
            name: ":".join(f"{root}{each}" if each in folders | places else each for each in parts)
            for name, value in os.environ.items()
            if (folders | places).intersection(parts := value.split(":")) and name not in _KEPT
        }
        copy = replace(
            program,
            path=real.place(program.path),
            cells={
                f"{root}{file}" if os.path.isabs(file) else file: moved(text)
                for file, text in program.cells.items()
            },
            args=tuple(map(moved, program.args)),
            folder=real.place(program.folder),
            typed=program.typed and moved(program.typed),
        )
        return replace(
            options, program=copy, environment=environment, scratch=str(root), confined=True
        )


class _Mirror:
    def __init__(self, root: Path, surroundings: Surroundings) -> None:
        self._root, self._is_new = root, surroundings.is_new
        self.folders: set[Path] = set()  # that are real

    def place(self, path: Path) -> Path:
        return self._root.joinpath(*path.parts[1:])

    def add_folder(self, folder: Path) -> None:
        """A real one, with a link for each of its entries."""
        if folder in self.folders or self._is_new(folder):
            return
        if folder.name:
            self.add_folder(folder.parent)
            self.place(folder).unlink(missing_ok=True)
            self.place(folder).mkdir()
        self.folders.add(folder)
        with suppress(OSError):  # it may be entered, but not listed
            for path in folder.iterdir():
                if not self._is_new(path):
                    self.place(path).symlink_to(path)

    def add_file(self, path: Path, content: bytes | None) -> None:
        """A real one, with `content` in place of its own, if that is given."""
        if self._is_new(path):
            return
        self.add_folder(path.parent)
        place = self.place(path)
        place.unlink(missing_ok=True)
        with suppress(PermissionError):  # the program may write what it cannot read
            place.write_bytes(content or b"")
            shutil.copy2(path, place) if content is None else shutil.copymode(path, place)


def _version(path: Path) -> tuple[int, int] | None:
    """The time of its last change, and its size."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
