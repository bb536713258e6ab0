"""The places that an error can be blamed on. Their numbers outlast a launch, as shadows do."""

from dataclasses import dataclass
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

    # It keeps it in the shadow, and the program computes what it always does.
    WATCH = 0
    BOUND = 1  # an approximate function's is then the most that hardware may make
    # In an experiment, each result is corrected by its shadow.
    EXACT = 2  # what its format cannot hold stays in the shadow, so nothing is lost
    ROUNDS = 3  # that is dropped, so it loses what it always does

    @property
    def corrects(self) -> bool:
        return self in (Mode.EXACT, Mode.ROUNDS)


@dataclass
class Experiment:
    """This process's. It must be set before the first launch."""

    # Kernels' symbols, each with the number of a line, or with None for all its lines.
    exact: frozenset[tuple[str, int | None]] = frozenset()
    bounds: bool = True


experiment = Experiment()

sites = [Site("", None, How.ROUNDING, "f32")]  # the first stands for those that found no room
_numbers: dict[Site, int] = {}


def number_of(site: Site) -> int:
    if site not in _numbers and len(sites) < 1 << SITE_BITS:
        _numbers[site] = len(sites)
        sites.append(site)
    return _numbers.get(site, 0)


def mode_of(symbol: str, line: Line | None) -> Mode:
    if not (exact := experiment.exact):
        return Mode.BOUND if experiment.bounds else Mode.WATCH
    is_exact = (symbol, None) in exact or (line and (symbol, line.number) in exact)
    return Mode.EXACT if is_exact else Mode.ROUNDS
