"""What a planted fault is, and the pieces from which `plants.py` builds them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

REFUSED = "refused"  # a TypeError or ValueError before the launch

ALL_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
TOOLS_FOR = {
    None: ALL_TOOLS,
    "race": ("racecheck",),
    "uninitialized_read": ("initcheck", "memcheck"),
    "partial_warp": ("synccheck",),
    "deadlock": ("synccheck",),
}


@dataclass(frozen=True)
class Plant:
    """`arguments` is given a library: `array`, `empty` and `dangling` make its memory."""

    title: str
    kind: str | None  # the fault that gpulib owes; None for a correct kernel
    source: str
    arguments: Callable
    threads: int = 1
    blocks: int = 1
    could_hang: bool = False
    cooperative: bool = False
    copies_back: bool = False  # the last argument is copied to the host after the launch

    @property
    def tools(self):
        """Those of compute-sanitizer's tools that could have something to say."""
        return TOOLS_FOR.get(self.kind, ("memcheck",))


def kernel(parameters, body, before=""):
    return f'{before}\nextern "C" __global__ void planted({parameters}) {{\n{body}\n}}'


def ones(*sizes, then=(), dtype="f4"):
    """Arguments: an array of ones for each size, and then some ints."""
    return lambda lib: (*(lib.array(np.ones(n, dtype)) for n in sizes), *map(np.int32, then))
