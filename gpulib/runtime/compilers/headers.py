"""Finding the headers that a source may include, so that an edit to one is never missed.

NVRTC cannot say which files it read, so the directives are followed here. The search errs on the
side of too many: it ignores `#if`, and takes a name in every folder where it exists. A needless
header costs one compile when it changes, whereas a missed one would run stale code.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from gpulib.runtime.lines import is_users
from gpulib.runtime.source import Source

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# A directive or a `__has_include`, and the name after it unless a macro stands there.
_INCLUDE = re.compile(r'(?:#\s*include(?:_next)?\b|__has_include\s*\()\s*(?:[<"]([^>"\n]+)[>"])?')
_PATH_FLAG = re.compile(r"^-(?:I|include|isystem|iquote)")
_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

# The extra of the `cuda-toolkit` package that holds a header, by how the header's name starts.
_EXTRA_OF_HEADER = {
    "cublas": "cublas",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "cuda_profiler_api": "profiler",
    "nvtx3/": "nvtx",
    "nvml": "nvml",
}

# The user's headers and .cu files that this process has read, for a worker to watch.
files_read: set[str] = set()


class Header(NamedTuple):
    path: str
    version: str  # changes whenever the file does


@cache
def include_folders() -> tuple[str, ...]:
    """CUDA's header folders. The `crt` headers that `mma.h` needs may lie only beside nvcc."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = [find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    if not any(folder and Path(folder, "crt").is_dir() for folder in found):
        found.append(find_nvidia_header_directory("nvcc"))
    return tuple(dict.fromkeys(folder for folder in found if folder))


@cache
def installed_folders() -> tuple[str, ...]:
    """The folders that are always searched: CUDA's, and CuPy's if that is installed."""
    cupy = PathFinder.find_spec("cupy")  # on the disk, whatever stands for it in `sys.modules`
    if cupy and cupy.origin:
        return (*include_folders(), str(Path(cupy.origin).parent / "_core" / "include"))
    return include_folders()


def cure_for_cuda_header(header: str) -> str | None:
    """How to get a missing header, if it belongs to one of CUDA's libraries."""
    for start, extra in _EXTRA_OF_HEADER.items():
        if header.startswith(start):
            return (
                f'<{header}> is a part of CUDA. Install it with pip install "cuda-toolkit[{extra}]"'
                ", naming the version of cuda-toolkit that you have."
            )
    return None


def find_headers(source: Source, also: tuple[str, ...] = ()) -> tuple[Header, ...] | None:
    """Every file that compiling `source` may read. None if a macro names one of the user's.

    `also` has the folders that the compiler searches besides those of `installed_folders`.
    """
    words = _words(source)
    home = os.path.dirname(source.file) or "."
    folders = [".", *filter(os.path.isdir, words), *installed_folders(), *also]
    found, complete = follow_includes([*included(source.code), *words], home, folders)
    return tuple(Header(*item) for item in sorted(found.items())) if complete else None


def follow_includes(
    names: Iterable[str | None], home: str, folders: list[str]
) -> tuple[dict[str, str], bool]:
    """The versions, by path, of all that a file in `home` gets by including `names`.

    Also whether those are all, as they are unless a macro names one.
    """
    pending = [(name, home) for name in names]
    found: dict[str, str] = {}
    complete = True
    while pending:
        name, beside = pending.pop()
        if name is None:
            complete = False
            continue
        for path in paths_of(name, [beside, *folders]):
            if path in found:
                continue
            # An upgrade replaces all of these at once. To read PyTorch's would take seconds.
            if path.startswith(installed_folders()) or "-packages/torch/include/" in path:
                found[path] = str(os.path.getmtime(path))
                continue
            data = Path(path).read_bytes()
            found[path] = hashlib.sha256(data).hexdigest()
            inner = included(data.decode(errors="replace"))
            if is_users(path):
                files_read.add(path)
            else:
                inner = tuple(filter(None, inner))
            pending += [(each, os.path.dirname(path)) for each in inner]
    return found, complete


def _words(source: Source) -> list[str]:
    """Whatever in the options could be a path: `-Ia`, `-I a`, `--pre-include=a`, `-I a,b`."""
    texts = list(source.options)
    if source.compiler == "nvcc":
        texts += [os.environ.get(variable, "") for variable in _PATH_VARIABLES]
    words = []
    for text in texts:
        # A path may hold a separator itself, so the whole value is tried as well as its parts.
        for part in (text, text.partition("=")[2], *re.split(r"[\s=,:]", text)):
            words.append(_PATH_FLAG.sub("", part.strip()).strip(' "'))
    return [word for word in dict.fromkeys(words) if word and not word.startswith("-")]


@lru_cache(maxsize=256)
def included(text: str) -> tuple[str | None, ...]:
    """The names that `text` includes, with None for one that a macro gives."""
    text = _COMMENT.sub(lambda found: found[1] or " ", re.sub(r"\\\r?\n", "", text))
    return tuple(found[1] for found in _INCLUDE.finditer(text))


def paths_of(name: str, folders: list[str]) -> Iterator[str]:
    """The files that an included name may mean, in the order of `folders`."""
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            # `..` after a symbolic link must be followed as the system follows it.
            yield os.path.realpath(path) if ".." in path else os.path.abspath(path)
