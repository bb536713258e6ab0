"""`gpulib bisect`: the release of a package at which a notebook's verdict changes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from gpulib.check.releases import releases
from gpulib.check.runner import TIMEOUT, run_case
from gpulib.faults import GpulibError, PackageUnavailable
from gpulib.isolation.requires import install
from gpulib.notebook.cases import Case, read_case, read_cases, read_defaults
from gpulib.notebook.form import NotebookError
from gpulib.runtime.backend import backend_name

LEGEND = (
    "A notebook passes when its checks hold. If it expects a bug, `passed` means that the bug is "
    "there."
)


def bisect(
    path: Path,
    package: str,
    old: str,
    new: str,
    typed: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> tuple[Version, Version] | None:
    """Print the search, and give the releases on each side of the change, if there is one."""
    try:
        package = canonicalize_name(package, validate=True)
        low, high = sorted(Version(text.strip().removeprefix("==")) for text in (old, new))
    except (InvalidName, InvalidVersion) as error:
        raise GpulibError(f"{error}. Give a package and two versions: llvmlite 0.44 0.50") from None
    case, backend = _first_case(Path(path), typed or {}), backend_name()
    listed = releases(package, low, high)
    if len(listed) < 2:
        found = f"only {listed[0]}" if listed else "no release"
        raise GpulibError(f"{package} has {found} from {low} to {high} for this Python.")
    verdicts: dict[Version, str | None] = {}

    def verdict(release: Version) -> str | None:
        again = release in verdicts
        verdicts[release], reason = _try(case, package, release, backend, timeout)
        detail = f": {shorten(reason.splitlines()[0], 200)}" if reason else ""
        label = f"{package} {release} again" if again else f"{package} {release}"
        print(f"{label}: {verdicts[release] or 'stepped over'}{detail}", flush=True)
        return verdicts[release]

    print(LEGEND, flush=True)
    sides = search(listed, verdict)
    if sides is None:
        seen = [status for status in verdicts.values() if status]
        if len(seen) < 2:
            print("No change found: fewer than two of the releases could be tried.")
        else:
            print(f"No change found: the notebook {seen[0]} at both ends.")
        return None
    before, after = sides
    # The runs came one after another. A notebook that changes its surroundings, or fails by chance,
    # gives two verdicts whatever the release. So each side must give its own once more.
    for release in sides:
        first = verdicts[release]
        if verdict(release) != first:
            print(
                f"No change found: with {package} {release} the notebook {first} at first, and not "
                "when it ran again. It depends on chance, or on what an earlier run left behind."
            )
            return None
    untried = ", ".join(str(release) for release in listed if before < release < after)
    candidates = f"{after}, or at {untried}, which could not be tried" if untried else after
    print(
        f"The verdict changes at {package} {candidates}: "
        f"the notebook {verdicts[before]} with {before} and {verdicts[after]} with {after}."
    )
    return sides


def search(
    listed: list[Version], verdict: Callable[[Version], str | None]
) -> tuple[Version, Version] | None:
    """Neighbours whose verdicts differ. A release whose verdict is None is stepped over."""
    left, first, last = list(listed), None, None
    while left and not (first := verdict(left[0])):
        del left[0]
    while len(left) > 1 and not (last := verdict(left[-1])):
        del left[-1]
    if last in (None, first):
        return None
    while len(left) > 2:
        middle = len(left) // 2
        if (found := verdict(left[middle])) is None:
            del left[middle]
        else:
            left = left[middle:] if found == first else left[: middle + 1]
    return left[0], left[1]


def _first_case(path: Path, typed: Mapping[str, str]) -> Case:
    try:
        case = read_cases(path)[0]
    except NotebookError as error:
        raise NotebookError(f"{path}: {error}") from None
    if case.problem:
        raise NotebookError(f"{path}: {case.problem}")
    return replace(case, parameters=case.parameters | read_case(path, typed).parameters)


def _try(
    case: Case, package: str, release: Version, backend: str, timeout: float
) -> tuple[str | None, str | None]:
    try:
        folder = install([f"{package}=={release}"])
    except PackageUnavailable as error:
        return None, str(error)
    names = [name for name in read_defaults(case.notebook) if canonicalize_name(name) == package]
    case = replace(case, parameters=case.parameters | dict.fromkeys(names, str(release)))
    result = run_case(case, backend, timeout, packages=[folder])
    return None if result.status == "skipped" else result.status, result.reason
