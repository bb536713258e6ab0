"""What one of CuPy's operations reads and writes, and whether it waits, for `ordering`."""

from collections.abc import Container
from typing import Any

import numpy as np

from gpulib.adapters.cupy.arrays import ndarray
from gpulib.adapters.cupy.streams import handle_of
from gpulib.adapters.cupy.surface import running
from gpulib.adapters.ordering import Use, order

# Like the ufuncs, these read all of their inputs, and never wait. Any other function may read
# only some elements, and may fetch a size or a status from the device.
_PLAIN = frozenset(
    """
    all amax amin any argmax argmin clip column_stack concatenate copy cumprod cumsum dot fft fft2
    fftn flatten full_like hstack ifft ifft2 ifftn inner irfft matmul max mean min ones_like outer
    prod ravel reshape rfft stack std sum tensordot var vstack zeros_like
    """.split()  # noqa: SIM905
)
_MAKING = frozenset(
    """
    arange array eye full linspace normal ones rand randn random random_sample standard_normal
    uniform zeros
    """.split()  # noqa: SIM905
)
_INDEXING = ("getitem", "setitem", "take", "put")  # these wait only to count a mask


def note_call(
    name: str, inputs: list[Any], outputs: list[ndarray], unread: Container[int], in_place: bool
) -> None:
    """`outputs` are new arrays or inputs. With `in_place`, it changed some of its first input."""
    arrays = [each for each in inputs if isinstance(each, ndarray)]
    is_plain = name in _PLAIN or isinstance(vars(np).get(name), np.ufunc)
    is_plain |= name in _MAKING and not arrays
    uses = [
        Use(array._buffer, array._host, is_partial=not is_plain)
        for position, array in enumerate(arrays)
        if position not in unread and not any(array is output for output in outputs)
    ]
    uses += [Use(each._buffer, each._host, True, is_partial=in_place) for each in outputs]
    stream = handle_of(None)
    order.step(running.function or name, stream, uses)
    if not is_plain and (name not in _INDEXING or any(each.dtype == bool for each in inputs)):
        order.host_waits_for_stream(stream)


def note_copy(name: str, target: ndarray, source: ndarray | np.ndarray) -> None:
    uses = [Use(source._buffer, source._host)] if isinstance(source, ndarray) else []
    uses.append(Use(target._buffer, target._host, writes=True))
    order.step(running.function or name, handle_of(None), uses)
