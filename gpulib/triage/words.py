"""Small pieces of the sentences that triage writes."""

from collections.abc import Iterable

from gpulib.faults import Fault, short_name
from gpulib.runtime.lines import Site, locate

_LISTED = 4


def count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{'th' if number % 100 in (11, 12, 13) else ending}"


def names(items: Iterable[str]) -> str:
    """The first few, each in backticks."""
    unique = list(dict.fromkeys(map(short_name, items)))
    more = f" and {len(unique) - _LISTED:,} more" if len(unique) > _LISTED else ""
    return ", ".join(f"`{name}`" for name in unique[:_LISTED]) + more


def at(site: Site | None) -> str:
    return str(locate(site) or "a line of a library")


def first_line(fault: Fault) -> str:
    """NumPy's assertions begin with a line break, after the exception's name."""
    return fault.message.strip().replace(": \n", ": ", 1).partition("\n")[0]
