"""Finding the one bad element among good ones, by experiment, and saying where it came from.

An element is called bad only if two runs bear that out: with all elements good the fault is gone,
and with that one put back it is there again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpulib.faults import short_name
from gpulib.triage.probes.writers import WORD, Wrote
from gpulib.triage.shrink.replay import CapturedArray
from gpulib.triage.words import at, ordinal


class Stretch(NamedTuple):
    """The elements that the fault needs, when all the others are `filler`."""

    indices: range
    filler: np.generic


def needed_stretch(values: np.ndarray, faults: Callable[[np.ndarray], bool]) -> Stretch | None:
    """Halve the array for as long as one half keeps the fault. None if no filler ends the fault.

    With ids = [3, 1, 99, 2] for a table of 10 rows: [0, 0, 0, 0] is clean, [3, 1, 0, 0] is clean,
    [0, 0, 99, 2] faults and [0, 0, 99, 0] faults. So the stretch is range(2, 3).
    """
    median = np.sort(values)[values.size // 2]
    fillers = dict.fromkeys([values.dtype.type(0), median, values[0]])
    filler = next((each for each in fillers if not faults(np.full_like(values, each))), None)
    if filler is None:
        return None
    indices = range(values.size)
    while len(indices) > 1:
        middle = len(indices) // 2
        halves = indices[:middle], indices[middle:]
        half = next((each for each in halves if faults(within(values, each, filler))), None)
        if half is None:
            break
        indices = half
    return Stretch(indices, filler)


def within(values: np.ndarray, indices: range, filler: object) -> np.ndarray:
    kept = np.full_like(values, filler)
    kept[indices.start : indices.stop] = values[indices.start : indices.stop]
    return kept


def about_element(array: CapturedArray, index: int, step: int) -> str:
    values, bits = array.values, array.values.view(f"u{array.values.itemsize}")
    times = np.count_nonzero(bits == bits[index])
    share = f"{times:,} of {values.size:,} elements {'has' if times == 1 else 'have'}"
    return (
        f"`{array.name}[{index}]` is {values[index]!s}, and among good values that is enough for "
        f"the fault ({share} that value). This is step {step}, counting that line's runs from 1."
    )


def about_writer(array: CapturedArray, index: int, launches: dict[int, Wrote]) -> str:
    region, width = array.region, array.values.itemsize
    if region.writers is None:
        return ""
    first = max(0, index * width - region.lead) // WORD
    if writer := launches.get(region.writers[first : first + -(-width // WORD)].max(initial=0)):
        launch = f"its {ordinal(writer.step)} launch from {at(writer.record.site)}"
        return f" Kernel `{short_name(writer.record.kernel)}` wrote it, in {launch}."
    return " No launch was seen to write it, so it most likely came from the host."
