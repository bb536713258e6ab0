"""A finding as it may be shown to others."""

import os
from collections import Counter
from dataclasses import fields, replace
from typing import Any

from gpulib.faults import Fault, Line
from gpulib.triage.finding import Finding
from gpulib.triage.report.masking import Masker, is_dotenv
from gpulib.triage.surroundings import Surroundings

_MOST_FILES = 1000


def masker_for(finding: Finding, around: Surroundings) -> Masker:
    """One that knows the secrets of the program's surroundings, files, arguments and messages."""
    program, masker = finding.options.program, Masker(finding.options.program.path.parent)
    masker.learn_environment(os.environ)
    masker.learn_environment(around.environment)
    masker.learn_arguments(program.args)
    for text in program.cells.values():
        masker.learn_text(text, is_code=True)
    # python-dotenv looks in the folders above the program's, too.
    folders = {program.folder, *program.path.parents}
    files = {path for folder in folders for path in folder.glob("*env*") if is_dotenv(path)}
    files |= around.read
    # A data set may have thousands of files, and settings have a rare suffix beside those.
    suffixes = Counter(path.suffix for path in files)
    for path in sorted(files, key=lambda path: suffixes[path.suffix])[:_MOST_FILES]:
        masker.learn_file(path)
    if finding.fault:
        masker.learn_text(finding.fault.message)
        masker.learn_text(finding.fault.stderr or "", is_code=True)
    return masker


def shareable(fault: Fault, masker: Masker) -> Fault:
    """`fault`, with paths relative to the program, and with nothing secret or private in it."""

    def in_line(line: Line) -> Line:
        return Line(masker.in_prose(line.file), line.number, masker.in_code(line.text))

    changes: dict[str, Any] = {
        "message": masker.in_prose(fault.message),
        "stderr": fault.stderr and masker.in_prose(fault.stderr),
        "source": fault.source and masker.in_code(fault.source),
    }
    for field in fields(fault):
        value = getattr(fault, field.name)
        if isinstance(value, Line):
            changes[field.name] = in_line(value)
        elif isinstance(value, tuple) and all(isinstance(each, Line) for each in value):
            changes[field.name] = tuple(map(in_line, value))
    return replace(fault, **changes)
