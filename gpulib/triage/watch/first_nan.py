"""Finding the launch or operation that first turns numbers into NaN, whichever library's it is.

Each step of the program is looked at before and after. One that gets no NaN and gives some has made
it. Programs also make NaN on purpose, and mask it:

    y = log(x)              made:      the suspect
    y = where(x > 0, y, 0)  masked:    it got NaN and gave none, so the suspect is let off
    z = y / y.sum()         made:      the new suspect
    z.isfinite()            looked at: it got NaN, and gave no floats
"""

import re
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gpulib.adapters.hooks import after_import
from gpulib.faults import Fault
from gpulib.runtime.backend import get_backend
from gpulib.runtime.launch import ArrayArgument, Launch
from gpulib.runtime.lines import locate
from gpulib.triage.watch import cupti, nan_scan, regions, sources, streams
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.run import LaunchRecord
from gpulib.triage.watch.watchers import launch_site

# Operations that compute nothing from what their arrays hold, which may be any junk.
_NO_ARITHMETIC = re.compile(
    r"empty\w*|new_\w+|\w+_like|resize_|set_|record_stream|"
    r"(normal|uniform|random|bernoulli|exponential|zero|fill|copy)_"
)
_NAN_PARAMETERS = (struct.pack("f", float("nan")), struct.pack("d", float("nan")))


class _Thread(threading.local):
    in_operation = False  # one of PyTorch's, whose launches need no look of their own
    arrays: list[ArrayArgument] | None = None  # of the launch under way
    had_nan: list[bool] = []
    users_kernel: str | None = None  # its name, if the kernel is the user's


_thread = _Thread()


class NanSearch(Probe):
    """Looks for up to `seconds` of its own time."""

    def __init__(self, backend: str, seconds: float) -> None:
        self.fault: Fault | None = None  # the suspect
        self.record: LaunchRecord | None = None  # its launch, if it is one of the user's kernels
        self.is_masked = False
        self.came_in_at: Fault | None = None  # the first step to get a NaN that no step had made
        self.steps = 0
        self.out_of_time = False
        self.found_at = 0.0
        self._backend, self._seconds = backend, seconds
        self._warnings = 0

    def start(self) -> None:
        after_import("torch", lambda _: _dispatch_mode()(self).__enter__())
        if self._backend == "cpu":
            after_import("gpulib.adapters.cupy.forwarding", self._observe_cupy)

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        _thread.arrays = None
        if self._backend == "cpu" or _thread.in_operation or self.out_of_time:
            return
        began = time.monotonic()
        users, params = sources.identify(launch, call), regions.packed_parameters(call)
        _thread.users_kernel = users.name if users else None
        _thread.arrays = users.arrays() if users else []
        known = {array.address for array in _thread.arrays}
        _thread.arrays += nan_scan.arrays_at(params or b"", known)
        _thread.had_nan = [nan_scan.has_nan(array) for array in _thread.arrays]
        if not users and any(nan in (params or b"") for nan in _NAN_PARAMETERS):
            _thread.arrays = None  # it fills an array with NaN, as it was told to
        self._spend(began)

    def after_launch(self, record: LaunchRecord) -> None:
        if self._backend == "cpu":
            self._read_warnings(record)
        arrays, before = _thread.arrays, _thread.had_nan
        if not arrays:
            return
        began = time.monotonic()
        after = [nan_scan.has_nan(array) for array in arrays]
        # A launch does not tell its inputs from its outputs, but the output usually comes last.
        has_spread = any(now and not then for then, now in zip(before, after, strict=True))
        gave_nan = has_spread or after[-1]
        name = _thread.users_kernel or record.kernel
        if self._step(name, any(before), gave_nan, nan_scan.is_float(arrays[-1].dtype)):
            self.record = record if _thread.users_kernel else None
        self._spend(began)

    def operation(self, name: str, inputs: list[Any]) -> Callable[[list[Any]], None]:
        """Call this before one of a library's operations, and what it returns with the outputs."""
        if self.out_of_time or _NO_ARITHMETIC.fullmatch(name.rpartition(".")[2]):
            return lambda _: None
        began = time.monotonic()
        got_nan = _any_nan(inputs)
        self._spend(began)

        def afterwards(outputs: list[Any]) -> None:
            began = time.monotonic()
            gave_floats = any(hasattr(each, "shape") and _is_float(each) for each in outputs)
            if self._step(name, got_nan, _any_nan(outputs), gave_floats) and self.fault:
                self.fault = replace(self.fault, message=_operands(name, inputs, outputs))
            self._spend(began)

        return afterwards

    def _step(self, name: str, got_nan: bool, gave_nan: bool, gave_floats: bool) -> bool:
        """Take one step into account, and say whether it is the new suspect."""
        self.steps += 1
        if not (got_nan or gave_nan):
            return False
        fault = Fault("nan", "", kernel=name, python_line=locate(launch_site()))
        if not got_nan:
            return self._suspect(replace(fault, message="it gave NaN, and none of its inputs was"))
        self.is_masked = gave_floats and not gave_nan
        if not (self.fault or self.came_in_at or self.is_masked):
            self.came_in_at = fault
        return False

    def _suspect(self, fault: Fault) -> bool:
        if self.fault and not self.is_masked:
            return False
        self.fault, self.record, self.is_masked = fault, None, False
        self.found_at = time.monotonic()
        return True

    def _read_warnings(self, record: LaunchRecord) -> None:
        """The emulator looks inside each launch itself. This run allows NaN, so it only warns."""
        warnings = get_backend().checked().warnings
        for warning in warnings[self._warnings :]:
            if warning.kind == "nan" and self._suspect(warning):
                self.record = record
        self._warnings = len(warnings)

    def _observe_cupy(self, forwarding: Any) -> None:
        forwarding.observers.append(lambda name, inputs: self.operation(f"cupy.{name}", inputs))

    def _spend(self, began: float) -> None:
        self._seconds -= time.monotonic() - began
        self.out_of_time = self._seconds <= 0


@cache
def _dispatch_mode() -> Any:
    """PyTorch calls such a mode for each of its operations, in the backward pass too."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    class Mode(TorchDispatchMode):
        supports_higher_order_operators = True

        def __init__(self, probe: NanSearch) -> None:
            super().__init__()
            self.probe = probe

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # which would import it, and take seconds

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if streams.captures or getattr(op, "is_view", True):
                return op(*args, **kwargs)
            inputs = {key: value for key, value in kwargs.items() if key != "out"}
            afterwards = self.probe.operation(str(op.overloadpacket), tree_leaves((args, inputs)))
            _thread.in_operation = op.namespace == "aten"  # another's may launch the user's kernel
            try:
                result = op(*args, **kwargs)
            finally:
                _thread.in_operation = False
            afterwards(tree_leaves(args[:1] if result is None else result))
            return result

    return Mode


def _is_float(value: Any) -> bool:
    if isinstance(value, float | complex):
        return True
    return nan_scan.is_float(str(getattr(value, "dtype", "")))


def _can_look_into(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        return value.layout == torch.strided and not (value.is_meta or value.is_nested)
    return isinstance(value, np.ndarray | np.generic | float | complex)


def _any_nan(values: Iterable[Any]) -> bool:
    with cupti.unseen():
        for value in values:
            if not (_is_float(value) and _can_look_into(value)):
                continue
            with suppress(RuntimeError):  # PyTorch cannot compare every type of float
                is_nan = value != value
                if is_nan if isinstance(is_nan, bool) else is_nan.any():
                    return True
    return False


def _operands(name: str, inputs: list[Any], outputs: list[Any]) -> str:
    """Where the first NaN lies, and what the inputs hold at that index."""
    with cupti.unseen():
        output = next(each for each in outputs if _any_nan([each]))
        is_nan = output != output
        flat = int(is_nan.reshape(-1).nonzero()[0][0])
        shape = tuple(np.shape(output))
        index = tuple(int(at) for at in np.unravel_index(flat, shape))
        floats = [each for each in inputs if _is_float(each) and _can_look_into(each)]
        values = [_element(each, shape, index) for each in floats]
        text = f"it made {int(is_nan.sum()):,} NaN, of {int(np.prod(shape)):,} values"
    text += f", the first at {list(index)}" if index else ""
    if values and all(value is not None and value == value for value in values):
        return f"{text}, where its inputs held {' and '.join(f'{value:g}' for value in values)}"
    return f"{text}, and none of its inputs was NaN"


def _element(value: Any, shape: tuple[int, ...], index: tuple[int, ...]) -> float | None:
    """The element that broadcasting pairs with `index`, if the shapes allow that."""
    own = tuple(np.shape(value))
    pairs = list(zip(own[::-1], shape[::-1], index[::-1], strict=False))
    if len(own) > len(shape) or any(size not in (1, whole) for size, whole, _ in pairs):
        return None
    place = tuple(at if size > 1 else 0 for size, _, at in pairs)[::-1]
    element = value[place] if own else value
    return element.item() if hasattr(element, "item") else element
