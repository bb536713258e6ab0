"""A way to follow a watched run from the inside."""

from typing import Any

from gpulib.runtime.launch import Launch


class Probe:
    """Is sent to the child process with a run's options, and comes back in `Run.probes`.

    A subclass overrides what it needs, and keeps what it learns in attributes that can be pickled.
    """

    def start(self) -> None:
        """Called on the main thread, just before the program."""

    def before_launch(self, record: Any, launch: Launch | None, call: Any) -> None:
        """Called in a run that waits for each launch. `record` is the launch's LaunchRecord.

        `launch` is given if it goes through gpulib's runtime, and `call` if CUPTI reports it.
        """

    def after_launch(self, record: Any) -> None:
        """Called once that launch has ended without a fault."""

    def finish(self) -> None:
        """Called before the run is reported. The GPU may be unusable by then."""
