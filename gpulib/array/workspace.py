"""Memory in which the blocks of one launch count how many of them have finished.

Launches on one stream take turns, so they can all use one workspace: each finds its tickets at
zero, and leaves them so. That saves a launch to clear them.
"""

from typing import NamedTuple

import numpy as np

from gpulib.array.core import Array
from gpulib.array.creation import assign
from gpulib.runtime.backend import get_backend
from gpulib.runtime.memory import Buffer

TICKETS = 4096  # of 32 bits each
PARTIAL_BYTES = 2**19  # for the partial results of a reduction
_STREAMS_KEPT = 16


class Workspace(NamedTuple):
    buffer: Buffer
    tickets: int  # the addresses
    partial: int
    stream: int | None  # None if it belongs to a graph


_idle: dict[int, Workspace] = {}  # by stream, the least recently used first


def take() -> Workspace:
    """The current stream's workspace. After a launch that fails, do not `put_back` its tickets."""
    backend = get_backend()
    # A graph may be replayed on any stream, beside other work, so it gets one of its own.
    stream = None if backend.capturing() else backend.stream()
    if stream is not None and (idle := _idle.pop(stream, None)):
        return idle
    buffer = Buffer(4 * TICKETS + PARTIAL_BYTES)
    assign(Array(buffer, (TICKETS,), np.dtype("uint32")), 0)  # by a kernel, which can be captured
    return Workspace(buffer, buffer.ptr, buffer.ptr + 4 * TICKETS, stream)


def put_back(workspace: Workspace) -> None:
    if workspace.stream is not None:
        _idle[workspace.stream] = workspace
        if len(_idle) > _STREAMS_KEPT:
            _idle.pop(list(_idle)[0], None)
