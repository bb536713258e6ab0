"""The places that an error can be blamed on. Their numbers outlast a launch, as shadows do."""

from enum import Enum
from typing import NamedTuple

from gpulib.emulator.checks.precision.shadow import SITE_BITS
from gpulib.faults import Line


class How(Enum):
    ROUNDING = "rounding"
    SUM = "sum"
    TF32 = "TF32 inputs"
    CANCELLATION = "cancellation"
    APPROXIMATION = "approximate function"
    FLUSH = "flush to zero"


class Site(NamedTuple):
    symbol: str  # the kernel's
    line: Line | None  # as the PTX has it
    how: How
    kind: str  # the format that it rounds to
    operation: str = ""  # an approximate function's name


class Mode(Enum):
    """What an instruction does with its result's error."""

    WATCH = 0  # it keeps it in the shadow, and the program computes what it always does
    # In an experiment, each result is corrected by its shadow.
    EXACT = 1  # what its format cannot hold stays in the shadow, so nothing is lost
    ROUNDS = 2  # that is dropped, so it loses what it always does


# The experiment: kernels' symbols, each with the number of a line, or with None for all its lines.
# It must be set before the first launch.
exact: set[tuple[str, int | None]] = set()

sites = [Site("", None, How.ROUNDING, "f32")]  # the first stands for those that found no room
_numbers: dict[Site, int] = {}


def number_of(site: Site) -> int:
    if site not in _numbers and len(sites) < 1 << SITE_BITS:
        _numbers[site] = len(sites)
        sites.append(site)
    return _numbers.get(site, 0)


def mode_of(symbol: str, line: Line | None) -> Mode:
    if not exact:
        return Mode.WATCH
    is_exact = (symbol, None) in exact or (line and (symbol, line.number) in exact)
    return Mode.EXACT if is_exact else Mode.ROUNDS
