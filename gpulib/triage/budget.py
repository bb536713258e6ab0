"""The time that triage may add to the program's own runs."""

import time

_LEAST_SECONDS = 10  # for a step that looks for the cause, so that `--budget 0` gets a verdict


class Budget:
    """One clock for all steps, so what one of them takes is no longer there for the next."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def excuse(self, seconds: float) -> None:
        """Do not count this time: the program would have taken it anyway."""
        self._deadline += seconds

    @property
    def left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def share(self) -> float:
        """The seconds for one step: a third, if so much is left."""
        return max(_LEAST_SECONDS, min(self._seconds / 3, self.left))
