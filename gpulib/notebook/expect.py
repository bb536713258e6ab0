"""The check that makes a notebook a regression test."""

import re
import warnings

from gpulib import faults
from gpulib.faults import KINDS, ExpectationError, Outcome


# Code that cannot run on this machine has met no expectation, but has broken none either. The
# error keeps the class that it had in the worker, so that a check can skip the case.
class EmulatorRefusal(faults.EmulatorRefusal, ExpectationError):
    pass


class PackageUnavailable(faults.PackageUnavailable, ExpectationError):
    pass


_COULD_NOT_RUN = {kind.__name__: kind for kind in (EmulatorRefusal, PackageUnavailable)}


def expect(
    outcome: Outcome, kind: str | None, *, kernel: str | None = None, match: str | None = None
) -> None:
    """Raise ExpectationError unless `outcome` is a fault of this kind. None expects a clean run.

    `kernel` must be the kernel that caused it; if a GPU did not name that, it is only a warning.
    `match` is a regular expression that must be found in its message or its standard error.
    """
    if not isinstance(outcome, Outcome):
        raise TypeError(f"expect() takes the Outcome of an isolated run, not {outcome!r:.60}.")
    if kind is not None and kind not in KINDS:
        raise ValueError(
            f"{kind!r} is not a kind of fault. Use None, or one of {', '.join(KINDS)}."
        )
    if kind is None and (kernel or match):
        raise ValueError("a clean run has no kernel or message to match. Give a kind of fault.")
    fault = outcome.fault
    if fault is None:
        holds = kind is None
    else:
        text = f"{fault.message}\n{fault.stderr or ''}"
        holds = kind == fault.kind and re.search(match or "", text) is not None
        if holds and kernel and fault.code and not fault.kernel and outcome.backend == "cuda":
            unknown = f"the GPU named no kernel, so it is not checked that `{kernel}` faulted"
            warnings.warn(unknown, stacklevel=2)
        elif kernel:
            holds = holds and kernel == fault.kernel
    if not holds and fault and fault.error in _COULD_NOT_RUN:
        raise _COULD_NOT_RUN[fault.error](fault.message.removeprefix(f"{fault.error}: "))
    if not holds:
        wanted = kind or "a clean run"
        if kernel:
            wanted += f" in kernel `{kernel}`"
        if match:
            wanted += f" matching {match!r}"
        raise ExpectationError(
            f"expected {wanted}, but the {outcome.backend} back end gave {fault or 'a clean run'}"
        )
