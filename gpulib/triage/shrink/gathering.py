"""What a program needs of its surroundings in order to run somewhere else."""

import ast
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpulib.capture.stored import LIMIT
from gpulib.faults import GpulibError, Line
from gpulib.runtime.compilers.headers import follow_includes, included
from gpulib.runtime.lines import Site
from gpulib.triage.report.masking import Masker, is_dotenv, is_text
from gpulib.triage.shrink.layout import FolderLayout
from gpulib.triage.shrink.outline import Texts
from gpulib.triage.surroundings import Surroundings
from gpulib.watch.program import UserProgram, read_script, syntax_problem

STDIN = ".stdin"  # the name of the standard input, among files and in a capture
_KERNEL_FILES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl", ".c", ".cc", ".cpp", ".ptx")
_LARGEST_TEXT = 1 << 20  # bytes; a larger file is data, whatever it holds
_SEARCHED = 16 << 20  # bytes of text, in all of a copy's data, that are searched for secrets


@dataclass(frozen=True)
class Copy:
    """A program's files, by their names in a folder of its own, and what it is given."""

    texts: Texts
    sources: dict[str, str] = field(default_factory=dict)  # of kernels, for the user to edit
    data: dict[str, bytes] = field(default_factory=dict)  # STDIN too, if it has any
    args: tuple[str, ...] = ()
    # For each file or cell of the original: its name here, and how many lines come before it.
    places: dict[str, Site] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, str | bytes]:
        return {**self.texts, **self.sources, **self.data}

    @property
    def uses_gpulib(self) -> bool:
        return any(re.search(r"\b(import|from) .*\bgpulib\b", text) for text in self.texts.values())

    def site_of(self, line: Line | None) -> Site | None:
        """Where a line of the original lies in the copy."""
        if line is None or line.file not in self.places:
            return None
        name, offset = self.places[line.file]
        return name, offset + line.number

    def with_safe_data(self, masker: Masker) -> "Copy":
        """The copy with its data masked, and without the files of which that cannot be done."""
        data, room = {}, _SEARCHED
        for name, content in sorted(self.data.items(), key=lambda item: len(item[1])):
            room -= len(content) if is_text(content) else 0
            if room < 0 and is_text(content):
                continue
            if (masked := masker.in_file(content)) is not None:
                data[name] = masked
        return replace(self, data=data)

    def masked(self, masker: Masker) -> list["Copy"]:
        """The copy with its code and arguments masked, and then less, in case the fault needs that.

        The arguments may need a private path, but no secret.
        """
        masked_code = self
        texts = {name: masker.in_code(text) for name, text in self.texts.items()}
        sources = {name: masker.in_code(text) for name, text in self.sources.items()}
        if not any(syntax_problem(text, name) for name, text in texts.items()):
            masked_code = replace(self, texts=texts, sources=sources)
        masks = masker.in_prose, masker.in_data
        copies = [replace(masked_code, args=tuple(map(mask, self.args))) for mask in masks]
        copies += [masked_code, self]
        return [copy for number, copy in enumerate(copies) if copy not in copies[:number]]


def gather(program: UserProgram, around: Surroundings, also: Iterable[Path] = ()) -> Copy:
    """The script, the modules and the kernel sources near it, and the data that it read there."""

    def is_given(path: Path) -> bool:
        return not (around.is_new(path) or path in around.caches or is_dotenv(path))

    opened = {path for path in {*around.read, *also} if path.is_file() and is_given(path)}
    opened -= {program.path}
    python = {path for path in opened if path.suffix == ".py"}
    kernels = {path: text for path in opened - python if (text := _kernel_source_in(path))}
    layout = FolderLayout(program, [*python, *kernels], opened)
    texts, places = _python(program, layout, python)

    # A file from elsewhere is brought in if the arguments or the code say where it is.
    given = {Path(os.path.abspath(program.folder / _value(each))): each for each in program.args}
    written = {path for path in around.written if not path.is_dir()}
    named = {path for path in {*kernels, *written} if any(str(path) in t for t in texts.values())}
    moved = {
        path: path.name
        for path in sorted((opened - python | written) & {*given, *named})
        if not layout.name_of(path) and not path.is_relative_to("/dev")
    }
    sources: dict[str, str] = {}
    data = {STDIN: program.stdin} if program.stdin else {}
    room = LIMIT
    for path in sorted(opened - python):
        name = layout.name_of(path) or moved.get(path)
        if name and path in kernels:
            sources[name] = kernels[path]
        elif name and path.stat().st_size <= room:
            data[name] = path.read_bytes()
            room -= len(data[name])
    for path in filter(is_given, _headers(layout, texts, sources, opened)):
        if (name := layout.name_of(path)) and (source := _kernel_source_in(path)):
            sources[name] = source
    placed = [path for path in written if not around.is_new(path.parent)]
    folders = {layout.working} | {Path(n).parent for n in map(layout.name_of, placed) if n}
    filled = {parent for name in (*texts, *sources, *data) for parent in Path(name).parents}
    sources |= {str(folder / ".keep"): "" for folder in sorted(folders - filled)}

    renamed = {
        argument: argument.removesuffix(_value(argument)) + layout.reference(moved[path])
        for path, argument in given.items()
        if path in moved
    }
    return Copy(
        {name: layout.relative(text, moved) for name, text in texts.items()},
        {name: layout.relative(text, moved) for name, text in sources.items()},
        data,
        tuple(renamed.get(each) or layout.relative(each, {}) for each in program.args),
        places,
    )


def _python(
    program: UserProgram, layout: FolderLayout, modules: set[Path]
) -> tuple[Texts, dict[str, Site]]:
    """The copy's `texts` and `places`. A notebook's cells become one script."""
    has_future = any("__future__" in text for text in program.cells.values())  # must come first
    script, places = "" if has_future else layout.prelude(), {}
    for file, text in program.cells.items():
        places[file] = layout.script, script.count("\n")
        script += text + "\n"
    texts = {layout.script: script}
    for path in sorted(modules):
        name = layout.name_of(path)
        if name and name not in texts and (module := _python_in(path)) is not None:
            texts[name], places[str(path)] = module, (name, 0)
    return texts, places


def _headers(
    layout: FolderLayout, texts: Texts, sources: dict[str, str], opened: set[Path]
) -> list[Path]:
    """The headers nearby that the code includes. The compiler opens them, and not Python."""
    nodes = (node for text in texts.values() for node in ast.walk(ast.parse(text)))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant)]
    code = [text for text in (*strings, *sources.values()) if isinstance(text, str)]
    names = {name for text in code for name in included(text) if name}
    if not names:
        return []
    # The include path is not known, so it is taken to be the folders nearby, two levels deep.
    near = {layout.home, *layout.roots, *(path.parent for path in opened)}
    near = {folder for folder in near if any(map(folder.is_relative_to, layout.roots))}
    near |= {inner for folder in near for depth in ("*/", "*/*/") for inner in folder.glob(depth)}
    found, _ = follow_includes(names, str(layout.home), [str(folder) for folder in near])
    return [Path(file) for file in sorted(found)]


def _python_in(path: Path) -> str | None:
    try:
        text = read_script(path)
    except (GpulibError, OSError):
        return None
    return None if syntax_problem(text, path.name) else text


def _kernel_source_in(path: Path) -> str | None:
    try:
        text = path.read_text("utf-8") if path.stat().st_size <= _LARGEST_TEXT else ""
    except (OSError, UnicodeError):
        return None
    return text if path.suffix in _KERNEL_FILES or "__global__" in text else None


def _value(argument: str) -> str:
    return argument.partition("=")[2] if argument.startswith("-") else argument
