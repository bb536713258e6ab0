"""Records what Nsight Compute counts for `kernels.cu`. It needs a GPU, and `ncu` on the path.

cd tests && python -m tracing.nsight.record
"""

import csv
import json
import subprocess
import sys

import gpulib
from gpulib.runtime.backend import get_backend

from .cases import FINGERPRINT, LAUNCHES, RECORDING, SOURCE, arguments

# The metrics behind the columns of Nsight Compute's Source page.
METRICS = {
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "wavefronts": "memory_l1_wavefronts_shared",
    "ideal_wavefronts": "memory_l1_wavefronts_shared_ideal",
}


def launch_all():
    for name, (grid, block) in LAUNCHES.items():
        gpulib.Kernel(SOURCE, name)(grid, block, arguments())
    gpulib.synchronize()


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def record():
    options = ["--csv", "--page=raw", "--print-units=base", "--clock-control=none"]
    options.append("--metrics=" + ",".join(METRICS.values()))
    report = output_of("ncu", *options, sys.executable, "-m", __spec__.name, "launch")
    rows = csv.DictReader(line for line in report.splitlines() if line.startswith('"'))
    counts = {
        row["Kernel Name"]: {key: int(row[name].replace(",", "")) for key, name in METRICS.items()}
        for row in rows
        if row["Kernel Name"] in LAUNCHES
    }
    if missing := LAUNCHES.keys() - counts.keys():
        sys.exit(f"Nsight Compute did not report {', '.join(sorted(missing))}:\n{report}")
    recording = {
        "device": get_backend().device_name,
        "profiler": output_of("ncu", "--version").splitlines()[-1],
        "source_sha256": FINGERPRINT,
        "kernels": counts,
    }
    RECORDING.write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["launch"]:
        launch_all()
    else:
        record()
