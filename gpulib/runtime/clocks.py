"""Which work on a GPU's streams is sure to end before which other work starts.

Each step, such as a launch or a copy, gets the next tick. Each stream keeps a vector clock: for
every stream, the last tick that is sure to come before its own next step. Waiting merges clocks:

    main:  fill(a)   record(e)                       fill(a)    clock {main: 3}
    side:                        wait(e)   copy(a)              clock {main: 1, side: 2}

The copy has seen the first fill. The second fill has not seen the copy, so nothing orders those.

What the host has waited for comes before all that it asks for later. All its threads share that
clock, since their own waits for each other are not seen.
"""

from collections import defaultdict

LEGACY = 0  # the default stream, which waits for every blocking stream, as they do for it

Clock = dict[int, int]


class Clocks:
    def __init__(self) -> None:
        self.non_blocking: set[int] = set()
        self._streams: defaultdict[int, Clock] = defaultdict(dict)
        self._host: Clock = {}
        self._ticks = 0
        self._all_done = 0  # the last tick before the host waited for everything

    def step(self, stream: int) -> int:
        """Give a stream some work, and tell its tick."""
        self._ticks += 1
        self._clock(stream)[stream] = self._ticks
        return self._ticks

    def record(self, stream: int) -> Clock:
        """An event: all that a stream has been given so far, and all that it waits for."""
        return dict(self._clock(stream))

    def stream_waits(self, stream: int, event: Clock) -> None:
        _merge(self._clock(stream), event)

    def host_waits(self, event: Clock) -> None:
        _merge(self._host, event)

    def host_waits_for_stream(self, stream: int) -> None:
        self.host_waits(self._clock(stream))
        del self._streams[stream]  # it now tells no more than the host's

    def host_waits_for_all(self) -> None:
        self._all_done = self._ticks
        self._streams.clear()
        self._host.clear()

    def is_done(self, stream: int, tick: int) -> bool:
        """Whether the host has waited for a step."""
        return tick <= self._all_done or tick <= self._host.get(stream, 0)

    def comes_before(self, stream: int, tick: int, later: int) -> bool:
        """Whether a step ends before the latest step of the stream `later` starts."""
        return tick <= self._streams[later].get(stream, 0) or self.is_done(stream, tick)

    def _clock(self, stream: int) -> Clock:
        """A stream's clock, with the waits that CUDA adds by itself."""
        clock = self._streams[stream]
        if stream == LEGACY:
            for other, its_clock in self._streams.items():
                if other != LEGACY and other not in self.non_blocking:
                    _merge(clock, its_clock)
        elif stream not in self.non_blocking:
            _merge(clock, self._streams[LEGACY])
        return clock


def _merge(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        if tick > clock.get(stream, 0):
            clock[stream] = tick
