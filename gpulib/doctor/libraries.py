"""Verdicts on CuPy, PyTorch, Triton and Numba.

On a GPU, the launch decides whether a library works. The other facts only explain why it failed.
"""

import re
import sys
from collections.abc import Iterator

from gpulib.doctor.diagnosis import Diagnosis, Facts, dotted
from gpulib.doctor.wheels import explain_load_error

# "auto" takes the newest build that the driver can run.
_INSTALL_TORCH = "python -m uv pip install --reinstall-package torch --torch-backend="


def judge(facts: dict[str, Facts]) -> Iterator[Diagnosis]:
    """The verdicts on each library that has been probed."""
    driver = facts["driver"]
    if "cupy" in facts:
        yield _cupy(facts["cupy"], driver)
    if "torch" in facts:
        yield _torch(facts["torch"], driver)
        if facts["torch"].get("cuda"):
            yield _torch_against_nvcc(facts["torch"])
    if "triton" in facts:
        yield _triton(facts["triton"], facts["torch"], driver)
    if "numba" in facts:
        yield _numba(facts["numba"], driver)


def _plain(check: str, name: str, library: Facts, cure: str, severity: str = "broken") -> Diagnosis:
    """The verdict on a library that has none of its own known problems."""
    if not library:
        return Diagnosis(check, "ok", f"{name} is not installed.")
    name = f"{name} {library.get('version', '')}".strip()
    error = library.get("error") or library.get("launch_error")
    if not error:
        did = "imports, and ran a kernel on the GPU" if "launch_error" in library else "imports"
        return Diagnosis(check, "ok", f"{name} {did}.")
    if "out of memory" in error.lower().replace("_", " "):
        cure = "The GPU's memory is full. nvidia-smi lists the processes that hold it."
    failure = "does not import" if "error" in library else "cannot run a kernel"
    cause, cure = explain_load_error(error) or (error, cure)
    return Diagnosis(check, severity, f"{name} {failure}: {cause}", cure)


def _cuda_major(driver: Facts) -> int:
    """The CUDA whose packages to recommend."""
    return 12 if driver.get("version", [13])[0] <= 12 else 13


def _cupy(cupy: Facts, driver: Facts) -> Diagnosis:
    major = _cuda_major(driver)
    builds, wanted = cupy.get("builds", {}), f"cupy-cuda{major}x"
    named = " and ".join(f"{name} {version}" for name, version in sorted(builds.items()))
    cure = f"pip uninstall {' '.join(sorted(builds) or [wanted])}, then pip install {wanted}"
    severity = "broken" if "gpu" in driver else "warning"  # the emulator needs no CuPy
    if len(builds) > 1:
        finding = f"{named} are installed together, and overwrite each other's files."
        return Diagnosis("cupy", severity, finding, cure)
    if "gpu" in driver and not builds and "error" not in cupy:
        cure = f'Install gpulib\'s "cuda{major}" extra: pip install {wanted}'
        return Diagnosis("cupy", "warning", "There is a GPU, but no CuPy to reach it with.", cure)
    if "cupy-cuda13x" in builds and major < 13:
        finding = f"{named} needs a driver for CUDA 13, and this one is for CUDA {major}."
        return Diagnosis("cupy", "broken", finding, cure)
    return _plain("cupy", named or "CuPy", cupy, cure, severity)


def _torch(torch: Facts, driver: Facts) -> Diagnosis:
    reinstall = f"{_INSTALL_TORCH}auto torch"
    if not torch.get("launch_error"):
        return _plain("torch", "PyTorch", torch, reinstall)
    name, built, runs = f"PyTorch {torch['version']}", torch["cuda"], driver["version"]
    if not built:
        finding = f"{name} is a CPU-only build, with no CUDA, so it cannot use the {driver['gpu']}."
        return Diagnosis("torch", "warning", finding, f"Install a CUDA build: {reinstall}")
    # Within one major version, a newer build runs unless it needs the driver to compile its PTX.
    blames_driver = re.search("driver|unsupported toolchain", torch["launch_error"])
    if built[0] > runs[0] or (built > runs and blames_driver):
        finding = (
            f"{name} is built for CUDA {dotted(built)}, and the driver runs up to {dotted(runs)}."
        )
        cure = f"Update the driver, or install a build for this one: {reinstall}"
        return Diagnosis("torch", "broken", finding, cure)
    targets, card = torch["targets"], driver["capability"]
    if targets and not any(_runs_on(target, card) for target in targets):
        finding = (
            f"{name} has no code for the {driver['gpu']}, whose architecture is "
            f"sm_{card[0]}{card[1]}. It was built for {' '.join(targets)}."
        )
        cure = f"Install a newer build: {reinstall}"
        if card < min(map(_capability, targets)):
            cure = f"Install a build for an older CUDA: {_INSTALL_TORCH}cu126 torch"
        return Diagnosis("torch", "broken", finding, cure)
    return _plain("torch", "PyTorch", torch, reinstall)


def _capability(target: str) -> list[int]:
    return list(divmod(int(re.sub(r"\D", "", target)), 10))


def _runs_on(target: str, card: list[int]) -> bool:
    """sm_80 runs on any 8.x, compute_80 on any later card too, and sm_90a on 9.0 alone."""
    built = _capability(target)
    if target.endswith("a"):
        return built == card
    return built <= card and (target.startswith("compute_") or built[0] == card[0])


def _torch_against_nvcc(torch: Facts) -> Diagnosis:
    check, built, nvcc = "torch and nvcc", torch["cuda"], torch["nvcc_version"]
    cure = f"Install the CUDA Toolkit {dotted(built)}, and set CUDA_HOME to its folder."
    if not nvcc:
        finding = f"There is no nvcc at {torch['nvcc']}. Only building an extension needs one."
        return Diagnosis(check, "note", finding, cure)
    both = f"{torch['nvcc']} is from CUDA {dotted(nvcc)}, and PyTorch is built for {dotted(built)}"
    if nvcc[0] != built[0]:
        return Diagnosis(check, "warning", f"{both}, so its extensions do not build.", cure)
    return Diagnosis(check, "ok", f"{both}, which is close enough to build extensions.")


def _triton(triton: Facts, torch: Facts, driver: Facts) -> Diagnosis:
    reinstall = "Reinstall PyTorch, which brings the Triton that fits it."
    has_failed = triton.get("launch_error")
    if "version" not in triton or ("gpu" in driver and not has_failed):
        return _plain("triton", "Triton", triton, reinstall)
    name = f"Triton {triton['version']}"
    if problem := _compiler_problem(triton):
        finding = f"{name} builds a launcher in C for each kernel on a GPU, but {problem[0]}"
        return Diagnosis("triton", "broken" if has_failed else "warning", finding, problem[1])
    if ptxas := triton.get("unfit_ptxas"):
        finding = (
            f"{name} assembles with {ptxas}, from CUDA {dotted(triton['ptxas_version'])}, which "
            f"does not know the {driver['gpu']}'s compute capability, "
            f"{dotted(driver['capability'])}."
        )
        cure = (
            f"Set {triton['ptxas_variable']} to the ptxas of a CUDA that has this card. Or leave "
            "it unset, and upgrade PyTorch and Triton together."
        )
        return Diagnosis("triton", "broken", finding, cure)
    if has_failed and not torch:
        return Diagnosis("triton", "note", f"{name} imports. It needs PyTorch to launch a kernel.")
    if has_failed and (torch.get("error") or torch.get("launch_error")):
        finding = f"{name} launches its kernels through PyTorch, which cannot use the GPU."
        return Diagnosis("triton", "warning", finding, _torch(torch, driver).cure)
    if has_failed and "libcuda" in has_failed:
        reinstall = "Set TRITON_LIBCUDA_PATH to the folder that holds the driver's libcuda.so.1."
    return _plain("triton", "Triton", triton, reinstall)


def _compiler_problem(triton: Facts) -> tuple[str, str] | None:
    install = "apt install build-essential, or conda install c-compiler"
    if not triton["compiler"] and triton["CC"]:
        cure = f"Unset CC, or name a compiler that is installed: {install}"
        return f"there is no C compiler at CC={triton['CC']}.", cure
    if not triton["compiler"]:
        return "there is no C compiler: no gcc or clang is on the PATH, and CC is unset.", install
    if not (complaint := triton["complaint"]):
        return None
    if re.search(r"Python\.h(: |' file not found)", complaint):
        python = dotted(sys.version_info[:2])
        cure = f"apt install python{python}-dev, or dnf install python{python}-devel"
        return "Python.h is missing.", cure
    return f"{triton['compiler']} does not work: {complaint}", install


def _numba(numba: Facts, driver: Facts) -> Diagnosis:
    cure = f'pip install --upgrade numba "numba-cuda[cu{_cuda_major(driver)}]"'
    # Many have Numba only for the CPU, as another package's dependency.
    severity = "broken" if numba.get("numba_cuda") else "warning"
    return _plain("numba", "Numba", numba, cure, severity)
