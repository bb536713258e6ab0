"""A row of the benchmark, and how its contenders are timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from math import ceil
from statistics import median
from typing import Any

TimedCall = Callable[[], object]

BATCH_SECONDS = 0.01
ROUNDS = 11


@dataclass(frozen=True)
class Contest:
    """Calls that enqueue the same work. `amount` is its bytes or operations, for a rate in `unit`.

    A peer in `peer_amounts` does another amount of work, and is compared by rate.
    """

    ours: TimedCall
    peers: Mapping[str, TimedCall]
    amount: float = 0
    unit: str = ""
    peer_amounts: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Work:
    """`prepare` checks gpulib's result before it offers it. `targets` are speeds over a peer's."""

    name: str
    prepare: Callable[[], Contest]
    targets: Mapping[str, float]
    group: str = ""  # rows of one group are summed up together


def installed(name: str) -> Any:
    """The peer "torch" or "cupy", or None unless it is installed with GPU support."""
    module = import_module(name) if find_spec(name) else None
    return None if module and name == "torch" and not module.cuda.is_available() else module


def time_calls(calls: Mapping[str, TimedCall], rounds: int = ROUNDS) -> dict[str, float]:
    """Each call's seconds on the GPU's clock: the median over batches of calls made back to back.

    The contenders take turns, in alternating order, so that all meet the same heat and clock.
    """
    import cupy

    start, stop = cupy.cuda.Event(), cupy.cuda.Event()

    def batch(call: TimedCall, count: int) -> float:
        start.record()
        for _ in range(count):
            call()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 1000 / count

    for call in calls.values():
        batch(call, 2)  # compiles and loads
    counts = {name: ceil(BATCH_SECONDS / batch(call, 3)) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for name in reversed(samples) if turn % 2 else samples:
            samples[name].append(batch(calls[name], counts[name]))
    return {name: median(seconds) for name, seconds in samples.items()}
