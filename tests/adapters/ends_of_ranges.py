"""Run each adapter's tests with the oldest and the newest release that it serves.

    python tests/adapters/ends_of_ranges.py [PACKAGE ...]

Each release goes into a temporary folder, in front of this environment's own. PyTorch's comes with
its CUDA libraries, which take several gigabytes.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from gpulib.adapters.versions import RANGES
from gpulib.isolation.installer import uv_pip

TESTS = Path(__file__).parent.parent
SELECTIONS = {"torch": "torch or triton", "triton": "triton", "numba-cuda": "numba"}
NEEDS = {"numba-cuda 0.29": ["numba<0.66"]}  # limits that a release has, and does not declare


def passes(package, release):
    with TemporaryDirectory() as temporary:
        folder = f"{temporary}/site-packages"  # by that name, it is not taken for the user's code
        options = ["--quiet", "--python", sys.executable, "--target", folder]
        wanted = [f"{package}=={release}.*", *NEEDS.get(f"{package} {release}", [])]
        command, environment = uv_pip("install", *options, *wanted)
        subprocess.run(command, env=environment, check=True)
        command = [sys.executable, "-m", "pytest", "-q", "-k", SELECTIONS[package]]
        command += [TESTS / "adapters", TESTS / "conformance"]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": folder}).returncode == 0


if __name__ == "__main__":
    chosen = sys.argv[1:] or list(SELECTIONS)
    if unknown := set(chosen) - set(SELECTIONS):
        sys.exit(f"There is no range for {', '.join(unknown)}. Name {', '.join(SELECTIONS)}.")
    results = {
        f"{package} {release}": passes(package, release)
        for package, *ends in RANGES.values()
        if package in chosen
        for release in ends
    }
    for name, passed in results.items():
        print(name, "passed" if passed else "FAILED")
    sys.exit(not all(results.values()))
