"""Verdicts on what gpulib itself stands on: the driver, the compilers, a worker and a kernel."""

from collections.abc import Iterator, Sequence

from gpulib.doctor.diagnosis import Diagnosis, Facts, dotted
from gpulib.doctor.probes import HEADERS
from gpulib.runtime.backend import CUDA_12_CURE

_OLDEST_GPU = [7, 5]
# Each header's component of the cuda-toolkit package, and its package on conda-forge.
_HEADER_PACKAGES = {
    "cuda_fp16.h": ("cudart", "cuda-cudart-dev"),
    "mma.h": ("crt", "cuda-crt-dev_linux-64"),
    "cuda/std/type_traits": ("cccl", "cuda-cccl"),
}
_DRIVER_CURES = {
    "CUDA_ERROR_STUB_LIBRARY": "Take CUDA's `stubs` folder out of LD_LIBRARY_PATH.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver was updated under a running system. Reboot.",
    "CUDA_ERROR_NO_DEVICE": "See that nvidia-smi lists a GPU. Start a container with --gpus all.",
}
_REINSTALL_DRIVER = "See what nvidia-smi says, and reinstall the NVIDIA driver if it fails too."


def judge(facts: dict[str, Facts]) -> list[Diagnosis]:
    driver, nvrtc = facts["driver"], facts["nvrtc"]
    findings = [judge_driver(driver), *_compiler(nvrtc)]
    if "gpu" in driver and "version" in nvrtc:
        findings += [_driver_against_nvrtc(driver, nvrtc), _gpu_against_nvrtc(driver, nvrtc)]
    findings += [_nvcc(facts["nvcc"], nvrtc), _unified(driver)]
    findings += [_cupti(facts["cupti"], driver, nvrtc), _isolation(facts["isolation"])]
    return [*findings, _kernel(facts["kernel"])]


def _toolkit(components: str, version: Sequence[int] = (13, 0)) -> str:
    return f'pip install "cuda-toolkit[{components}]=={dotted(version)}.*"'


def judge_driver(driver: Facts) -> Diagnosis:
    if "error" in driver:
        cure = (
            f"pip install --force-reinstall cuda-bindings. If that is not it: {_REINSTALL_DRIVER}"
        )
        return Diagnosis("driver", "broken", f"It cannot be asked: {driver['error']}", cure)
    status = driver["status"]
    if status == "ready":
        return Diagnosis("driver", "ok", f"It runs CUDA up to {dotted(driver['version'])}.")
    if status == "absent":
        return Diagnosis(
            "driver", "note", "There is no NVIDIA driver, so the emulator runs kernels."
        )
    cure = _DRIVER_CURES.get(status, _REINSTALL_DRIVER)
    if status == "CUDA_ERROR_NO_DEVICE" and driver["visible"] is not None:
        cure = f"CUDA_VISIBLE_DEVICES is {driver['visible']!r}. Unset it, or name a GPU."
    finding = f"It offers no GPU ({status}), so the emulator runs kernels."
    return Diagnosis("driver", "warning", finding, cure)


def _compiler(nvrtc: Facts) -> Iterator[Diagnosis]:
    if "error" in nvrtc:
        cure = _toolkit("nvrtc,cudart,crt,cccl") + ' "cuda-bindings==13.*"'
        yield Diagnosis("nvrtc", "broken", f"The compiler does not load: {nvrtc['error']}", cure)
        return
    yield Diagnosis("nvrtc", "ok", f"The compiler is NVRTC {dotted(nvrtc['version'])}.")
    for header, complaint in nvrtc["bad_headers"].items():
        component, conda = _HEADER_PACKAGES[header]
        if component == "crt" and nvrtc["version"][0] < 13:  # it was a part of nvcc's package
            component = "nvcc"
        cure = f"{_toolkit(component, nvrtc['version'])}, or conda install {conda}"
        yield Diagnosis("headers", "broken", f"<{header}> does not compile: {complaint}", cure)
    if not nvrtc["bad_headers"]:
        yield Diagnosis("headers", "ok", ", ".join(f"<{name}>" for name in HEADERS) + " compile.")


def _driver_against_nvrtc(driver: Facts, nvrtc: Facts) -> Diagnosis:
    check, runs, emits = "driver and nvrtc", driver["version"], nvrtc["version"]
    both = f"NVRTC is from CUDA {dotted(emits)}, and the driver runs up to {dotted(runs)}"
    if emits <= runs:
        return Diagnosis(check, "ok", f"{both}.")
    cure = f"Update the driver to one for CUDA {dotted(emits)}"
    if emits[0] > runs[0]:
        cure += f". Or else: {CUDA_12_CURE}." if runs[0] == 12 else "."
        return Diagnosis(check, "broken", f"{both}, so it loads nothing that NVRTC compiles.", cure)
    finding = (
        f"{both}. Kernels from CUDA C++ run, as they load as machine code. PTX from this NVRTC is "
        "newer than the driver, which refuses it with error 222."
    )
    return Diagnosis(check, "warning", finding, f"{cure}.")


def _gpu_against_nvrtc(driver: Facts, nvrtc: Facts) -> Diagnosis:
    major, minor = capability = driver["capability"]
    gpu = f"{driver['gpu']} has compute capability {major}.{minor}"
    if capability < _OLDEST_GPU:
        finding = f"{gpu}, and gpulib needs {dotted(_OLDEST_GPU)}."
        return Diagnosis(
            "gpu", "broken", finding, "Leave GPULIB_BACKEND unset, to use the emulator."
        )
    if 10 * major + minor not in nvrtc["targets"]:
        finding = f"{gpu}, which NVRTC {dotted(nvrtc['version'])} cannot compile for."
        cure = f"Install a newer one: {_toolkit('nvrtc,cudart,crt,cccl', driver['version'])}"
        return Diagnosis("gpu", "broken", finding, cure)
    return Diagnosis("gpu", "ok", f"{gpu}, which NVRTC compiles for.")


def _nvcc(nvcc: Facts, nvrtc: Facts) -> Diagnosis:
    version = nvcc.get("version")
    if version and version == nvrtc.get("version"):
        return Diagnosis("nvcc", "ok", f"It is from CUDA {dotted(version)}, like NVRTC.")
    state = f"It is from CUDA {dotted(version)}" if version else "None on the PATH works"
    files = 'Whole .cu files need some nvcc, and take that of the "nvcc" extra first.'
    return Diagnosis("nvcc", "note", f"{state}. That does not matter to NVRTC. {files}")


def _cupti(cupti: Facts, driver: Facts, nvrtc: Facts) -> Diagnosis:
    if cupti.get("found"):
        return Diagnosis("cupti", "ok", "It loads, so triage can watch a GPU's launches.")
    state = f"It does not load: {cupti['error']}" if "error" in cupti else "It is not installed."
    if "gpu" not in driver:
        return Diagnosis("cupti", "note", f"{state} Triage needs it only on a GPU.")
    cure = f"{_toolkit('cupti', nvrtc.get('version', (13, 0)))}, or conda install cuda-cupti"
    return Diagnosis("cupti", "warning", f"{state} Triage cannot watch this GPU without it.", cure)


def _isolation(isolation: Facts) -> Diagnosis:
    if isolation.get("right"):
        finding = f"A worker ran a cell of IPython {isolation['ipython']}, and named its line."
        return Diagnosis("isolation", "ok", finding)
    finding = f"A worker failed under IPython: {isolation.get('error', 'it named a wrong line.')}"
    cure = "Cure what is broken above. If nothing is, report this with your IPython's version."
    return Diagnosis("isolation", "broken", finding, cure)


def _unified(driver: Facts) -> Diagnosis:
    check = "unified memory"
    if "gpu" not in driver:
        finding = "The emulator keeps it like device memory. A host pointer in a kernel faults."
        return Diagnosis(check, "note", finding)
    if not driver["managed"]:
        return Diagnosis(check, "warning", "This GPU has none.", 'Use memory="device".')
    sharing = (
        "Pages move on demand, and the host may touch them while kernels run."
        if driver["concurrent"]
        else "The host must not touch it while any kernel runs."
    )
    pointers = (
        "Kernels can read plain host memory too, so a stray host pointer may not fault here."
        if driver["pageable"]
        else "Kernels cannot read plain host memory: a host pointer gives error 700."
    )
    return Diagnosis(check, "ok", f"{sharing} {pointers}")


def _kernel(kernel: Facts) -> Diagnosis:
    if kernel.get("right"):
        ran = f"A test kernel compiled and ran on {kernel['device']}"
        return Diagnosis("kernel", "ok", f"{ran}: the back end is {kernel['backend']}.")
    finding = f"A test kernel failed: {kernel.get('error', 'its result is wrong.')}"
    cure = "Cure what is broken above. GPULIB_BACKEND=cpu needs NVRTC alone."
    return Diagnosis("kernel", "broken", finding, cure)
