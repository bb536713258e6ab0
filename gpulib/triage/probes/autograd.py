"""Keeping what autograd still needs out of the reach of kernels."""

import weakref
from dataclasses import dataclass
from typing import Any

from gpulib.adapters.hooks import after_import
from gpulib.faults import Fault, Line
from gpulib.runtime.lines import locate, user_site
from gpulib.watch import cupti, journal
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


@dataclass(eq=False)
class _Watched:
    """A tensor that no kernel should change, and a copy of it."""

    tensor: Any
    spare: Any
    saved_at: Line | None  # None for an incoming gradient
    change: Fault | None = None
    handed_out: "_Watched | None" = None  # the copy that a backward pass last got


class SpareCopies(Probe):
    """Backward passes get copies of saved tensors, and a `Function` gets copies of gradients."""

    def start(self) -> None:
        self._watched: weakref.WeakSet[_Watched] = weakref.WeakSet()
        self._in_backward: list[Fault] = []  # changes to the copies that were handed out
        self._told: set[Fault] = set()
        after_import("torch", self._protect)

    def after_launch(self, live: LiveLaunch) -> None:
        arrays = live.users.arrays() if live.users else []
        for watched in [each for each in self._watched if not each.change]:
            storage = watched.tensor.untyped_storage()
            names = [a.name for a in arrays if 0 <= a.address - storage.data_ptr() < len(storage)]
            if names and _differ(watched.tensor, watched.spare):
                watched.change = _fault(live, names, watched.saved_at)
                if any(watched is each.handed_out for each in self._watched):
                    self._in_backward.append(watched.change)

    def finish(self) -> None:
        """These go last, since a backward pass most often reuses a saved tensor on purpose."""
        for change in self._in_backward:
            self._tell(change)

    def _protect(self, torch: Any) -> None:
        def pack(tensor: Any) -> _Watched:
            return self._watch(tensor.detach(), _copy(tensor), locate(user_site()))

        def unpack(watched: _Watched) -> Any:
            self._tell(watched.change)
            # A copy again, since a backward pass may use the memory, and may be run twice.
            watched.handed_out = self._watch(_copy(watched.spare), watched.spare, watched.saved_at)
            return watched.handed_out.tensor

        usual = torch.autograd.function.BackwardCFunction.apply

        def apply(context: Any, *gradients: Any) -> Any:
            given = [self._watch(_copy(each), each, None) for each in gradients]
            results = usual(context, *(each.tensor for each in given))
            for watched in given:
                self._tell(watched.change)
            return results

        torch.autograd.function.BackwardCFunction.apply = apply
        torch.autograd.graph.saved_tensors_hooks(pack, unpack).__enter__()

    def _watch(self, tensor: Any, spare: Any, saved_at: Line | None) -> _Watched:
        watched = _Watched(tensor, spare, saved_at)
        if _is_plain(tensor):
            self._watched.add(watched)
        return watched

    def _tell(self, change: Fault | None) -> None:
        if change and change not in self._told:
            self._told.add(change)
            journal.write(Overwritten(change))


def _fault(live: LiveLaunch, names: list[str], saved_at: Line | None) -> Fault:
    assert live.users
    what = "an incoming gradient, which other parts of the graph may share"
    if saved_at:
        what = f"which autograd had saved at {saved_at}, for the backward pass"
    given_as = " or ".join(f"`{name}`" for name in names)
    return Fault(
        "overwritten",
        f"wrote to {given_as}, {what}.\nWrite to a new tensor, or to a clone.",
        kernel=live.users.name,
        argument=names[0] if len(names) == 1 else None,
        python_line=locate(live.record.site),
        other_line=saved_at,
        python_stack=live.stack,
    )


def _is_plain(value: Any) -> bool:
    is_dense = str(getattr(value, "layout", None)) == "torch.strided"
    return is_dense and value.is_cuda and not value.is_nested and value.numel() > 0


def _differ(tensor: Any, spare: Any) -> bool:
    with cupti.unseen():
        return bool(((tensor != spare) & (spare == spare)).any())  # NaN differs from itself


def _copy(value: Any) -> Any:
    """With the same strides, which a kernel may rely on."""
    if not _is_plain(value):
        return value
    storage = value.untyped_storage().clone()
    return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
