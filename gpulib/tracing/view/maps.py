"""An array as pictures, with a cell for each element, coloured by who touched it."""

from __future__ import annotations

import base64
from colorsys import hls_to_rgb
from dataclasses import dataclass
from io import BytesIO
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.values import coordinate
from gpulib.faults import format_value
from gpulib.runtime.strided import c_strides
from gpulib.tracing.recording import Recording
from gpulib.tracing.touches import NOBODY, Touches, TracedArray

WIDTH, HEIGHT = 384, 384  # in pixels, which a picture passes only to keep its least cells
LEAST_CELL, ROOMY_CELL, MOST_CELL = 2, 6, 22  # a roomy one has a gap around it, and a sign in it
MAX_VALUES = 4096  # of one array that the page holds
NO_ELEMENT = -1

# Owners have cool colours, so that red and amber stand out. Each reads on white and on black.
TWICE_COLOUR, NEVER_COLOUR = "#e53935", "#ffb300"
CLEAR, UNREAD, TWICE, NEVER, SIGN, FIRST_BLOCK = range(6)
BLOCK_COLOURS = [
    "#3b78c9",
    "#3fae8c",
    "#8a63c7",
    "#5cc0e0",
    "#2b7d5b",
    "#b39be3",
    "#274f99",
    "#93cf7c",
]
FIRST_THREAD, THREAD_SHADES = FIRST_BLOCK + len(BLOCK_COLOURS), 32


class Picture(NamedTuple):
    action: str  # "written" or "read"
    owner: str  # "block" or "thread"
    address: str  # a data URL


@dataclass
class Map:
    array: TracedArray
    touches: Touches
    elements: np.ndarray  # the flat index that each cell shows, or NO_ELEMENT
    elements_in_a_cell: int
    width: int
    pictures: list[Picture]  # the first is the one to show at first

    def shown(self, table: np.ndarray) -> np.ndarray:
        return table.ravel()[self.elements]


def unwritten(recording: Recording) -> str:
    """What to call an element that has no writer."""
    return "not written before the fault" if recording.fault else "never written"


def summary(recording: Recording, touches: Touches) -> str:
    total, writes = touches.writes.size, touches.writes
    written, read = np.count_nonzero(writes), np.count_nonzero(touches.reader != NOBODY)
    parts = []
    if written:
        left = total - written
        parts.append(f"{left:,} {unwritten(recording)}" if left else "all written")
    if twice := np.count_nonzero(writes > 1):
        parts.append(f"{twice:,} written more than once")
    if read:
        parts.append("all read" if read == total else f"{read:,} read")
    return ", ".join(parts) or "neither written nor read"


def make_map(recording: Recording, array: TracedArray, touches: Touches, side: int) -> Map:
    """`side` is the most cells in a row or a column."""
    elements, elements_in_a_cell = _sampled(_laid_out(array.shape), touches, side)
    rows, columns = elements.shape
    wide = int(np.clip(WIDTH // columns, LEAST_CELL, MOST_CELL))
    high = int(np.clip(HEIGHT // rows, LEAST_CELL, wide))
    wide = min(wide, max(high, ROOMY_CELL))  # square, unless a tall array would be too thin
    found = Map(array, touches, elements, elements_in_a_cell, wide * columns, [])
    owners = ["block", "thread"] if prod(recording.grid) > 1 else ["thread"]
    is_written, is_read = touches.writes.any(), (touches.reader != NOBODY).any()
    # An untouched array stands out as never written, unless a fault came before its turn.
    is_output = is_written or not (is_read or recording.fault)
    for action, table, wanted in (
        ("written", touches.writer, is_output),
        ("read", touches.reader, is_read or not is_output),
    ):
        for owner in owners if wanted else []:
            threads = found.shown(table)
            cells = _colours(recording, threads, owner)
            cells[threads == NOBODY] = NEVER if action == "written" else UNREAD
            if action == "written":
                cells[found.shown(touches.writes) > 1] = TWICE
            cells[elements == NO_ELEMENT] = CLEAR
            found.pictures.append(Picture(action, owner, _png(_pixels(cells, wide, high))))
    return found


def _laid_out(shape: tuple[int, ...]) -> np.ndarray:
    """A vector wraps round at a whole number of warps. Leading axes lie one below another."""
    size = prod(shape)
    if len(shape) > 1:
        return np.arange(size).reshape(-1, shape[-1])
    columns = 32
    while columns * columns < size:
        columns *= 2
    columns = min(columns, size)
    elements = np.arange(-(-size // columns) * columns).reshape(-1, columns)
    return np.where(elements < size, elements, NO_ELEMENT)


def _sampled(elements: np.ndarray, touches: Touches, side: int) -> tuple[np.ndarray, int]:
    """In a large array a cell shows one element of a tile: one written twice or never, if any."""
    high, wide = (-(-length // side) for length in elements.shape)
    if high == wide == 1:
        return elements, 1
    padding = (0, -len(elements) % high), (0, -elements.shape[1] % wide)
    padded = np.pad(elements, padding, constant_values=NO_ELEMENT)
    rows, columns = len(padded) // high, padded.shape[1] // wide
    tiles = padded.reshape(rows, high, columns, wide).swapaxes(1, 2).reshape(rows, columns, -1)
    writes = touches.writes.ravel()[tiles]
    oddness = np.select([tiles == NO_ELEMENT, writes > 1, writes == 0], [-1, 2, 1], 0)
    return np.take_along_axis(tiles, oddness.argmax(-1, keepdims=True), -1)[..., 0], high * wide


def _colours(recording: Recording, threads: np.ndarray, owner: str) -> np.ndarray:
    block, thread = np.divmod(threads.astype(np.int64), prod(recording.block))
    if owner == "thread":
        return FIRST_THREAD + thread * THREAD_SHADES // prod(recording.block)
    x, y, z = (coordinate(block, recording.grid, axis) for axis in range(3))
    # These factors give neighbours along each axis different colours.
    return FIRST_BLOCK + (0 * block + x + 3 * y + 5 * z) % len(BLOCK_COLOURS)


def _pixels(cells: np.ndarray, wide: int, high: int) -> np.ndarray:
    """A cross and a dot tell the two odd kinds apart without their colours."""
    tiles = np.empty((*cells.shape, high, wide), np.uint8)
    tiles[...] = cells[..., None, None]
    if min(wide, high) >= ROOMY_CELL:
        down, across = np.meshgrid(
            *(np.linspace(-1, 1, n - 1) for n in (high, wide)), indexing="ij"
        )
        reach = np.maximum(abs(down), abs(across))
        cross = (abs(abs(down) - abs(across)) < 0.15) & (reach < 0.6)
        inner = tiles[..., :-1, :-1]
        inner[cells == TWICE] = np.where(cross, SIGN, TWICE)
        inner[cells == NEVER] = np.where(np.hypot(down, across) < 0.3, SIGN, NEVER)
        tiles[..., -1, :] = tiles[..., -1] = CLEAR
    return tiles.swapaxes(1, 2).reshape(len(cells) * high, -1)


def _palette() -> bytes:
    fixed = ["#000000", "#808080", TWICE_COLOUR, NEVER_COLOUR, "#202020", *BLOCK_COLOURS]
    shades = (
        hls_to_rgb(0.72 - 0.38 * share, 0.42 + 0.26 * share, 0.55)
        for share in np.linspace(0, 1, THREAD_SHADES)
    )
    ramp = bytes(round(255 * part) for shade in shades for part in shade)
    return b"".join(bytes.fromhex(colour[1:]) for colour in fixed) + ramp


def _png(pixels: np.ndarray) -> str:
    """An image survives where a notebook's scripts and SVG are stripped."""
    from PIL import Image  # `import gpulib` need not pay for it

    image, file = Image.fromarray(pixels), BytesIO()
    image.putpalette(_palette())
    image.save(file, "png", transparency=bytes([0, 56]))  # the opacity of CLEAR and of UNREAD
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def map_data(found: Map, line_keys: list[int | None], in_page: np.ndarray) -> dict[str, Any]:
    """For the script. `in_page` are the threads whose steps it has, counted through the grid."""
    array, touches, elements = found.array, found.touches, found.elements.ravel()
    writers = found.shown(touches.writer).ravel()
    cells = np.arange(elements.size)
    if cells.size > MAX_VALUES:
        cells = np.isin(writers, in_page).nonzero()[0][:MAX_VALUES]
    cells = cells[elements[cells] != NO_ELEMENT]
    touched = (writers[cells] != NOBODY) | (touches.reader.ravel()[elements[cells]] != NOBODY)
    cells = cells[touched]
    numbers = array.numbers(touches.contents.reshape(-1, array.itemsize)[elements[cells]])
    return {
        "name": array.name,
        "shape": array.shape,
        "strides": array.strides,
        "itemsize": array.itemsize,
        "inOrder": array.strides == c_strides(array.shape, array.itemsize),
        "columns": found.elements.shape[1],
        "lineKeys": line_keys,
        "values": dict(zip(cells.tolist(), map(format_value, numbers.tolist()), strict=True)),
        # Differences between neighbours repeat, and so compress well.
        "differences": {
            name: np.diff(table.ravel().astype(np.int64), prepend=0).tolist()
            for name, table in {
                "element": elements,
                "writer": writers,
                "line": found.shown(touches.line),
                "writes": found.shown(touches.writes),
                "reader": found.shown(touches.reader),
            }.items()
        },
    }
