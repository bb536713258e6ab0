"""The releases of each library that its adapter is known to work with.

An adapter reaches into its library, so another release would fail with an error that means nothing
to the user. `tests/adapters/ends_of_ranges.py` tries the oldest and the newest of each.
"""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from packaging.version import Version

from gpulib.adapters.refusals import refuse
from gpulib.runtime.lines import warn_user


class Range(NamedTuple):
    """Minor releases. Each includes all its patches."""

    package: str
    oldest: str
    newest: str


RANGES = {  # by the module that is adapted
    "torch": Range("torch", "2.11", "2.16"),
    "triton": Range("triton", "3.4", "3.9"),
    "numba.cuda": Range("numba-cuda", "0.29", "0.30"),
}


def check_version(module: str) -> None:
    """Refuse a release that is too old. One that is too new may well work, so it gets a warning."""
    package, oldest, newest = RANGES[module]
    with suppress(PackageNotFoundError):  # a fork under another name is tried as it is
        installed = version(package)
        minor = Version(installed).release[:2]
        served = f"It serves {package} {oldest} to {newest}"
        if minor < Version(oldest).release:
            refuse(f"{package} {installed}", f"{served}: pip install '{package}>={oldest}'")
        if minor > Version(newest).release:
            warn_user(
                f"{package} {installed} is newer than this gpulib. {served}. If it fails, upgrade "
                f"gpulib, or pip install '{package}=={newest}.*'",
                RuntimeWarning,
            )
