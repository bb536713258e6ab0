"""Reading nvcc's fat binaries: the PTX in one, and the source that this was compiled from."""

import ctypes
import json
import re
import struct
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

from gpulib.adapters.cudart.nvcc import RECIPE
from gpulib.emulator.ptx.parse import read_source
from gpulib.runtime.source import Source

HEADER = struct.Struct("<IHHQ")  # a magic number, a version, its own size, the size of the images
_MAGIC = struct.pack("<I", 0xBA55ED50)
# An image's kind, the sizes of its header, of its data and of that without padding, its flags, and
# its size once it is unpacked.
_IMAGE = struct.Struct("<H2xIQI20xQ8xQ")
_PTX, _LZ4, _ZSTD = 1, 0x2000, 0x8000
_RECIPE = re.compile(rf"^\.global[^\n=]*{RECIPE}\w*\[\d+\] = \{{([\d, ]*)\}};", re.MULTILINE)


def ptx_of_library(path: str) -> Iterator[str]:
    """The PTX in all of a file's fat binaries, which lie one after another."""
    with open(path, "rb") as file:
        section = ELFFile(file).get_section_by_name(".nv_fatbin")
        data = section.data() if section else b""
    start = 0
    while (start := data.find(_MAGIC, start)) >= 0:
        *_, header_size, size = HEADER.unpack_from(data, start)
        yield from ptx_images(data[start : start + header_size + size])
        start += header_size + size


def ptx_images(data: bytes) -> Iterator[str]:
    """The PTX in one fat binary."""
    position = HEADER.unpack_from(data)[2]
    while position < len(data):
        kind, header_size, size, packed_size, flags, whole_size = _IMAGE.unpack_from(data, position)
        image = data[position + header_size : position + header_size + size]
        if kind == _PTX:
            if flags & (_LZ4 | _ZSTD):
                image = _unpacked(image[:packed_size], whole_size, flags)
            if image:
                yield image.rstrip(b"\0").decode(errors="replace")
        position += header_size + size


def _unpacked(image: bytes, size: int, flags: int) -> bytes:
    """By the system's library. Empty if there is none."""
    output, sizes = ctypes.create_string_buffer(size), ctypes.c_size_t
    try:
        if flags & _ZSTD:
            unpack = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
            count = unpack(output, sizes(size), image, sizes(len(image)))
        else:
            count = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe(image, output, len(image), size)
    except OSError:
        return b""
    return output.raw[: max(count, 0)]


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
