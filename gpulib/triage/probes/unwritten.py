"""Noting each line that copies a GPU's unwritten memory to the host. It needs guarded memory."""

import ctypes

import numpy as np

from gpulib.capture.memory import without_poison
from gpulib.faults import Fault
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.watch import cupti, journal, streams
from gpulib.watch.entries import Warned
from gpulib.watch.launches import Probe


class UnwrittenCopies(Probe):
    def start(self) -> None:
        self._sites: set[Site | None] = set()
        cupti.listen(streams.COPIES_TO_HOST, self._on_copy_to_host)

    def _on_copy_to_host(self, function: int, call: cupti.CallbackData) -> None:
        """The watcher has waited for the copy by now."""
        if not call.returned or call.status[0] or streams.captures or not call.argument(2):
            return
        copied = (ctypes.c_uint8 * call.argument(2)).from_address(call.argument(0))
        written = without_poison(np.ctypeslib.as_array(copied))
        if written is not None and (site := user_site()) not in self._sites:
            self._sites.add(site)
            message = (
                f"{np.count_nonzero(~written):,} of the {written.size:,} bytes that this copies to "
                f"the host were never written, the first at byte {np.argmin(written):,}"
            )
            journal.write(Warned(Fault("uninitialized_read", message, python_line=locate(site))))
