"""What a report on a failed program takes from doctor: an install error's cause, and versions."""

import platform
import re
from collections.abc import Iterable

from gpulib.doctor.diagnosis import Diagnosis, dotted
from gpulib.doctor.libraries import judge
from gpulib.doctor.probes import driver_facts, survey
from gpulib.doctor.toolkit import judge_driver
from gpulib.doctor.wheels import explain_load_error, installed
from gpulib.runtime.compiler import nvrtc_version

# What a program says when one of doctor's checks would fail.
_SYMPTOMS = {
    "torch": (
        r"Torch not compiled with CUDA enabled",
        r"Cannot initialize CUDA without ATen_cuda",
        r"on a CUDA device but torch\.cuda\.is_available\(\) is False",
        r"NVIDIA driver on your system is too old",
        r"CUDA error: (no kernel image|CUDA driver version is insufficient|the provided PTX)",
    ),
    "torch and nvcc": (
        r"detected CUDA version \(.*\) mismatches",
        r"Unsupported gpu architecture",
        r"CUDA_HOME environment variable is not set",
    ),
    "triton": (
        r"Failed to find C compiler",
        r"Python\.h(: No such file|' file not found)",
        r"triton/runtime/build\.py",  # in a traceback
        r"CalledProcessError: .*triton/backends",
        r"PTXASError|is not defined for option 'gpu-name'",
        r"libcuda\.so cannot found|0 active drivers",
    ),
    "cupy": (r"Failed to import CuPy|cudaErrorInsufficientDriver|CUDA_ERROR_NO_BINARY_FOR_GPU",),
    "numba": (r"NvvmSupportError|Numba needs NumPy|CUDA_ERROR_UNSUPPORTED_PTX_VERSION",),
    "driver": (
        r"No CUDA GPUs are available|cudaErrorNoDevice|CUDA_ERROR_NO_DEVICE",
        r"unsupported display driver|cudaErrorSystemDriverMismatch|stub library",
    ),
}
_PROBES_FOR = {"torch and nvcc": ["torch"], "triton": ["torch", "triton"]}


def diagnose_error(text: str) -> Diagnosis | None:
    """Doctor's finding, if this error or traceback comes from the way that things are installed.

    The text only says where to look, so the answer is None if that part of this machine is well.
    Looking takes a few seconds. Unrelated text starts no process.
    """
    # Libraries also warn of optional parts that did not load, and go on without them.
    errors = re.findall(r"(?:Error|lookup error|error while loading shared libraries): .*", text)
    if explained := explain_load_error("\n".join(errors)):
        return Diagnosis("wheels", "broken", *explained)
    for check, symptoms in _SYMPTOMS.items():
        if any(re.search(symptom, text) for symptom in symptoms):
            facts = survey(_PROBES_FOR.get(check, [check]))
            for found in (judge_driver(facts["driver"]), *judge(facts)):
                if found.check == check and found.cure:
                    return found
    return None


def versions(libraries: Iterable[str], on_gpu: bool) -> dict[str, str]:
    """The versions that a report lists, for a program that imported these libraries."""
    used = {"gpulib", "numpy", *libraries}
    rows = {"Python": platform.python_version()}
    for name, version in sorted(installed().items()):
        if name.split("-")[0] in used:  # so "cupy" finds cupy-cuda13x
            rows[name] = version
    rows["NVRTC"] = dotted(nvrtc_version())
    if on_gpu and "gpu" in (driver := driver_facts()):
        rows |= {"Driver": f"for CUDA {dotted(driver['version'])}", "GPU": driver["gpu"]}
    return rows | {"System": f"{platform.system()} {platform.machine()}"}
