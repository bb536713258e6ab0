"""What a program needs of its surroundings in order to run somewhere else."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpulib.faults import GpulibError, Line
from gpulib.runtime.lines import Site, is_users
from gpulib.triage.capture import LIMIT
from gpulib.triage.program import Program, read_script, syntax_problem
from gpulib.triage.report.masking import Masker, is_dotenv
from gpulib.triage.shrink.outline import Texts
from gpulib.triage.watch.files import files_read
from gpulib.triage.watch.run import Run

_KERNEL_FILES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl", ".c", ".cc", ".cpp", ".ptx")
_INCLUDED = re.compile(r"""#\s*include\s*\\?["<]([\w./+-]+)""")  # in C++, or in a Python string
_LARGEST_TEXT = 1 << 20  # bytes; a larger file is data, whatever it holds


@dataclass(frozen=True)
class Copy:
    """A program's files, by their names in a folder of its own, and what it is given."""

    texts: Texts
    sources: dict[str, str] = field(default_factory=dict)  # of kernels, for the user to edit
    data: dict[str, bytes] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    stdin: bytes = b""
    # For each file or cell of the original: its name here, and how many lines come before it.
    places: dict[str, Site] = field(default_factory=dict)

    def site_of(self, line: Line | None) -> Site | None:
        """Where a line of the original lies in the copy."""
        if line is None or line.file not in self.places:
            return None
        name, offset = self.places[line.file]
        return name, offset + line.number

    def masked(self, masker: Masker) -> list["Copy"]:
        """The copy with all masked, and then with less and less, in case the fault needs that.

        Its data is always masked. The arguments may need a private path, but no secret.
        """
        data = {name: _masked_bytes(content, masker) for name, content in self.data.items()}
        as_typed = masked_code = replace(self, data=data, stdin=_masked_bytes(self.stdin, masker))
        texts = {name: masker.in_code(text) for name, text in self.texts.items()}
        sources = {name: masker.in_code(text) for name, text in self.sources.items()}
        if not any(syntax_problem(text, name) for name, text in texts.items()):
            masked_code = replace(as_typed, texts=texts, sources=sources)
        masks = masker.in_prose, masker.in_data
        copies = [replace(masked_code, args=tuple(map(mask, self.args))) for mask in masks]
        copies += [masked_code, as_typed]
        return [copy for number, copy in enumerate(copies) if copy not in copies[:number]]


def gather(program: Program, run: Run, failing: Line | None) -> Copy:
    """The script, the modules and the kernel sources near it, and the data that it read there."""
    opened = {Path(file) for file in files_read(run) if is_users(file) and os.path.isfile(file)}
    # A module whose import failed has been opened, but is no longer among the modules.
    python = {Path(file) for file in (*run.modules, failing.file if failing else "")} | opened
    python = {path for path in python if path.suffix == ".py" and path != program.path}
    layout = _Layout(program, python | opened)

    script = layout.script_name
    texts, places = {script: ""}, {}
    for file, text in program.cells.items():
        places[file] = script, texts[script].count("\n")
        texts[script] += text + "\n"
    for path in sorted(python):
        name = layout.name_of(path)
        if name and name not in texts and (module := _python_in(path)) is not None:
            texts[name], places[str(path)] = module, (name, 0)

    sources: dict[str, str] = {}
    data: dict[str, bytes] = {}
    args, room = program.args, LIMIT
    for path in sorted(opened - python - {program.path}):
        given = [
            each for each in args if Path(os.path.abspath(program.folder / _value(each))) == path
        ]
        name = layout.name_of(path) or (path.name if given else None)
        if not name or name in texts or path.suffix == ".pyc" or is_dotenv(path):
            continue
        if source := _kernel_source_in(path):
            sources[name] = source
        elif path.stat().st_size <= room:
            data[name] = path.read_bytes()
            room -= len(data[name])
        args = tuple(
            each.removesuffix(_value(each)) + name if each in given else each for each in args
        )
    for path in _headers(layout, [*texts.values(), *sources.values()], opened):
        if (name := layout.name_of(path)) and (source := _kernel_source_in(path)):
            sources[name] = source

    texts = {name: layout.relative(text) for name, text in texts.items()}
    sources = {name: layout.relative(text) for name, text in sources.items()}
    return Copy(texts, sources, data, tuple(map(layout.relative, args)), program.stdin, places)


class _Layout:
    """Where the original's files go in the copy's one folder.

    That stands for the script's folder and for the working folder at once. But if the script lies
    below the working folder, and uses files from above its own, they all keep their places.
    """

    def __init__(self, program: Program, used: set[Path]) -> None:
        home, folder = program.path.resolve().parent, program.folder.resolve()
        reaches_up = any(p.is_relative_to(folder) and not p.is_relative_to(home) for p in used)
        is_nested = home.is_relative_to(folder) and reaches_up
        self.roots = [folder] if is_nested else list(dict.fromkeys([home, folder]))
        self.home = home
        script = home / program.path.with_suffix(".py").name
        self.script_name = str(script.relative_to(self.roots[0]))

    def name_of(self, path: Path) -> str | None:
        """None for a file elsewhere, or in a hidden folder such as a cache."""
        for root in self.roots:
            if path.is_relative_to(root) and path.is_file() and is_users(str(path)):
                name = path.relative_to(root)
                return None if any(part.startswith(".") for part in name.parts[:-1]) else str(name)
        return None

    def relative(self, text: str) -> str:
        """By a whole path, the copy would read the original's file and miss an edit to its own."""
        for root in self.roots:
            if len(root.parts) > 2:  # "/tmp" or "/data" may well be meant as it stands
                text = re.sub(rf"""(?<![\w./]){re.escape(str(root))}(?![^/"'\s])""", ".", text)
                text = text.replace(f"-I{root}/", "-I./")
        return text


def _headers(layout: _Layout, texts: list[str], opened: set[Path]) -> Iterator[Path]:
    """The headers nearby that `texts` include. The compiler opens them without Python's knowing."""
    folders = {layout.home, *layout.roots, *(path.parent for path in opened)}
    folders = {folder for folder in folders if any(map(folder.is_relative_to, layout.roots))}
    found: set[Path] = set()
    for text in texts:  # grows
        for name in set(_INCLUDED.findall(text)):
            patterns = [f"{levels}{glob.escape(name)}" for levels in ("", "*/", "*/*/")]
            if os.path.isabs(name):
                paths = {Path(name)}
            else:
                paths = {path for f in folders for pattern in patterns for path in f.glob(pattern)}
            for path in {Path(os.path.normpath(path)) for path in paths} - found:
                found.add(path)
                texts.append(_kernel_source_in(path) or "")
                yield path


def _python_in(path: Path) -> str | None:
    try:
        text = read_script(path)
    except (GpulibError, OSError):
        return None
    return None if syntax_problem(text, path.name) else text


def _kernel_source_in(path: Path) -> str | None:
    try:
        text = path.read_text() if path.stat().st_size <= _LARGEST_TEXT else ""
    except (OSError, UnicodeError):
        return None
    return text if path.suffix in _KERNEL_FILES or "__global__" in text else None


def _masked_bytes(content: bytes, masker: Masker) -> bytes:
    if len(content) > _LARGEST_TEXT:
        return content
    try:
        return masker.in_data(content.decode()).encode()
    except UnicodeError:
        return content


def _value(argument: str) -> str:
    return argument.partition("=")[2] if argument.startswith("-") else argument
