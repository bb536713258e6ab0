"""Telling which GPU memory nothing has written, by filling it with a known word when it is new."""

import ctypes

import numpy as np
from cuda.bindings import driver

from gpulib.faults import Fault
from gpulib.runtime.lines import Site, locate, user_site
from gpulib.triage.watch import cupti, streams
from gpulib.triage.watch.probe import Probe

# It is finite as a float of any width, and far out of range as an index.
POISON = 0x5AFE6BAD
_CU_MEM_ALLOC = 243  # CUPTI's number for it. Numba allocates with it, and has no pool.


def written_bytes(data: np.ndarray | None) -> np.ndarray | None:
    """Which bytes are not in a word that still holds the poison, or None if that is all of them."""
    if data is None:
        return None
    is_poison = data[: data.size // 4 * 4].view("u4") == POISON
    # Among millions of random words, one may equal the poison by chance.
    if np.count_nonzero(is_poison) <= is_poison.size >> 20:
        return None
    written = np.ones(data.size, bool)
    written[: 4 * is_poison.size] = np.repeat(~is_poison, 4)
    return written


def fill_driver_allocations() -> None:
    """Poison the memory that a library takes from the driver itself."""
    cupti.listen([_CU_MEM_ALLOC], _on_allocation)


class UnwrittenCopies(Probe):
    """Notes each line that copies POISON to the host."""

    def __init__(self) -> None:
        self.warnings: dict[Site | None, Fault] = {}

    def start(self) -> None:
        cupti.listen(streams.COPIES_TO_HOST, self._on_copy_to_host)

    def _on_copy_to_host(self, function: int, call: cupti.CallbackData) -> None:
        """The watcher has waited for the copy by now."""
        if not call.returned or call.status[0] or streams.captures or not call.argument(2):
            return
        copied = (ctypes.c_uint8 * call.argument(2)).from_address(call.argument(0))
        written = written_bytes(np.ctypeslib.as_array(copied))
        if written is not None:
            site = user_site()
            message = (
                f"{np.count_nonzero(~written):,} of the {written.size:,} bytes that this copies to "
                f"the host were never written, the first at byte {np.argmin(written):,}"
            )
            fault = Fault("uninitialized_read", message, python_line=locate(site))
            self.warnings.setdefault(site, fault)


def _on_allocation(_function: int, call: cupti.CallbackData) -> None:
    if call.returned and not call.status[0]:
        fill(cupti.read_word(call.argument(0)), call.argument(1))


def fill(address: int, nbytes: int) -> None:
    if not streams.captures:
        driver.cuMemsetD32(address, POISON, nbytes // 4)
        driver.cuStreamSynchronize(0)
