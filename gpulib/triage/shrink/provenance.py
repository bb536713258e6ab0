"""Whether an earlier launch of one of the user's kernels made what a launch was given.

If so, the bug may lie in that kernel, and a reproducer of the one launch would not hold it.
`capturers` are those of all the program's processes, with the faulting one's first.
"""

import numpy as np

from gpulib.faults import GpulibError
from gpulib.runtime.kernel import Kernel
from gpulib.triage.shrink.decoding import signature_of
from gpulib.triage.shrink.replay import Replay
from gpulib.triage.watch.snapshot import Capturer, Snapshot

_SMALLEST_SIZE = 2  # 0 and 1 are written and passed too often to mean anything


def maker_of_sizes(replay: Replay, snapshot: Snapshot, capturers: list[Capturer]) -> str | None:
    """The kernel that wrote a number which is now an argument, or the length of an array."""
    totals = {size: record for each in capturers for size, record in each.writers.totals.items()}
    words = np.frombuffer(snapshot.params, "u4", len(snapshot.params) // 4).tolist()
    for size in (*words, *(array.values.size for array in replay.arrays)):
        # As a float, a small integer's bits are a subnormal number, which no one passes.
        if _SMALLEST_SIZE <= size < 1 << 23 and size in totals:
            return totals[size].kernel
    return None


def maker_of_data(replay: Replay, capturers: list[Capturer], arch: str) -> str | None:
    """A kernel that may have made values that steer the launch, directly or through others."""
    capturer = capturers[0]
    writers = capturer.writers
    steering = [array for array in replay.arrays if array.name in replay.steering]
    for array in steering:
        numbers = [] if array.writers is None else np.unique(array.writers).tolist()
        if made := writers.downstream.intersection(numbers):
            name = writers.records[max(made)].kernel
            return name if name in capturer.earlier else next(reversed(capturer.earlier))
    # Values may also have gone through the host, unseen. They then most likely kept their kind.
    wanted = {array.values.dtype.kind == "f" for array in steering}
    for name, kernel in (pair for each in capturers for pair in each.earlier.items()):
        if wanted & _writes_floats(kernel, arch):
            return name
    return None


def _writes_floats(kernel: Kernel | None, arch: str) -> set[bool]:
    """For each thing that a kernel may store, whether it is a float. Both answers, if unknown."""
    if kernel is None:
        return {True, False}
    try:
        signature = signature_of(kernel, arch)
    except GpulibError:
        return {True, False}
    answers = set()
    for position in signature.flow.written:
        ctype = signature.parameters[position].type
        pointee = ctype.pointee
        if not (pointee or ctype.is_struct or kernel.is_ptx):  # a size that went into an address
            continue
        if not pointee or not pointee.fields:
            return {True, False}
        answers |= {"float" in field.element for field in pointee.fields}
    return answers
