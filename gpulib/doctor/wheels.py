"""Why a library of NVIDIA's does not load: its wheel is the wrong one, or something hides it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_LIBRARIES = (
    "nvJitLink|nvrtc|nvshmem|nccl|cudart|cudnn|cublas|cusparse|cusolver|cufft|curand|cupti|cuFile"
)
# What the dynamic loader says. A symbol starts with its library's name, or names it as its version.
_LOAD_ERROR = re.compile(
    rf"undefined symbol: (?:_*|\S+,? version lib)({_LIBRARIES}).*"
    rf"|version .lib({_LIBRARIES})\S* not found.*"
    rf"|lib({_LIBRARIES})[\w.]*: cannot open shared object file",
    re.IGNORECASE,
)


def installed() -> dict[str, str]:
    """Each installed package's version."""
    return {name: package.version for name, package in _packages().items()}


def explain_load_error(error: str) -> tuple[str, str] | None:
    """The cause and the cure, if `error` is the loader's complaint about a library of NVIDIA's."""
    found = _LOAD_ERROR.search(error)
    if not found:
        return None
    library = next(filter(None, found.groups()))
    cause, cure = _cause(library.lower(), _packages())
    state = "missing" if found[3] else "of mixed versions"
    return f"NVIDIA's libraries are {state} ({found[0].strip():.200}). {cause}", cure


def _cause(library: str, packages: dict[str, Distribution]) -> tuple[str, str]:
    word = "cuda-runtime" if library == "cudart" else library  # in the name of its wheel
    for owner, package in packages.items():
        for wanted in _nvidia_requirements(package, packages):
            name: str = canonicalize_name(wanted.name)
            version = packages[name].version if name in packages else None
            if word in name and not (version and wanted.specifier.contains(version, True)):
                need = f"{name}{wanted.specifier}"
                cause = f"{owner} {package.version} needs {need}, and has {version or 'none'}."
                return cause, f'pip install "{need}"'

    wheels = {name: each for name, each in packages.items() if re.match(f"nvidia-.*{word}", name)}
    owners: dict[Path, str] = {}
    for name, wheel in wheels.items():
        for file in wheel.files or ():
            if not re.fullmatch(r"lib.*\.so[.\d]*", file.name):
                continue
            path = Path(file.locate()).resolve()
            if (other := owners.setdefault(path, name)) != name:
                cure = f"pip uninstall {other} {name}, then install the one for your CUDA again."
                return f"{other} and {name} overwrite each other's {file.name}.", cure

    # The loader looks in these folders before it looks in the wheels.
    folders = list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    for path, name in owners.items():
        copy = next(filter(os.path.exists, (Path(folder, path.name) for folder in folders)), None)
        if copy and copy.resolve() != path:
            cause = f"{copy} is loaded in place of the one in {name} {wheels[name].version}."
            return cause, f"Take {copy.parent} out of LD_LIBRARY_PATH."

    if not wheels:
        cure = f"Install NVIDIA's {library} for the CUDA version of the package that needs it."
        return f"No wheel here holds {library}.", cure
    listed = " and ".join(f"{name} {wheel.version}" for name, wheel in wheels.items())
    cure = f"pip install --upgrade {' '.join(wheels)}, or reinstall the package that needs it."
    return f"Installed: {listed}.", cure


def _nvidia_requirements(
    package: Distribution, packages: dict[str, Distribution], extra: str = ""
) -> Iterator[Requirement]:
    """The wheels that `package` asks for, itself or through the extras of cuda-toolkit."""
    for text in package.requires or ():
        if not text.startswith(("nvidia", "cuda-toolkit")):
            continue
        with suppress(InvalidRequirement):
            wanted = Requirement(text)
            if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
                continue
            if wanted.name != "cuda-toolkit":
                yield wanted
            elif wanted.name in packages:
                for component in sorted(wanted.extras):
                    yield from _nvidia_requirements(packages[wanted.name], {}, component)


def _packages() -> dict[str, Distribution]:
    """Of two of one name, the first on the import path counts."""
    found: dict[str, Distribution] = {}
    for package in distributions():
        found.setdefault(canonicalize_name(package.name or ""), package)
    return found
