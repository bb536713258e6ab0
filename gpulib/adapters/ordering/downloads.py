"""Copies to pinned memory that the host does not wait for.

The host's own reads cannot be seen. So under `--order`, such a copy's bytes arrive as late as they
may: at the wait. A program that reads them early then fails, as it can on a GPU.
"""

from typing import Any, NamedTuple

import numpy as np

from gpulib.adapters.ordering.uses import Step
from gpulib.runtime.clocks import Clocks
from gpulib.runtime.lines import Site

_JUNK = 0xFF  # NaN as a float of any width


class _Late(NamedTuple):
    step: Step
    target: np.ndarray  # of bytes
    data: np.ndarray
    owner: Any  # keeps `target` alive


class Downloads:
    def __init__(self) -> None:
        self.lines: dict[Site | None, str] = {}  # that have made such a copy, each with its name
        self.late: list[_Late] = []

    def hold_back(self, step: Step, target: np.ndarray, owner: Any) -> None:
        self.late.append(_Late(step, target, target.copy(), owner))
        target[:] = _JUNK

    def before_use(self, host: np.ndarray) -> None:
        """The device is about to read or write this, and a stream may well order that."""
        if any(np.may_share_memory(host, each.target) for each in self.late):
            self.deliver()

    def deliver(self, clocks: Clocks | None = None) -> None:
        """Those that the host has waited for, or without `clocks` all."""
        late, self.late = self.late, []
        for each in late:
            if clocks is None or clocks.is_done(each.step.stream, each.step.tick):
                each.target[:] = each.data
            else:
                self.late.append(each)
