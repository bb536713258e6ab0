"""How far an array is from exact, whose doing that is, and whether it is too far."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpulib.emulator.checks.precision.arithmetic import BOUNDED
from gpulib.emulator.checks.precision.shadow import (
    CANCELLER,
    FORMAT_CODES,
    HALVES,
    SITE,
    Cell,
    size_of,
    unpack,
)
from gpulib.emulator.checks.precision.sites import How, Site, experiment, sites
from gpulib.emulator.instructions.rounding import FORMATS
from gpulib.emulator.memory import Region
from gpulib.emulator.native import Variable, compile_function, count, load, skip_if, store, when
from gpulib.emulator.values import F64, I64, SIGNED, address_of

# The error that an array may have, as a share of its size. Each is some tens of roundings for a
# 16-bit format. The narrower of the array's format and the site's counts.
LIMITS = {"f64": 1e-9, "f32": 1e-4, "f16": 5e-3, "bf16": 4e-2}
# A wide array gives a 16-bit sum no such excuse: it may lose about as much as three roundings.
SUM_LIMITS = {"f16": 4e-4, "bf16": 3.2e-3}
NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}

# For each site, of the elements that it has spoilt: their errors' squares, and the worst of them.
_ROW = np.dtype([("squares", F64), ("worst", F64), ("offset", I64), ("format", I64)])


@dataclass
class Loss:
    """Of one array. An error is a root mean square, divided by that of the exact elements."""

    errors: dict[int, float]  # by the number of the site, the largest first
    origin: int  # the site that made the error which the first has, if that is a cancellation
    # The worst element of the first.
    kind: str
    offset: int
    value: float
    exact: float

    @property
    def site(self) -> int:
        return next(iter(self.errors))

    @property
    def error(self) -> float:
        return float(np.linalg.norm(list(self.errors.values())))

    @property
    def excess(self) -> float:
        """How many times its limit the error is."""
        site = sites[self.site]
        if site.how is How.SUM and site.kind in HALVES and self.kind not in HALVES:
            return self.errors[self.site] / SUM_LIMITS[site.kind]
        return self.error / max(LIMITS[sites[self.origin].kind], LIMITS[self.kind])


@cache
def _tally() -> Callable[..., int]:
    """Fills in a `_ROW` for each site, and gives the bits of the exact elements' squares' sum."""

    def body(data: Any, planes: Any, pitch: Any, low: Any, high: Any, table: Any) -> Any:
        whole, total = Cell([data, planes, planes + pitch, planes + 2 * pitch]), Variable(0.0)
        for start in count(high, low, 8):
            cell = whole.at(start)
            skip_if(load(cell.addresses[2]) == 0)
            for kind, at in cell.numbers(8):
                value, error, blame = cell.at(at).read(kind)
                error = error.astype(F64)
                exact = abs(value.astype(F64) + error)
                total.set(total + np.where(exact < 1e150, exact * exact, 0))
                # One rounding is no loss, and an array that has had no more blames nobody.
                with when(abs(error) > exact * 2.0 ** (1 - FORMATS[kind].precision)):
                    site = np.where(blame & CANCELLER != 0, blame, blame >> 16) & SITE
                    row = table + _ROW.itemsize * site.astype(I64)
                    store(row, load(row, F64) + error * error)
                    with when(abs(error) > load(row + 8, F64)):
                        store(row + 8, abs(error))
                        row[2], row[3] = start + at, FORMAT_CODES[kind]
        return total.get().view(I64)

    return ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 7)(compile_function(body, 6).address)


def measure(region: Region, planes: np.ndarray, window: slice) -> Loss | None:
    table = np.empty(SITE + 1, _ROW)
    table[: len(sites)].view(I64)[:] = 0
    memory = address_of(region.data), address_of(planes), region.data.size
    total = _tally()(*memory, window.start, window.stop, address_of(table))
    squares = table["squares"][: len(sites)]
    if not total or not squares.any():
        return None
    blamed = sorted(np.flatnonzero(squares).tolist(), key=lambda number: -squares[number])
    errors = {n: float(np.sqrt(squares[n] / np.int64(total).view(F64))) for n in blamed}
    offset, code = table[blamed[0]][["offset", "format"]].item()
    kind = next(kind for kind in FORMAT_CODES if FORMAT_CODES[kind] == code)
    word = [one[0, offset:].view(SIGNED[size_of(kind)])[:1] for one in (region.data, *planes)]
    value, error, blame = (part.item() for part in unpack(kind, word)[0])
    origin = blame >> 16 & SITE
    return Loss(errors, origin if origin < len(sites) else 0, kind, offset, value, value + error)


def is_bound(site: Site) -> bool:
    """Whether its error is what hardware may make, and not one that the emulator has made."""
    return experiment.bounds and site.operation in BOUNDED and site.kind == "f32"


def describe(site: Site) -> str:
    name = NAMES[site.kind]
    return {
        How.SUM: f"a {8 * size_of(site.kind)}-bit sum, in {name}, is rounded at each step",
        How.ROUNDING: f"a result is rounded to {name}",
        How.TF32: "a product has TF32 inputs, which keep 11 of a float32's 24 bits",
        How.CANCELLATION: "cancellation: nearly equal numbers are subtracted, and little is left "
        "but their errors",
        How.APPROXIMATION: f"`{site.operation}.approx` is an approximate function",
        How.FLUSH: f"a flush to zero: a number is too small for {name} to keep its digits",
    }[site.how]
