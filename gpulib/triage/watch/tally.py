"""Counting the launches of the user's kernels, for the notes on a program that breaks no rule."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

from gpulib.runtime.launch import Launch
from gpulib.runtime.lines import Site
from gpulib.runtime.strided import is_contiguous
from gpulib.triage.watch import sources
from gpulib.triage.watch.probe import Probe
from gpulib.triage.watch.run import LaunchRecord


@dataclass
class KernelUse:
    """The launches of one kernel from one line."""

    name: str
    site: Site | None
    count: int = 0
    last_at: float = 0.0
    not_contiguous: dict[str, str] = field(default_factory=dict)  # argument -> shape and strides
    autotuner: sources.Autotuner | None = None
    autotuned: int = 0  # of the launches, those that it made to time the kernel


class Tally(Probe):
    def __init__(self) -> None:
        self.uses: dict[tuple[str, Site | None], KernelUse] = {}

    def start(self) -> None:
        os.register_at_fork(after_in_child=self.uses.clear)

    def before_launch(self, record: LaunchRecord, launch: Launch | None, call: Any) -> None:
        users = sources.identify(launch, call)
        if users is None:
            return
        use = self.uses.setdefault((users.name, record.site), KernelUse(users.name, record.site))
        use.count += 1
        use.last_at = time.monotonic()
        if tuner := sources.autotuner():
            use.autotuner, use.autotuned = tuner, use.autotuned + 1
        for array in users.arrays():
            strides = array.strides and tuple(array.strides)
            if strides and not is_contiguous(array.shape, strides, array.itemsize):
                steps = tuple(step // array.itemsize for step in strides)
                use.not_contiguous[array.name] = f"shape {array.shape}, strides {steps} in elements"
