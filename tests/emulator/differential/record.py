"""Record the differential set on this machine's GPU.

    cd tests && python -m emulator.differential.record [FILE [TOPIC ...]]

With topics, only those are recorded again, and the others are kept.

It launches through CuPy alone, so that gpulib's back ends play no part in their own reference.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import cupy
import numpy as np
from emulator.differential.cases import RECORDING, flush_printf, load_cases

from gpulib.runtime.compiler import nvrtc_version

POISONS = (0x00, 0xFF, 0x5A, 0xA5, 0x3C)
MARGIN = 4096  # bytes after each array, which must keep their poison
MAX_DYNAMIC_SHARED = 8  # a CUfunction_attribute


@cache
def module(ptx):
    loaded = cupy.cuda.function.Module()
    loaded.load(ptx.encode())
    return loaded


def printed_by(action):
    """The lines that `action` prints, sorted, because threads print in any order."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as file, open(os.dup(1)) as saved:
        os.dup2(file.fileno(), 1)
        try:
            action()
            cupy.cuda.runtime.deviceSynchronize()
            flush_printf()
        finally:
            os.dup2(saved.fileno(), 1)
        file.seek(0)
        return sorted(file.read().splitlines())


def run(case, poison):
    """The bytes of each array after the launch, and what was printed."""
    # CuPy takes a struct as a host array of one element.
    args = [np.array([v]) if isinstance(v, np.void) else v for v in case.arguments]
    for position, array in case.arrays.items():
        padded = np.full(array.nbytes + MARGIN, poison, "u1")
        if not case.is_output(position):
            padded[:-MARGIN] = array.view("u1")
        args[position] = cupy.asarray(padded)
    kernel = module(case.ptx).get_function(case.name)
    cupy.cuda.driver.funcSetAttribute(kernel.ptr, MAX_DYNAMIC_SHARED, case.shared)
    printed = printed_by(lambda: kernel(case.grid, case.block, tuple(args), shared_mem=case.shared))
    after = {position: args[position].get() for position in case.arrays}
    if any((data[-MARGIN:] != poison).any() for data in after.values()):
        raise RuntimeError("it writes past the end of an array")
    return {position: data[:-MARGIN].tobytes() for position, data in after.items()}, printed


def record_topic(topic):
    arrays, kernels = {}, {}
    for case in (case for case in load_cases() if case.topic == topic):
        try:
            (after, printed), *others = (run(case, poison) for poison in POISONS)
            if any(other != (after, printed) for other in others):
                raise RuntimeError("its results vary between runs, or an output stays unwritten")
        except RuntimeError as error:
            print(f"{case.name} is not recorded: {error}.")
            continue
        kernels[case.name] = {"fingerprint": case.fingerprint, "printed": printed}
        for position, before in case.arrays.items():
            if case.is_output(position) or after[position] != before.tobytes():
                arrays[f"{case.name}.{position}"] = np.frombuffer(after[position], "u1")
    return arrays, kernels


def main(path=RECORDING, *topics):
    cases, arrays, kernels = list(load_cases()), {}, {}
    if topics:
        with np.load(RECORDING) as file:
            arrays = dict(file)
        kernels = json.loads(arrays.pop("about").item())["kernels"]
    # A process for each topic, so that a kernel that faults spoils no other topic.
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        for more_arrays, more in pool.map(
            record_topic, topics or sorted({case.topic for case in cases})
        ):
            arrays |= more_arrays
            kernels |= more
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    card, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    about = {"card": card, "driver": driver, "nvrtc": nvrtc_version(), "kernels": kernels}
    np.savez_compressed(path, about=json.dumps(about).encode(), **arrays)
    print(f"Recorded {len(kernels)} of {len(cases)} kernels on {card}, driver {driver}.")
    return len(kernels) != len(cases)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
