"""Whether an earlier launch of one of the user's kernels made what a launch was given.

If so, the bug may lie in that kernel, and a reproducer of the one launch would not hold it.
"""

from collections.abc import Callable

import numpy as np

from gpulib.faults import GpulibError
from gpulib.runtime.kernel import Kernel
from gpulib.triage.probes.capturing import UsersKernel
from gpulib.triage.probes.writers import Wrote
from gpulib.triage.shrink.decoding import editable, signature_of
from gpulib.triage.shrink.replay import Replay
from gpulib.watch.entries import Captured, Run

_SMALLEST_SIZE = 2  # 0 and 1 are written and passed too often to mean anything


def writers_before(run: Run, captured: Captured) -> dict[int, Wrote]:
    """The launches of its own process that wrote, by number."""
    return {each.record.number: each for each in run.all(Wrote) if each.pid == captured.pid}


def earlier_maker(
    run: Run, captured: Captured, replay: Replay, arch: str, depends_on_data: Callable[[], bool]
) -> str | None:
    """Words that say which kernel may have made what, if one may have."""
    earlier = [each for each in run.all(UsersKernel) if each.time < captured.time]
    if not earlier:
        return None
    if not captured.is_traced:
        return f"an earlier launch of `{earlier[-1].name}` may have made its arguments"
    maker = _maker_of_data(replay, writers_before(run, captured), earlier, arch)
    if maker and depends_on_data():
        return f"an earlier launch of `{maker}` may have made the values that it faults on"
    wrote = [each for each in run.all(Wrote) if each.time < captured.time]
    totals = {total: each.record.kernel for each in wrote for total in each.totals}
    params = captured.sample.launch.params
    words = np.frombuffer(params, "u4", len(params) // 4).tolist()
    for size in (*words, *(array.values.size for array in replay.arrays)):
        # As a float, a small integer's bits are a subnormal number, which no one passes.
        if _SMALLEST_SIZE <= size < 1 << 23 and size in totals:
            return f"an earlier launch of `{totals[size]}` may have made one of its sizes"
    return None


def _maker_of_data(
    replay: Replay, writers: dict[int, Wrote], earlier: list[UsersKernel], arch: str
) -> str | None:
    """A kernel that may have made values that steer the launch, directly or through others."""
    for array in replay.steering:
        if array.region.writers is not None and (last := writers.get(array.region.writers.max())):
            # A library's kernel may have passed on what the user's made.
            name = last.record.kernel
            return name if any(name == each.name for each in earlier) else earlier[-1].name
    # Values may also have gone through the host, unseen. They then most likely kept their kind.
    wanted = {array.values.dtype.kind == "f" for array in replay.steering}
    for each in earlier:
        if wanted & _writes_floats(editable(each.code) if each.code else None, arch):
            return each.name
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
        if not (pointee or ctype.is_struct):  # a size that went into an address
            continue
        if not pointee or not pointee.fields:
            return {True, False}
        answers |= {"float" in field.element for field in pointee.fields}
    return answers
