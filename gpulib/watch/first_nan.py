"""Finding the launch or operation that first turns numbers into NaN, whichever library's it is.

Each step of the program is looked at before and after. One that gets no NaN and gives some has made
it. Programs also make NaN on purpose, and mask it:

    y = log(x)              made:      the suspect
    y = where(x > 0, y, 0)  masked:    it got NaN and gave none, so the suspect is let off
    z = y / y.sum()         made:      the new suspect
    z.isfinite()            looked at: it got NaN, and gave no floats
"""

import os
import re
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from operator import not_
from typing import Any

import numpy as np

from gpulib.adapters.hooks import after_import
from gpulib.faults import CheckOptions, Fault
from gpulib.runtime.backend import get_backend
from gpulib.runtime.launch import ArrayArgument
from gpulib.runtime.lines import locate
from gpulib.watch import cupti, journal, nan_scan, streams
from gpulib.watch.entries import Faulted
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LaunchRecord, LiveLaunch, Probe, launch_site

# Operations that compute nothing from what their arrays hold, which may be any junk.
_NO_ARITHMETIC = re.compile(
    r"empty\w*|new_\w+|\w+_like|resize_|set_|record_stream|"
    r"(normal|uniform|random|bernoulli|exponential|zero|fill|copy)_"
)
_NAN_PARAMETERS = (struct.pack("f", float("nan")), struct.pack("d", float("nan")))
_name_of = cache(str)  # NumPy takes microseconds to name a type


class _Thread(threading.local):
    in_operation = False  # one of PyTorch's, whose launches need no look of their own
    arrays: list[ArrayArgument] | None = None  # of the launch under way
    had_nan: list[bool] = []


_thread = _Thread()


@dataclass(frozen=True)
class NanTrail(Entry):
    """How the search stands in one process. A later entry replaces an earlier one."""

    fault: Fault | None = None  # the suspect
    record: LaunchRecord | None = None  # its launch, if it is one of the user's kernels
    found_at: float = 0.0
    is_masked: bool = False
    came_in_at: Fault | None = None  # the first step to get a NaN that no step was seen to make
    gave_up_after: int | None = None  # steps


class NanSearch(Probe):
    """Looks for up to `seconds` of its own time. With `is_fault`, what it finds is the run's."""

    def __init__(
        self, backend: str, seconds: float, checks: CheckOptions, is_fault: bool = False
    ) -> None:
        self._backend, self._seconds, self._is_fault = backend, seconds, is_fault
        self._checks = replace(checks, allow=checks.allow - {"nan"})  # that one gets a lead
        self._trail = NanTrail()
        self._steps = self._warnings = 0

    def start(self) -> None:
        if self._backend == "cpu":
            after_import("gpulib.adapters.cupy.forwarding", self._observe_cupy)
            after_import("gpulib.adapters.torch.operations", self._observe_pytorch)
        else:
            after_import("torch", lambda _: _dispatch_mode()(self).__enter__())

    def before_launch(self, live: LiveLaunch) -> None:
        _thread.arrays = None
        if self._backend == "cpu" or _thread.in_operation or self._seconds <= 0:
            return
        began, params = time.monotonic(), live.params or b""
        _thread.arrays = live.users.arrays() if live.users else []
        _thread.arrays += nan_scan.arrays_at(params, {array.address for array in _thread.arrays})
        _thread.had_nan = [nan_scan.has_nan(array) for array in _thread.arrays]
        if not live.users and any(nan in params for nan in _NAN_PARAMETERS):
            _thread.arrays = None  # it fills an array with NaN, as it was told to
        self._spend(began)

    def after_launch(self, live: LiveLaunch) -> None:
        if self._backend == "cpu":
            self._read_warnings(live)
        arrays, before = _thread.arrays, _thread.had_nan
        if not arrays:
            return
        began = time.monotonic()
        after = [nan_scan.has_nan(array) for array in arrays]
        # A launch does not tell its inputs from its outputs, but the output usually comes last.
        has_spread = any(now and not then for then, now in zip(before, after, strict=True))
        gave_nan = has_spread or after[-1]
        name = live.users.name if live.users else live.record.kernel
        is_new = self._step(name, any(before), gave_nan, nan_scan.is_float(arrays[-1].dtype))
        if is_new and live.users:
            live.is_suspect = True
            self._update(record=live.record)
        self._spend(began)

    def finish(self) -> None:
        if self._is_fault and self._trail.fault and not self._trail.is_masked:
            self._is_fault = False
            journal.write(Faulted(self._trail.fault, (), ()))

    def operation(
        self, name: str, inputs: list[Any], overwritten: list[Any] | None = None
    ) -> Callable[[list[Any]], None]:
        """Call this before one of a library's operations, and what it returns with the outputs.

        `overwritten` are the arrays that it may write, if known. The other inputs need a look
        only once there is a NaN to explain.
        """
        if self._seconds <= 0 or _NO_ARITHMETIC.fullmatch(name.rpartition(".")[2]):
            return lambda _: None
        began = time.monotonic()
        is_lost = [overwritten is None or _overlaps(each, overwritten) for each in inputs]
        had_nan = _any_nan(compress(inputs, is_lost))
        self._spend(began)

        def afterwards(outputs: list[Any]) -> None:
            began, trail = time.monotonic(), self._trail
            gave_nan, got_nan = _any_nan(outputs), had_nan
            if gave_nan or trail.fault or trail.came_in_at:
                got_nan = had_nan or _any_nan(compress(inputs, map(not_, is_lost)))
            gave_floats = got_nan and any(hasattr(e, "shape") and _is_float(e) for e in outputs)
            if self._step(name, got_nan, gave_nan, gave_floats) and self._trail.fault:
                self._update(fault=replace(self._trail.fault, message=_operands(inputs, outputs)))
            self._spend(began)

        return afterwards

    def _step(self, name: str, got_nan: bool, gave_nan: bool, gave_floats: bool) -> bool:
        """Take one step into account, and say whether it is the new suspect."""
        self._steps += 1
        if not (got_nan or gave_nan):
            return False
        fault = Fault("nan", "", kernel=name, python_line=locate(launch_site()))
        if not got_nan:
            return self._suspect(replace(fault, message="it gave NaN, and none of its inputs was"))
        trail, is_masked = self._trail, gave_floats and not gave_nan
        if is_masked != trail.is_masked:
            self._update(is_masked=is_masked)
        if not (trail.fault or trail.came_in_at or is_masked):
            self._update(came_in_at=fault)
        return False

    def _suspect(self, fault: Fault) -> bool:
        lines = filter(None, [fault.cuda_line, fault.python_line])
        if self._checks.allows("nan", fault.kernel or "", lines):
            return False
        if self._trail.fault and not self._trail.is_masked:
            return False
        self._update(fault=fault, record=None, is_masked=False, found_at=time.monotonic())
        return True

    def _update(self, **changes: Any) -> None:
        self._trail = replace(self._trail, pid=os.getpid(), **changes)
        journal.write(self._trail)

    def _read_warnings(self, live: LiveLaunch) -> None:
        """The emulator looks inside each launch itself. This run allows NaN, so it only warns."""
        warnings = get_backend().checked().warnings
        for warning in warnings[self._warnings :]:
            if warning.kind == "nan" and self._suspect(warning):
                live.is_suspect = True
                self._update(record=live.record)
        self._warnings = len(warnings)

    def _observe_cupy(self, forwarding: Any) -> None:
        forwarding.observers.append(lambda name, inputs: self.operation(f"cupy.{name}", inputs))

    def _observe_pytorch(self, operations: Any) -> None:
        operations.observers.append(self.operation)

    def _spend(self, began: float) -> None:
        self._seconds -= time.monotonic() - began
        if self._seconds <= 0:
            self._update(gave_up_after=self._steps)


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

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or else `torch.compile` would leave the user's function as it is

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
    return nan_scan.is_float(_name_of(getattr(value, "dtype", None)))


def _can_look_into(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        return value.layout == torch.strided and not (value.is_meta or value.is_nested)
    return isinstance(value, np.ndarray | np.generic | float | complex)


def _overlaps(value: Any, tensors: list[Any]) -> bool:
    if not (tensors and hasattr(value, "untyped_storage") and _can_look_into(value)):
        return False
    return any(each.layout != value.layout or _storage(each) == _storage(value) for each in tensors)


def _storage(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr()


def _any_nan(values: Iterable[Any]) -> bool:
    for value in values:
        if _is_float(value) and _can_look_into(value):
            # PyTorch cannot compare every type of float.
            with cupti.unseen(), np.errstate(invalid="ignore"), suppress(RuntimeError):
                if _has_nan(value):
                    return True
    return False


def _has_nan(value: Any) -> bool:
    """The largest element is NaN if any is, and finding it makes no new array."""
    dtype = _name_of(getattr(value, "dtype", None))
    if not getattr(value, "ndim", 0) or "complex" in dtype or 0 in value.shape:
        is_nan = value != value
        return is_nan if isinstance(is_nan, bool) else bool(is_nan.any())
    largest = (value.float() if "torch.float8" in dtype else value).max().item()
    return largest != largest


def _operands(inputs: list[Any], outputs: list[Any]) -> str:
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
