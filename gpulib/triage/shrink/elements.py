"""Finding the one bad element among good ones, by experiment, and saying where it came from.

An element is called bad only if two runs bear that out: with all elements good the fault is gone,
and with that one put back it is there again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpulib.faults import short_name
from gpulib.runtime.lines import locate
from gpulib.triage.probes.writers import Wrote
from gpulib.triage.shrink.inputs import Extreme, Substitution
from gpulib.triage.shrink.outline import Texts
from gpulib.triage.words import ordinal

_MOST_ARRAYS = 3  # of a statement's arrays of indices; each costs runs of the whole program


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


def bad_index(extremes: list[Extreme], fails: Callable[[Substitution], bool]) -> Extreme | None:
    """The same for the arrays that a library is given, where a bad index is an extreme one."""
    # A scalar, such as a launch's `np.int32(n)`, has no good values beside it.
    expressions = list(dict.fromkeys(each.expression for each in extremes if each.size > 1))
    for expression in expressions[:_MOST_ARRAYS]:
        if not fails(Substitution(expression, None)):
            for extreme in (each for each in extremes if each.expression == expression):
                if fails(Substitution(expression, extreme.end)):
                    return extreme
    return None


def about_index(extreme: Extreme, step: int, texts: Texts) -> str:
    element = f"{extreme.expression}[{', '.join(map(str, extreme.position)) or '()'}]"
    origin = ""
    if (writer := extreme.writer) and writer.record.site:
        file, number = writer.record.site
        line = texts[file].split("\n")[number - 1].strip() if file in texts else ""
        origin = _wrote_it(writer, f"the line `{line}`" if line else "its line")
    return _about(element, extreme.value, extreme.times, extreme.size, step) + origin


def about_element(name: str, values: np.ndarray, index: int, step: int) -> str:
    value = values[index]
    times = int(
        np.count_nonzero(values.view(f"u{values.itemsize}") == value.view(f"u{values.itemsize}"))
    )
    return _about(f"{name}[{index}]", value, times, values.size, step)


def about_writer(writer: Wrote | None) -> str:
    if writer is None:
        return " No launch was seen to write it, so it most likely came from the host."
    return _wrote_it(writer, str(locate(writer.record.site) or "a library"))


def _wrote_it(writer: Wrote, line: str) -> str:
    launch = f"its {ordinal(writer.step)} launch from {line}"
    return f" Kernel `{short_name(writer.record.kernel)}` wrote it, in {launch}."


def _about(element: str, value: object, times: int, size: int, step: int) -> str:
    share = f"1 of {size:,} elements has" if times == 1 else f"{times:,} of {size:,} elements have"
    return (
        f"`{element}` is {value!s}, and among good values that is enough for the fault ({share} "
        f"that value). This is step {step}, counting the runs of that line from 1."
    )
