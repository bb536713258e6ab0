"""A kernel with the user's own headers written into its source, so that it compiles anywhere."""

import re
from pathlib import Path

from gpulib.runtime.kernel import Kernel
from gpulib.runtime.lines import is_users

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](.+?)[>"].*', re.MULTILINE)
_FOLDER = re.compile(r"(?:-I|--include-path=)\s*(.+)")


def self_contained(kernel: Kernel) -> Kernel:
    """`kernel` itself, unless its options name a folder of the user's."""
    named = {option: Path(m[1]) for option in kernel.options if (m := _FOLDER.fullmatch(option))}
    own = {o: f for o, f in named.items() if is_users(f"{f}/") and not (f / "cuda.h").exists()}
    if not own:
        return kernel
    done: set[Path] = set()

    def expand(text: str, folders: list[Path]) -> str:
        def inline(line: re.Match[str]) -> str:
            found = [path.resolve() for f in folders if (path := f / line[1]).is_file()]
            if not found or found[0] in done:
                return "" if found else line[0]
            done.add(found[0])
            header = found[0].read_text(errors="replace").replace("#pragma once", "")
            return expand(header, [found[0].parent, *own.values()])

        return _INCLUDE.sub(inline, text)

    options = [option for option in kernel.options if option not in own]
    return Kernel(expand(kernel.code, list(own.values())), kernel.name, options)
