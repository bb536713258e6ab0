"""Finding what a cell changed in place, and making the same changes in the notebook."""

import hashlib
import pickle
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from gpulib.faults import DeviceError
from gpulib.isolation.transfer.libraries import class_names
from gpulib.isolation.transfer.pickling import Namespace, Pickler
from gpulib.isolation.transfer.states import as_bytes, state_access

# Launching these changes only what they remember of compiling and tuning.
_KERNELS = {"triton.runtime.jit.KernelInterface", "numba.cuda.dispatcher.CUDADispatcher"}


class Change(NamedTuple):
    twin: int  # its number
    state: bytes  # pickled


class Before:
    """A worker's record of the notebook's objects, made before the cell runs."""

    def __init__(self, namespace: Namespace, twins: list[Any]) -> None:
        self._namespace, self._twins = namespace, twins
        self._states = {
            number: _state(twin) for number, twin in enumerate(twins) if state_access(twin)
        }
        self._values = {name: namespace[name] for name in namespace if not name.startswith("__")}
        self._digests = {name: self._digest(value) for name, value in self._values.items()}

    def changes(self) -> list[Change]:
        """The twins whose state is not what it was."""
        now = (Change(number, _state(self._twins[number])) for number in self._states)
        return [change for change in now if change.state != self._states[change.twin]]

    def changed_otherwise(self) -> list[str]:
        """The names of the values that changed in some way that `changes` does not cover."""
        return [
            name
            for name, value in self._values.items()
            if self._digest(value) != self._digests[name]
        ]

    def _digest(self, value: Any) -> bytes | None:
        """A hash of its pickle, in which each twin is only a number. None if it has no pickle."""
        if _KERNELS.intersection(class_names(value)):
            return b""
        pickler = Pickler(self._namespace, self._twins, in_place=True)
        try:
            pickler.dump(_contents(value))
        except DeviceError:
            raise
        except Exception:
            return None
        return hashlib.sha1(pickler.file.getbuffer(), usedforsecurity=False).digest()


def apply(changes: list[Change], twins: list[Any]) -> None:
    """Give the notebook's objects the states that their twins ended with."""
    # Two parts of a large NumPy array can overlap here, although each had its own memory in the
    # worker. So only the bytes that changed are written, and those are found before any is.
    arrays = []
    for number, pickled in changes:
        twin, state = twins[number], pickle.loads(pickled)
        if isinstance(twin, np.ndarray):
            arrays.append((as_bytes(twin), state, as_bytes(twin) != state))
        elif access := state_access(twin):
            access.write(twin, state)
    for memory, state, changed in arrays:
        np.copyto(memory, state, where=changed)


def _state(twin: Any) -> bytes:
    access = state_access(twin)
    return pickle.dumps(access.read(twin) if access else None, protocol=5)


def _contents(value: Any) -> Any:
    """What a cell could change in `value`, where its pickle would not show all of that."""
    if isinstance(value, type) and value.__module__ == "__main__":
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if isinstance(value, FunctionType) and value.__module__ == "__main__":
        with suppress(ValueError):  # a closure's variable that has no value
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return vars(value), value.__defaults__, cells
    if isinstance(value, np.ndarray):
        return value, value.shape, value.dtype
    return value
