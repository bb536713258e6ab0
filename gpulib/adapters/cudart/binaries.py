"""Reading nvcc's fat binaries: the PTX in one, and the source that this was compiled from."""

import json
import re
import struct
from collections.abc import Iterator

from gpulib.adapters.cudart.nvcc import RECIPE
from gpulib.emulator.ptx.parse import read_source
from gpulib.runtime.source import Source

HEADER = struct.Struct("<IHHQ")  # a magic number, a version, its own size, the size of the images
_IMAGE = struct.Struct("<HHIQ")  # the kind, a version, the size of its header, the size of its data
_PTX = 1
_RECIPE = re.compile(rf"^\.global[^\n=]*{RECIPE}\w*\[\d+\] = \{{([\d, ]*)\}};", re.MULTILINE)


def ptx_images(data: bytes) -> Iterator[str]:
    """The PTX in one fat binary, where it is not compressed."""
    position = HEADER.unpack_from(data)[2]
    while position < len(data):
        kind, _, header_size, size = _IMAGE.unpack_from(data, position)
        image = data[position + header_size : position + header_size + size]
        if kind == _PTX and re.match(rb"\s*(//|\.version)", image):
            yield image.rstrip(b"\0").decode(errors="replace")
        position += header_size + size


def split_recipe(ptx: str) -> tuple[str, Source | None]:
    """The PTX without the recipe that `nvcc.py` put in it, and the source that the recipe gives."""
    found = _RECIPE.search(ptx)
    if found is None:
        return ptx, None
    recipe = json.loads(bytes(map(int, found[1].split(","))).rstrip(b"\0"))
    ptx = ptx[: found.start()] + ptx[found.end() :]
    sources, named = recipe["sources"], read_source(ptx).paths.values()
    # One command may have compiled several files. A file's kernels may all be in its headers.
    files = [file for file in sources if file in named or len(sources) == 1]
    if not files:
        return ptx, None
    return ptx, Source(sources[files[0]], files[0], "nvcc", tuple(recipe["options"]))
