"""What following a process's launches means, on either back end."""

from collections import Counter
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from gpulib.faults import Fault
from gpulib.runtime.launch import Launch, LaunchHook
from gpulib.watch.launches import LaunchRecord, LiveLaunch

if TYPE_CHECKING:
    from gpulib.watch.process import WatchedProcess


class Watcher(LaunchHook):
    """This one sees no launch. `EmulatorWatcher` and `GpuWatcher` do."""

    def __init__(self, process: "WatchedProcess") -> None:
        self._process = process
        self._until_stop = ExitStack()
        self.restart()

    def restart(self) -> None:
        """Forget all launches, as a fork must."""
        self.launches = 0
        self._steps: Counter[object] = Counter()

    def stop(self) -> None:
        self._until_stop.close()

    def wait(self) -> Fault | None:
        """Wait for all launches, and give a kernel's fault if there was one."""
        return None

    def running(self) -> Fault | None:
        """The launch in progress, as a `timeout` fault. Another thread may ask."""
        return None

    def suspects(self) -> list[LaunchRecord]:
        """The launches that may be under way."""
        return []

    def forget_fault(self) -> None:
        """Only the emulator can."""

    def _begin(self, record: LaunchRecord, launch: Launch | None, call: Any = None) -> LiveLaunch:
        """A launch that will be waited for is about to start."""
        self._steps[record.symbol, record.site] += 1
        live = LiveLaunch(record, self._steps[record.symbol, record.site], launch, call)
        self._process.tell_probes(lambda probe: probe.before_launch(live))
        return live

    def _end(self, live: LiveLaunch, has_faulted: bool) -> None:
        if has_faulted:
            self._process.on_fault(live)
        else:
            self._process.tell_probes(lambda probe: probe.after_launch(live))
