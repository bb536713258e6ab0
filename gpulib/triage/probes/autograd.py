"""Keeping what autograd still needs out of the reach of kernels, on the emulator."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gpulib.adapters.hooks import after_import
from gpulib.adapters.memory import emulator
from gpulib.emulator.footprint import Footprint
from gpulib.emulator.memory import Region
from gpulib.faults import Fault
from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.naming import array_arguments
from gpulib.watch import journal
from gpulib.watch.journal import Entry
from gpulib.watch.launches import LiveLaunch, Probe


@dataclass(frozen=True)
class RanBackward(Entry):
    """The process has asked autograd for gradients."""


@dataclass(frozen=True)
class Overwritten(Entry):
    fault: Fault


class Backwards(Probe):
    def start(self) -> None:
        after_import("torch.autograd", self._follow)

    def _follow(self, autograd: Any) -> None:
        usual = autograd._engine_run_backward

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            journal.write(RanBackward())
            autograd._engine_run_backward = usual
            return usual(*args, **kwargs)

        autograd._engine_run_backward = run_backward


class _Write(NamedTuple):
    tick: int
    fault: Fault  # with no message yet


class SpareCopies(Probe):
    """Backward passes get copies of saved tensors, and a `Function` gets copies of gradients."""

    def start(self) -> None:
        self._ticks = itertools.count()
        self._writes: WeakKeyDictionary[Region, _Write] = WeakKeyDictionary()  # the latest
        self._footprint = Footprint()
        self._told: set[Fault] = set()
        self._hooks = ExitStack()
        self._hooks.enter_context(emulator().observing(self._observers))
        after_import("torch", self._protect)

    def _observers(self, launch: Launch) -> Sequence[Footprint]:
        self._footprint = Footprint()
        return [self._footprint]

    def after_launch(self, live: LiveLaunch) -> None:
        assert live.launch
        heap = emulator().device.heap
        names = {heap.find(array.address): array.name for array in array_arguments(live.launch)}
        line = locate(live.record.site)
        fault = Fault("overwritten", "", kernel=live.launch.kernel.name, python_line=line)
        for region in (each.region for each in self._footprint.touched if each.writes):
            written = replace(fault, argument=names.get(region), python_stack=live.stack)
            self._writes[region] = _Write(next(self._ticks), written)

    def _protect(self, torch: Any) -> None:
        def pack(tensor: Any) -> Any:
            return tensor.detach(), _spare(tensor), next(self._ticks), locate(user_site())

        def unpack(packed: Any) -> Any:
            tensor, spare, tick, line = packed
            if self._write_since(tick, tensor) and not torch.equal(tensor, spare):
                words = f"which autograd had saved at {line}, for the backward pass"
                self._tell(tensor, words, line)
            return spare

        usual = torch.autograd.function.BackwardCFunction.apply

        def apply(context: Any, *gradients: Any) -> Any:
            spares, tick = [_spare(each) for each in gradients], next(self._ticks)
            results = usual(context, *spares)
            for spare in spares:
                if self._write_since(tick, spare):
                    words = "an incoming gradient, which other parts of the graph may share"
                    self._tell(spare, words, None)
            return results

        torch.autograd.function.BackwardCFunction.apply = apply
        self._hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, unpack))

    def _write_since(self, tick: int, tensor: Any) -> _Write | None:
        region = emulator().device.heap.find(tensor.data_ptr()) if _is_plain(tensor) else None
        write = self._writes.get(region) if region else None
        return write if write and write.tick > tick else None

    def _tell(self, tensor: Any, words: str, saved_at: Any) -> None:
        write = self._write_since(-1, tensor)
        assert write
        what = f"`{write.fault.argument}`" if write.fault.argument else "a tensor"
        message = f"wrote to {what}, {words}.\nWrite to a new tensor, or to a clone."
        fault = replace(write.fault, message=message, other_line=saved_at)
        if fault not in self._told:
            self._told.add(fault)
            journal.write(Overwritten(fault))


def _is_plain(value: Any) -> bool:
    is_dense = str(getattr(value, "layout", None)) == "torch.strided"
    return is_dense and value.is_cuda and not value.is_nested and value.numel() > 0


def _spare(value: Any) -> Any:
    """A copy with the same strides, which a kernel may rely on."""
    if not _is_plain(value):
        return value
    storage = value.untyped_storage().clone()
    return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
