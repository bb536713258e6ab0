"""Sending named values between a notebook and its worker."""

import marshal
import pickle
from io import BytesIO
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from gpulib.faults import DeviceError, TransferError

Namespace = dict[str, Any]


def _unsendable(name: str, direction: str, cause: BaseException) -> TransferError:
    return TransferError(f"`{name}` cannot be sent {direction} the worker: {cause}.", name)


def _receivers_namespace() -> None:
    """Stands in a pickle for the globals of a function. `unpack` supplies them."""


def _receivers_own(index: int) -> None:
    """Stands in a pickle for a class or function that the receiver sent in the first place."""


class _Globals(dict[str, Any]):
    def __reduce__(self) -> Any:
        return _receivers_namespace, ()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: BytesIO, namespace: Namespace, received: list[Any]) -> None:
        super().__init__(file, protocol=5)
        self.globals_ref[id(namespace)] = _Globals()
        self.received = {id(definition): index for index, definition in enumerate(received)}
        self.definitions: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.received:
            return _receivers_own, (self.received[id(value)],)
        if isinstance(value, CodeType):  # cloudpickle would drop the file name that blame needs
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type | FunctionType):
            self.definitions.append(value)
        return reduced


def pack(
    values: Namespace, namespace: Namespace, received: list[Any], direction: str
) -> tuple[bytes, list[Any]]:
    """Pickle `values`, keeping what they share. Also gives the definitions that went by value.

    Those in `received` go back as references, so that the notebook's classes stay as they are.
    """
    file = BytesIO()
    pickler = _Pickler(file, namespace, received)
    pickler.dump(list(values))
    for name, value in values.items():
        try:
            pickler.dump(value)
        except DeviceError:
            raise
        except Exception as error:
            raise _unsendable(name, direction, error) from None
    definitions = list(pickler.definitions)
    pickler.dump(definitions)
    return file.getvalue(), definitions


def unpack(
    data: bytes, namespace: Namespace, sent: list[Any], direction: str
) -> tuple[Namespace, list[Any]]:
    """Undo `pack`. Functions get `namespace` as their globals, and put what they read into it."""
    supplied = {"_receivers_namespace": lambda: namespace, "_receivers_own": sent.__getitem__}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = supplied.get(name) if module == __name__ else None
            return found or super().find_class(module, name)

    unpickler = Unpickler(BytesIO(data))
    values = {}
    for name in unpickler.load():
        try:
            values[name] = unpickler.load()
        except TransferError:
            raise
        except Exception as error:
            raise _unsendable(name, direction, error) from None
    return values, unpickler.load()
