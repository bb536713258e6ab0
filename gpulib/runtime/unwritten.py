"""Copying an array to the host, so that elements which nothing wrote show as such.

A GPU gives whatever its memory held, which is often zeros, and zeros pass for a result. The
emulator knows which bytes were written. The others come to the host as poison, with a warning.
"""

import numpy as np

from gpulib.faults import Fault, Line
from gpulib.runtime.backend import report_warning
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.naming import describe_array, users_arrays
from gpulib.runtime.strided import Strided

# Repeated, this word is a NaN in float16, bfloat16, float32 and float64, and an unlikely integer.
POISON = 0x7FFD7FFB
TO_THE_HOST = "came to the host"


def read_elements(view: Strided, low: int, high: int) -> np.ndarray:
    """The elements of `view`, which lie from byte `low` to byte `high` of its first one."""
    buffer, start, nbytes = view.buffer, view.offset + low, high - low
    data = buffer.read(start, nbytes)
    written = buffer.written(start, nbytes)
    if written is not None:
        _warn(view, written, low)
        poison = np.array([POISON], "<u4").view("u1")
        if view.dtype == bool:
            poison = np.ones(1, "u1")
        data = np.where(written, data, np.resize(np.roll(poison, -start), nbytes))
    if view.contiguous:
        return data.view(view.dtype).reshape(view.shape)
    return np.ndarray(view.shape, view.dtype, data, -low, view.strides).copy()


def _warn(view: Strided, written: np.ndarray, low: int) -> None:
    """Warn if an element lacks a byte. Gaps between the elements do not count."""
    by_element = (*view.shape, view.dtype.itemsize)
    missing = ~np.ndarray(by_element, bool, written, -low, (*view.strides, 1)).all(axis=-1)
    if missing.any():
        warn_unwritten(np.asarray(missing), str(view.dtype), view.buffer.origin, *_name(view))


def warn_unwritten(
    missing: np.ndarray,
    dtype: str,
    origin: Line | None,
    name: str | None,
    relation: str = "",
    use: str = TO_THE_HOST,
) -> None:
    """`missing` has the array's shape, and is true for each element that nothing wrote."""
    first = np.unravel_index(missing.argmax(), missing.shape)
    index = f"[{', '.join(str(position) for position in first)}]"
    details = describe_array(dtype, missing.shape)
    if origin:
        details += f", allocated at {origin}"
    subject = f"{relation}`{name}`" if name else "an array"
    message = (
        f"{subject} ({details}) {use}, but nothing wrote {missing.sum():,} of its "
        f"{missing.size:,} elements. The first is {index}.\n"
        "They read as NaN or as a huge number here, and hold old data on a GPU."
    )
    here = locate(user_site())
    report_warning(Fault("uninitialized_read", message, argument=name, python_line=here))


def _name(view: Strided) -> tuple[str | None, str]:
    """The user's variable that is `view`, or else one that shares its buffer."""
    sharing = [(name, array) for name, array in users_arrays() if array.buffer is view.buffer]
    for name, array in sharing:
        if array is view:
            return name, ""
    return (sharing[0][0], "a view of ") if sharing else (None, "")
