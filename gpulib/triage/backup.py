"""Undoing what a run did to the user's files, if triage stopped that run half-way.

    history = json.load(open("history.json"))
    with open("history.json", "w") as file:
        history.append(train())   # a plain run gets past this, and one with guarded memory does not
        json.dump(history, file)

The stopped run leaves the file empty, and no further run can bring its entries back.
"""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpulib.triage.capture import LIMIT

_MOST_FILES = 1000


class Backup:
    """Some files and folders as they are now. If the files pass the limits, it takes the newest."""

    def __init__(self, paths: Iterable[Path]) -> None:
        paths = list(paths)
        self._folder = tempfile.TemporaryDirectory(prefix="gpulib-")
        self._absent = [path for path in paths if _version(path) is None]
        self._copies: dict[Path, Path] = {}
        self._versions = {path: version for path in paths if (version := _version(path))}
        room = LIMIT
        for path, (_, size) in sorted(self._versions.items(), key=lambda each: each[1])[::-1]:
            if path.is_file() and size <= room and len(self._copies) < _MOST_FILES:
                with suppress(OSError):  # it may not be read, or the disk is full
                    copy = Path(self._folder.name, str(len(self._copies)))
                    self._copies[path] = Path(shutil.copy2(path, copy))
                    room -= size

    def put_back(self) -> None:
        for path, copy in self._copies.items():
            if _version(path) != self._versions[path]:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)
        for path in sorted(self._absent, reverse=True):  # a folder comes after what it holds
            with suppress(OSError):  # it is absent still, or the folder holds something else
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()

    def __enter__(self) -> "Backup":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()


def _version(path: Path) -> tuple[int, int] | None:
    """The time of its last change, and its size."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
