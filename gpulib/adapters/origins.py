"""Finding where the lines of a kernel's source were typed.

CuPy is handed a string. A fault at its line 7 should name the line of the user's file that holds
that text, even if the string was indented, joined from parts, formatted, or read from a `.cu`
file. So the string is compared with each string literal in the files that were running, and with
the CUDA files beside them.
"""

import ast
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from gpulib.faults import Line
from gpulib.runtime.lines import Site, cell_name, cell_names, is_users, locate, users_modules
from gpulib.runtime.source import Source

CUDA_FILES = ("*.cu", "*.cuh", "*/*.cu", "*/*.cuh")
SIMILAR = 0.7  # a line that was formatted still resembles its template this much
_GPULIB = str(Path(__file__).parent.parent) + "/"


class _Candidate(NamedTuple):
    """A text that someone typed: its lines, stripped, and where each of them stands."""

    file: str
    texts: list[str]
    numbers: list[int]


class _Match(NamedTuple):
    score: float  # characters that agree
    sites: dict[int, Site]  # by the index of the source's line


def calling_sites() -> tuple[Site, ...]:
    """The calls under way that may hold a kernel's source, innermost first.

    The innermost counts even in an installed package, since that may be the code under test.
    """
    sites: list[Site] = []
    frame = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(file) or not (sites or file.startswith(_GPULIB)):
            sites.append((file, frame.f_lineno))
        frame = frame.f_back  # type: ignore[assignment]
    return tuple(sites)


def find_origins(code: str, sites: tuple[Site, ...]) -> dict[int, Line]:
    """For each line of `code` that can be found, by its number, the line where it was typed."""
    wanted = [text.strip() for text in code.split("\n")]
    found: dict[int, Site] = {}
    for candidates in (_literals_at(sites), _elsewhere(sites)):
        matches = [_match(wanted, candidate) for candidate in candidates]
        # The sort is stable, so of two equal texts the one nearer to the call wins.
        for match in sorted(matches, key=lambda match: -match.score):
            if _mostly_new(match, found, wanted):
                found = match.sites | found
        if all(index in found for index, text in enumerate(wanted) if text):
            break
    lines = {index + 1: locate(site) for index, site in found.items()}
    return {number: line for number, line in lines.items() if line}


def of_written_file(source: Source, sites: tuple[Site, ...]) -> dict[int, Line]:
    """The same for a file that a program may have written from a string, only to compile it."""
    path = Path(source.file)
    is_written = path.name == "cuda.cu" or not path.exists()  # the first is `load_inline`'s name
    return find_origins(source.code, sites) if is_written and source.compiler else {}


def _mostly_new(match: _Match, found: dict[int, Site], wanted: list[str]) -> bool:
    """Whether this is another part of the source, and not a look-alike of a part that is found."""
    new = sum(len(wanted[index]) for index in match.sites if index not in found)
    return new > sum(len(wanted[index]) for index in match.sites if index in found)


def _match(wanted: list[str], candidate: _Candidate) -> _Match:
    score, sites = 0.0, {}
    steps = SequenceMatcher(None, wanted, candidate.texts, autojunk=False).get_opcodes()
    for _, start, end, other_start, other_end in steps:
        if end - start != other_end - other_start:
            continue
        for index, other in zip(range(start, end), range(other_start, other_end), strict=True):
            likeness = _likeness(wanted[index], candidate.texts[other])
            if likeness >= SIMILAR:
                score += likeness * len(wanted[index])
                sites[index] = candidate.file, candidate.numbers[other]
    # A few common lines, such as "}", do not make a text the origin.
    shorter = min(sum(map(len, wanted)), sum(map(len, candidate.texts)))
    return _Match(score, sites) if score > shorter / 2 else _Match(0, {})


def _likeness(text: str, other: str) -> float:
    return 1.0 if text == other else SequenceMatcher(None, text, other).ratio()


def _literals_at(sites: tuple[Site, ...]) -> Iterator[_Candidate]:
    """The string literals of the running files, those nearest to each call first."""
    seen = set()
    for file, number in sites:
        if file not in seen:
            seen.add(file)
            yield from sorted(_literals(file), key=lambda each: _distance(each, number))


def _distance(candidate: _Candidate, number: int) -> int:
    return min(abs(candidate.numbers[0] - number), abs(candidate.numbers[-1] - number))


def _elsewhere(sites: tuple[Site, ...]) -> Iterator[_Candidate]:
    running = dict.fromkeys(file for file, _ in sites)
    # A cell has no folder of its own, and `%%writefile` writes to the working one.
    folders = [Path(file).parent if Path(file).is_file() else Path.cwd() for file in running]
    for folder in dict.fromkeys(folders):
        for path in (path for pattern in CUDA_FILES for path in folder.glob(pattern)):
            texts = [text.strip() for text in path.read_text("utf-8", "replace").split("\n")]
            yield _Candidate(str(path), texts, list(range(1, len(texts) + 1)))
    cells = [file for file in reversed([*linecache.cache, *cell_names]) if cell_name(file)]
    modules = [file for file in users_modules() if file.endswith(".py")]
    for file in dict.fromkeys([*cells, *modules]):  # of the cells, the one that ran last is first
        if file not in running:
            yield from _literals(file)


def _literals(file: str) -> Iterator[_Candidate]:
    lines = linecache.getlines(file)
    for node, value in _strings(_parsed(lines)):
        texts = [text.strip() for text in value.split("\n")]
        last = node.end_lineno or node.lineno
        yield _Candidate(file, texts, _line_numbers(texts, lines, node.lineno, last))


def _parsed(lines: list[str]) -> list[ast.stmt]:
    """The statements of a file or a cell. A cell's `%magic` and `!shell` lines are no Python."""
    without_magics = [re.sub(r"^(\s*)[%!].*", r"\1pass", line) for line in lines]
    for version in (lines, without_magics):
        with suppress(SyntaxError, ValueError):
            return ast.parse("".join(version)).body
    return []


def _strings(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, str]]:
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "run_cell_magic":
            continue  # IPython's form of a `%%magic` cell, with all its text on one line
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node, node.value
        elif isinstance(node, ast.JoinedStr):
            parts = (part.value if isinstance(part, ast.Constant) else "" for part in node.values)
            yield node, "".join(map(str, parts))
        else:
            yield from _strings(ast.iter_child_nodes(node))


def _line_numbers(texts: list[str], lines: list[str], first: int, last: int) -> list[int]:
    """Where each line of a literal stands. With `\\n` in it, several may share a line."""
    if len(texts) == last - first + 1:
        return list(range(first, last + 1))
    numbers, current = [], first
    for text in texts:
        later = (number for number in range(current, last + 1) if text in lines[number - 1])
        current = next(later, current)
        numbers.append(current)
    return numbers
