"""Where a check writes. It replaces what an earlier check wrote, and nothing of the user's."""

import hashlib
import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from gpulib.check import report
from gpulib.check.report import Verdict
from gpulib.faults import GpulibError
from gpulib.notebook import form
from gpulib.runtime.cache import write_whole

SIGNATURE = b"<!-- written by gpulib check -->\n"
OPENINGS = {".json": b'{\n  "cases"', ".xml": b"<?xml"}


@dataclass
class Outputs:
    """The folder of executed notebooks, and the reports that were asked for."""

    out: Path
    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None
    _taken: set[Path] = field(default_factory=set)
    _pages: dict[str | None, str] = field(default_factory=dict)  # by executed notebook

    def prepare(self, inputs: list[Path]) -> None:
        """Refuse a destination that cannot be used before any case has run, not after."""
        self._taken = {path.resolve() for path in inputs}
        index = self.html / "index.html" if self.html else None
        if index and index.exists() and not _is_our_page(index):
            raise GpulibError(f"{index} is not a page of gpulib's. Give --html another folder.")
        for file, suffix in ((self.json, ".json"), (self.junit, ".xml")):
            if file and file.resolve() in self._taken:
                raise GpulibError(f"{file} is already in use in this call. Name another file.")
            if file and not _may_replace(file, suffix):
                raise GpulibError(f"{file} exists and is not a report. Name a {suffix} file.")
            if file:
                self._taken.add(file.resolve())
        # Resolved once: /dev/stdout can lead to a file, and leads nowhere after that is replaced.
        self.json, self.junit = (_destination(file) for file in (self.json, self.junit))
        files = [file for file in (self.json, self.junit, index) if file and not _is_stream(file)]
        for folder in [self.out, *(file.parent for file in files)]:
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise GpulibError(f"{folder} cannot be written to. Name another folder.")

    def keep(self, notebook: NotebookNode, stem: str) -> Path:
        """Save an executed notebook, and remember its page for the HTML report."""
        notebook.metadata.setdefault("gpulib", {})["executed"] = _digest(notebook)
        path = self._free(stem)
        form.save(notebook, path)
        if self.html:
            from gpulib.check.rendering import as_page  # nbconvert is slow to load

            self._pages[str(path)] = as_page(notebook)
        return path

    def write_reports(self, verdicts: list[Verdict], final: bool) -> None:
        """A file is replaced each time. A pipe, such as /dev/stdout, gets only the final report."""
        for file, render in ((self.json, report.as_json), (self.junit, report.as_junit)):
            if file is None:
                continue
            if _is_stream(file):
                if final:
                    file.write_bytes(render(verdicts))
            else:
                write_whole(file, render(verdicts))
        if self.html:
            pages = [self._pages.get(verdict.executed) for verdict in verdicts]
            write_whole(self.html / "index.html", report.as_html(verdicts, pages) + SIGNATURE)

    def _free(self, stem: str) -> Path:
        names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
        paths = (self.out / f"{name}.ipynb" for name in names)
        unused = (path for path in paths if path.resolve() not in self._taken)
        path = next(path for path in unused if not path.exists() or is_executed(path))
        self._taken.add(path.resolve())
        return path


def is_executed(path: Path) -> bool:
    """Whether a check wrote this notebook. Once its cells are edited, it is the user's."""
    try:
        notebook = form.load(path)
    except form.NotebookError:
        return False
    return notebook.metadata.get("gpulib", {}).get("executed") == _digest(notebook)


def _digest(notebook: NotebookNode) -> str:
    sources = json.dumps([cell.source for cell in notebook.cells])
    return hashlib.sha256(sources.encode()).hexdigest()[:16]


def _is_our_page(path: Path) -> bool:
    return path.is_file() and path.read_bytes().endswith(SIGNATURE)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _destination(file: Path | None) -> Path | None:
    return file.resolve() if file and not _is_stream(file) else file


def _may_replace(path: Path, suffix: str) -> bool:
    if not path.is_file():
        return not path.is_dir()
    if path.suffix.lower() == suffix:
        return True
    opening = OPENINGS[suffix]  # how a report of ours begins
    with path.open("rb") as file:
        return file.read(len(opening)) in (b"", opening)
