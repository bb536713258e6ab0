"""The emulator's nvcc: it runs the real one, with other flags.

    python nvcc.py REAL_NVCC ARCH LIBRARY_FOLDER ARGUMENTS...

Each compiled file gets readable PTX with lines, and a recipe: its own source and options, from
which a fault's debug build is made. A build starts this once for each file, so it runs as a
script, and imports nothing of gpulib's.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

HEADERS = str(Path(__file__).with_name("include"))
RECIPE = "gpulib_recipe"
# Lines for the host's code too, and a frame for each of its calls.
LINE_FLAGS = ("-lineinfo", "-Xcompiler=-g1,-fno-optimize-sibling-calls")
# What is static or in an unnamed namespace has a hash of the file's path in its symbol. These give
# it the one that it has in the debug build, whose main file is /dev/null.
_AS_NULL = "--orig_src_file_name=null,--orig_src_path_name=/dev/null"
_NAMING = (f"-Xcudafe={_AS_NULL}", f"-Xcicc={_AS_NULL}")

_TARGETS = {"-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"}
_PACKING = {"-cudart", "--cudart", "-compress-mode", "--compress-mode"}
_FOLDERS = {"-I", "--include-path", "-isystem", "--system-include"}
_OUTPUTS = {"-o", "--output-file", "-MF", "--dependency-output", "-MT", "-x", "--x"}
_LINKING = {"-L", "--library-path", "-l", "--library", "-Xlinker", "--linker-options"}
# Any other option is passed on word for word, so it does not matter whether it has a value.
_HAS_VALUE = _TARGETS | _PACKING | _FOLDERS | _OUTPUTS | _LINKING
_HAS_VALUE |= {"-Xcompiler", "--compiler-options"}  # whose value may look like one of those
_INPUTS = (".cu", ".c", ".cc", ".cpp", ".cxx", ".o", ".a", ".so")
_COMPILE, _SHARED = {"-c", "--compile"}, {"-shared", "--shared"}
_DEPENDENCIES = {"-MD", "-MMD", "-MP", "--generate-dependencies-with-compile"}


def builds_library(words: Sequence[str]) -> bool:
    return not _SHARED.isdisjoint(words)


def parse(words: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each option's name, its value, and its words as they were given. An input has no name."""
    rest = iter(words)
    for word in rest:
        if word.endswith(_INPUTS) and not word.startswith("-"):
            yield "", word, [word]
        elif word in _HAS_VALUE:
            value = next(rest, "")
            yield word, value, [word, value]
        elif word[:2] in ("-I", "-L") or (word[:2] == "-l" and word not in ("-lineinfo", "-lib")):
            yield word[:2], word[2:].removeprefix("="), [word]
        else:
            name, _, value = word.partition("=")
            yield name, value, [word]


def sources_and_options(words: Sequence[str], folder: str) -> tuple[list[str], list[str]]:
    """A command's CUDA files, and the options that compile one of them alone, from any folder."""
    parsed = list(parse(words))
    endings = (".cu", ".cpp", ".cc") if any(each[:2] == ("-x", "cu") for each in parsed) else ".cu"
    files, options = [], []
    for name, value, given in parsed:
        if not name:
            if value.endswith(endings):
                files.append(os.path.abspath(os.path.join(folder, value)))
        elif name in _FOLDERS:
            options += [name, os.path.normpath(os.path.join(folder, value))]
        elif name not in _PACKING | _OUTPUTS | _LINKING | _COMPILE | _SHARED | _DEPENDENCIES:
            options += given
    return files, options


def _recipe_header(words: Sequence[str]) -> str:
    files, options = sources_and_options(words, os.getcwd())
    files = list(filter(os.path.isfile, files))  # nvcc will say which is missing
    sources = {file: Path(file).read_text("utf-8", "surrogateescape") for file in files}
    recipe = json.dumps({"sources": sources, "options": [*options, "-isystem", HEADERS]})
    return (
        "#ifdef __CUDACC__\n"
        f"static __device__ __attribute__((used)) const char {RECIPE}[] = {json.dumps(recipe)};\n"
        "#endif\n"
    )


def main(nvcc: str, arch: str, libraries: str, *words: str) -> int:
    parsed = list(parse(words))
    links = builds_library(words)
    if not links and _COMPILE.isdisjoint(words):
        return subprocess.call([nvcc, *words])
    kept = [word for name, _, given in parsed if name not in _TARGETS | _PACKING for word in given]
    if arch == "compute_90" and any("_90a" in word for word in words):  # for wgmma
        arch += "a"
    # ptxas runs as well, so that it refuses what it would in a real build.
    target = f"-gencode=arch={arch},code=[{arch},{arch.replace('compute', 'sm')}]"
    command = [nvcc, *kept, target, "-no-compress", *LINE_FLAGS, *_NAMING, "-isystem", HEADERS]
    if links:
        command += ["-cudart=none", f"-L{libraries}", "-lcudart"]
    outputs = [value for name, value, _ in parsed if name in ("-o", "--output-file")]
    with tempfile.TemporaryDirectory(prefix="gpulib-") as scratch:
        # A list of dependencies will name the header, and then it must stay.
        is_listed = outputs and not _DEPENDENCIES.isdisjoint(words)
        header = Path(f"{outputs[0]}.recipe.h" if is_listed else f"{scratch}/recipe.h")
        header.write_text(_recipe_header(words), "utf-8")
        # To ninja, a header that is newer than the start of its compile makes the object stale.
        os.utime(header, (1, 1))
        return subprocess.call([*command, "-include", str(header.absolute())])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
