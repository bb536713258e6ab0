"""A package's releases, as uv sees them with the user's own index settings."""

import re
import subprocess
import sys
from importlib.util import find_spec

from packaging.version import Version

from gpulib.faults import PackageUnavailable
from gpulib.isolation.installer import uv_pip


def releases(package: str, low: Version, high: Version) -> list[Version]:
    """The releases from `low` to `high` that claim to suit this Python, oldest first.

    uv has no command that lists them, so it is asked again and again for the newest one left.
    """
    if find_spec("uv") is None:
        raise PackageUnavailable(f"cannot list the releases of {package}: uv is not installed.")
    options = ["--no-deps", "--color=never", "--no-header", "--no-annotate"]
    command, environment = uv_pip("compile", "-", *options, "--python", sys.executable)
    found: list[Version] = []
    while low not in found:
        wanted = f"{package}>={low},<={high}" + "".join(f",!={release}" for release in found)
        answer = subprocess.run(
            command, input=wanted, env=environment, capture_output=True, encoding="utf-8"
        )
        complaint = " ".join(answer.stderr.split())
        named = re.search(r"==(\S+)", answer.stdout) or re.search(
            r"Failed to [a-z ]+ `[^`=]+==([^`]+)`", complaint
        )
        if named and Version(named[1]) not in found:
            found.append(Version(named[1]))
        elif "No solution found" in complaint and (found or "not found" not in complaint):
            break
        else:
            raise PackageUnavailable(f"cannot list the releases of {package}: {complaint}")
    return sorted(found)
