"""The stored form of captured data: NumPy's .npz, with a version, and never a pickle."""

import os
import zipfile
import zlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from gpulib.faults import GpulibError

FORMAT = 1
LIMIT = 256 << 20  # bytes of data in one capture
FILE = "capture.npz"
_HEADERS = 1 << 20


def pack_capture(arrays: dict[str, np.ndarray]) -> bytes:
    packed = BytesIO()
    members = {"format": np.array(FORMAT)} | {f"data/{name}": a for name, a in arrays.items()}
    with zipfile.ZipFile(packed, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return packed.getvalue()


def load_capture(file: str | os.PathLike[str] = FILE) -> dict[str, np.ndarray]:
    """The arrays that `gpulib triage` stored beside a reproducer, by name."""
    path = _find(Path(file))
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LIMIT + _HEADERS:
                raise GpulibError(f"{file} holds more than a capture's {LIMIT >> 20} MiB.")
            if (version := _read(archive, "format.npy").tolist()) != FORMAT:
                raise GpulibError(
                    f"{file} is a capture in format {version}, and this gpulib reads format "
                    f"{FORMAT}. Upgrade gpulib."
                )
            names = [name for name in archive.namelist() if name.startswith("data/")]
            return {name[len("data/") : -len(".npy")]: _read(archive, name) for name in names}
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError) as error:
        raise GpulibError(f"{file} is damaged, or is not a capture: {error}") from None


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _find(path: Path) -> Path:
    """Look beside the notebook, then in the working folder, which papermill does not change."""
    folders = []
    with suppress(OSError):
        words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")
        if any(Path(word).name == "papermill" for word in words[:3]):
            folders = [Path(word).parent for word in words if word.endswith(".ipynb")][:1]
    for folder in [*folders, Path()]:
        if (folder / path).is_file():
            return folder / path
    raise GpulibError(f"{path} is missing. Keep it beside the notebook, and run from that folder.")
