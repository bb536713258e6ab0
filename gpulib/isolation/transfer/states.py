"""The objects whose changes come back from a cell in place: arrays' memory, and generators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpulib import adapters
from gpulib.isolation.transfer.libraries import NUMBA_ARRAY, class_names
from gpulib.isolation.transfer.tensors import read_storage, write_storage

# CuPy's own, and not the adapters' stand-in, whose memory is one of gpulib's buffers.
CUPY_ARRAY = "cupy._core.core._ndarray_base"
# This buffer pickles as a reference to its module, which carries its bytes.
MODULE_VARIABLE = "gpulib.runtime.module.VariableBuffer"


class StateAccess(NamedTuple):
    read: Callable[[Any], Any]  # gives the object's state, which plain `pickle` can send
    write: Callable[[Any, Any], Any]  # gives it a state, in the memory that it has now


def state_access(value: Any) -> StateAccess | None:
    """How to read and write this object's state, or None if its changes cannot come back."""
    if isinstance(value, np.ndarray):
        return _NUMPY if is_plain_array(value) and value.flags.forc else None
    for name in class_names(value):
        if name == CUPY_ARRAY and not value.flags.forc:
            return None
        if name == NUMBA_ARRAY and adapters.installed():  # its buffer is the twin
            return None
        if name in _BY_CLASS:
            return _BY_CLASS[name]
    return None


def is_plain_array(value: Any) -> bool:
    """Whether this is a NumPy array that is no more than its bytes. A masked one is more."""
    return type(value) is np.ndarray and value.nbytes > 0 and not value.dtype.hasobject


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A contiguous array's memory."""
    return array.ravel("K").view("u1")


_NUMPY = StateAccess(as_bytes, lambda array, data: np.copyto(as_bytes(array), data))
_AS_PICKLED = StateAccess(lambda x: x.__getstate__(), lambda x, state: x.__setstate__(state))
_BY_CLASS: dict[str, StateAccess | None] = {
    "gpulib.runtime.module.BaseModule": _AS_PICKLED,  # its variables
    MODULE_VARIABLE: None,
    "gpulib.runtime.memory.Buffer": _AS_PICKLED,  # under gpulib's arrays, and the adapters'
    CUPY_ARRAY: StateAccess(lambda x: x.get(order="A"), lambda x, host: x.set(host)),
    "torch.storage.UntypedStorage": StateAccess(read_storage, write_storage),
    NUMBA_ARRAY: StateAccess(lambda x: x.copy_to_host(), lambda x, host: x.copy_to_device(host)),
    "gpulib.array.random.Generator": StateAccess(vars, lambda x, state: vars(x).update(state)),
    "numpy.random.bit_generator.BitGenerator": _AS_PICKLED,  # under a Generator
    "numpy.random.mtrand.RandomState": _AS_PICKLED,
    "random.Random": _AS_PICKLED,
    "torch._C.Generator": StateAccess(lambda x: x.get_state(), lambda x, state: x.set_state(state)),
}
