"""Where the original's files go in a copy's folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpulib.runtime.lines import is_users
from gpulib.watch.program import UserProgram

_LEVELS_UP = 2  # above the script's folder; code from further away is not part of the project


class FolderLayout:
    """The copy's folder stands for the deepest one that holds the script and what it uses nearby.

    For `cd project/scripts; python train.py`, which reads `../kernels/scale.cu`, that is `project`.
    The copy then has `scripts/train.py` and `kernels/scale.cu`, and works in `scripts`. A working
    folder that lies elsewhere is laid over the copy's folder.
    """

    def __init__(self, program: UserProgram, code: Iterable[Path], data: Iterable[Path]) -> None:
        self.home, working = program.path.resolve().parent, program.folder.resolve()
        # "/tmp" and "/home/me" hold many projects.
        above = [folder for folder in self.home.parents[:_LEVELS_UP] if len(folder.parts) > 2]
        reach = [working] if self.home.is_relative_to(working) else []
        near = [path for path in code if _is_within(path, [*above, *reach])]
        near += [path for path in data if _is_within(path, reach)]
        root = Path(os.path.commonpath([self.home, *(path.parent for path in near)]))
        self.roots = [root] if working.is_relative_to(root) else [root, working]
        self.working = working.relative_to(root) if working.is_relative_to(root) else Path()
        self.script = str(self.home.relative_to(root) / program.path.with_suffix(".py").name)

    def name_of(self, path: Path) -> str | None:
        """None for a file elsewhere, or in a hidden folder such as a cache."""
        for root in self.roots:
            if _is_within(path, [root]) and is_users(str(path)):
                return str(path.relative_to(root))
        return None

    def reference(self, name: str) -> str:
        """How the running copy refers to one of its files."""
        return os.path.relpath(name, self.working)

    def prelude(self) -> str:
        """The Python, if any, that takes the script to its working folder."""
        if self.working == Path():
            return ""
        way = os.path.relpath(self.working, os.path.dirname(self.script) or ".")
        return f"import os; os.chdir(os.path.join(os.path.dirname(__file__), {way!r}))\n"

    def relative(self, text: str, moved: dict[Path, str]) -> str:
        """By a whole path, the copy would use the original's file, and miss an edit to its own.

        `moved` has the names of the files that were brought in from elsewhere.
        """
        # "/tmp" or "/data" may well be meant as it stands.
        roots = {root: "." for root in self.roots if len(root.parts) > 2}
        for path, name in (moved | roots).items():
            whole = rf"""(?:(?<![\w./:])|(?<=-I)){re.escape(str(path))}(?![^/"'\s])"""
            text = re.sub(whole, self.reference(name).replace("\\", r"\\"), text)
        return text


def _is_within(path: Path, folders: list[Path]) -> bool:
    """Whether `path` lies under one of `folders`, and not in a hidden one there."""
    ways = (path.parent.relative_to(each) for each in folders if path.parent.is_relative_to(each))
    return any(not any(part.startswith(".") for part in way.parts) for way in ways)
