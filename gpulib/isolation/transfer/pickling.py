"""Pickling named values between a process and its worker.

Both sides number the classes and functions that went by value, and for a cell the arrays and
random generators too. These are the *twins*. A twin goes back as its number, so that after

    %%isolate
    head = x[:10]

`head` is a view of the notebook's own `x`, and an instance has the notebook's own class.
"""

import marshal
import pickle
from collections.abc import Collection, Sequence
from io import BytesIO
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from gpulib.faults import DeviceError, TransferError
from gpulib.isolation.transfer import libraries, views
from gpulib.isolation.transfer.states import state_access

Namespace = dict[str, Any]

_LOST = (
    "That fault happened earlier, outside isolation, so `{name}` is lost with all this process's "
    "GPU memory. Restart it (in Jupyter, the kernel), and run risky code only in isolation."
)


def _receivers_namespace() -> None:
    """Stands in a pickle for the globals of a function. `unpack` supplies them."""


def _receivers_twin(number: int) -> None:
    """Stands in a pickle for an object that the receiver sent in the first place."""


class _Globals(dict[str, Any]):
    def __reduce__(self) -> Any:
        return _receivers_namespace, ()


class Pickler(cloudpickle.Pickler):
    """Functions whose globals are `namespace` get the receiver's namespace instead.

    They bring along the globals that they read, but for those named in `held_back`. `received`
    are the twins that came from the receiver. With `in_place`, arrays and generators are twins.
    """

    def __init__(
        self,
        namespace: Namespace,
        received: Sequence[Any] = (),
        held_back: Collection[str] = (),
        in_place: bool = False,
    ) -> None:
        self.file = BytesIO()
        super().__init__(self.file, protocol=5)
        self.globals_ref[id(namespace)] = _Globals()
        self.twins: list[Any] = []
        self._namespace, self._held_back, self._in_place = namespace, held_back, in_place
        self._received = {id(twin): number for number, twin in enumerate(received)}
        self._shared = set(self._received)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._received:
            return _receivers_twin, (self._received[id(value)],)
        if isinstance(value, CodeType):  # cloudpickle would drop the file name that blame needs
            return marshal.loads, (marshal.dumps(value),)
        if self._in_place:
            if reduced := views.reduce_view(value, self._shared):
                return reduced
            if state_access(value):
                self._add_twin(value)
            if reduced := views.reduce_whole(value):
                return reduced
        reduced = libraries.reduce(value) or super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if is_definition(value):
            self._add_twin(value)
        if isinstance(value, FunctionType) and value.__globals__ is self._namespace:
            _, slots = reduced[2]  # cloudpickle's state: the function's __dict__, and the rest
            for name in [name for name in slots["__globals__"] if name in self._held_back]:
                del slots["__globals__"][name]
        return reduced

    def _add_twin(self, value: Any) -> None:
        if id(value) not in self._shared:
            self._shared.add(id(value))
            self.twins.append(value)


def is_definition(value: Any) -> bool:
    """Whether this is a class, a function or a decorated function."""
    return isinstance(value, type | FunctionType) or libraries.is_decorated(value)


def pack(values: Namespace, pickler: Pickler, direction: str) -> bytes:
    """Pickle `values`, keeping what they share. Raises TransferError, which names the value."""
    pickler.dump(list(values))
    for name, value in values.items():
        try:
            pickler.dump(value)
        except DeviceError as error:
            if direction == "to":
                error.args = (f"{error.fault}\n{_LOST.format(name=name)}",)
            raise
        except Exception as error:
            raise _unsendable(name, direction, error) from None
    pickler.dump(list(pickler.twins))
    return pickler.file.getvalue()


def unpack(
    data: bytes, namespace: Namespace, sent: Sequence[Any], direction: str
) -> tuple[Namespace, list[Any]]:
    """Undo `pack`, and give the values and the new twins. `sent` are the twins that went out.

    Functions get `namespace` as their globals, and put into it the ones that they brought along.
    """
    supplied = {"_receivers_namespace": lambda: namespace, "_receivers_twin": sent.__getitem__}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module == __name__ and name in supplied:
                return supplied[name]
            return super().find_class(module, name)

    unpickler = Unpickler(BytesIO(data))
    builtins = namespace.get("__builtins__")
    values = {}
    try:
        for name in unpickler.load():
            try:
                values[name] = unpickler.load()
            except TransferError as error:  # a module that isolates as it loads
                raise TransferError(str(error), name) from None
            except Exception as error:
                raise _unsendable(name, direction, error) from None
    finally:
        if builtins is not None:  # cloudpickle replaces it for each function
            namespace["__builtins__"] = builtins
    return values, unpickler.load()


def forget_classes() -> None:
    """Make the next pickle's classes afresh.

    cloudpickle reuses a class that it has rebuilt before, and only adds to it. A method that has
    been deleted since, or an attribute that a job added, would stay.
    """
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()


def _unsendable(name: str, direction: str, cause: BaseException) -> TransferError:
    return TransferError(f"`{name}` cannot be sent {direction} the worker: {cause}.", name)
