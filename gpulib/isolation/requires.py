"""Other versions of packages, installed once with uv into the cache."""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from gpulib.faults import PackageUnavailable
from gpulib.isolation import lifeline
from gpulib.isolation.installer import uv_pip
from gpulib.runtime.cache import cache_path


def provide(requires: str | Iterable[str]) -> tuple[str, ...]:
    """The folders to put first on the import path so that `requires` hold: none, or one."""
    wanted = [_parse(text) for text in ([requires] if isinstance(requires, str) else requires)]
    if all(map(_installed, wanted)):
        return ()
    return (str(install(sorted(map(str, wanted)))),)


def install(specs: list[str]) -> Path:
    """A cached folder that holds these packages and what they need."""
    # Blame knows by the folder's name that this is not the user's own code.
    folder = cache_path("site-packages", specs, sysconfig.get_config_var("SOABI"))
    try:
        return _install_into(folder, specs)
    except OSError:  # the cache is read-only or full
        return _install_into(Path(_spare_cache().name, "site-packages", folder.name), specs)


@cache
def _spare_cache() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="gpulib-")


def _install_into(folder: Path, specs: list[str]) -> Path:
    if folder.exists():
        return folder
    folder.parent.mkdir(exist_ok=True)
    refusal = f"cannot install {' '.join(specs)}"
    if find_spec("uv") is None:
        raise PackageUnavailable(f"{refusal}: uv is not installed.")
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".", suffix=".part") as scratch:
        target = Path(scratch, "packages")
        options = ["--quiet", "--color=never", "--python", sys.executable, "--target", str(target)]
        command, environment = uv_pip("install", *options, "--", *specs)
        process = lifeline.spawn(command, env=environment, stderr=subprocess.PIPE, encoding="utf-8")
        try:
            complaint = process.communicate()[1]
        finally:
            status = lifeline.kill(process)
        if status:
            raise PackageUnavailable(f"{refusal}: {' '.join(complaint.split())}")
        with suppress(OSError):  # another process got there first
            target.rename(folder)
    return folder


def _parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise ValueError(f'requires: {text!r} is not a requirement like "name==1.2".') from None


def _installed(wanted: Requirement) -> bool:
    try:
        version = importlib.metadata.version(wanted.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not (wanted.url or wanted.extras) and wanted.specifier.contains(
        version, prereleases=True
    )
