"""Where a check writes. It replaces what an earlier check wrote, and nothing of the user's."""

import copy
import hashlib
import itertools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import Any

from nbformat import NotebookNode, v4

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
    _pages: dict[str | None, str] = field(default_factory=dict)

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
        """Save an executed notebook, and its page."""
        notebook.metadata.setdefault("gpulib", {})["executed"] = _digest(notebook)
        path = self._free(self.out, stem, ".ipynb", is_executed)
        form.save(notebook, path)
        if self.html:
            page = self._free(self.html, stem, ".html", _is_our_page)
            write_whole(page, _page(notebook, stem).encode(errors="replace") + SIGNATURE)
            self._pages[str(path)] = page.name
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

    def _free(self, folder: Path, stem: str, suffix: str, ours: Callable[[Path], bool]) -> Path:
        names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
        paths = (folder / f"{name}{suffix}" for name in names)
        path = next(
            p for p in paths if p.resolve() not in self._taken and (not p.exists() or ours(p))
        )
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


def _page(notebook: NotebookNode, title: str) -> str:
    shown = copy.deepcopy(notebook)
    for index, cell in enumerate(shown.cells):
        if cell.cell_type == "raw":  # nbconvert would paste its text into the page as HTML
            shown.cells[index] = v4.new_markdown_cell(indent(cell.source, "    "), id=cell.id)
    return _exporter().from_notebook_node(shown, {"metadata": {"name": title}})[0]


@cache
def _exporter() -> Any:
    from nbconvert import HTMLExporter

    # Without these addresses, the pages load nothing from elsewhere.
    return HTMLExporter(mathjax_url="", require_js_url="", mermaid_js_url="")
