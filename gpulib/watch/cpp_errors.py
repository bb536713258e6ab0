"""On a GPU, the errors that CUDA gives to the user's C++, and that would otherwise pass unseen."""

from dataclasses import replace

from gpulib.adapters.cudart import UNREAD, host_lines
from gpulib.faults import Fault
from gpulib.runtime.lines import locate, user_site
from gpulib.runtime.loading import plain_name
from gpulib.watch import cpp, cupti

_INVALID_VALUE = 1
# By CUPTI's numbers for the runtime's functions.
_GET_LAST_ERROR, _PEEK_AT_LAST_ERROR = cupti.RUNTIME + 10, cupti.RUNTIME + 11
_COPIES_AND_FREES = [cupti.RUNTIME + number for number in (22, 26, 31, 39, 40, 41, 49, 51)]


class CppErrors:
    def __init__(self) -> None:
        self.fault: Fault | None = None  # the first
        self._launcher: host_lines.Library | None = None  # while it may still read the error
        self._listens_for_reads = False

    def on_load(self, path: str, base: int) -> None:
        """A library with kernels of the user's has been loaded."""
        if not host_lines.followed:
            cupti.listen(_COPIES_AND_FREES, self._on_copy_or_free)
        host_lines.follow(host_lines.Library(path, base))

    def on_rejection(self, fault: Fault, symbol: str) -> None:
        """The driver has just refused a launch. `fault` says why."""
        if self.fault or not (library := cpp.users_library()):
            return
        line = cpp.line_of_call(library, plain_name(symbol), "<<<")
        self.fault = replace(fault, message=f"{fault.message}\n{UNREAD}", cuda_line=line)
        self._launcher = library
        if not self._listens_for_reads:  # only now, since PyTorch asks after each of its launches
            self._listens_for_reads = True
            cupti.listen((_GET_LAST_ERROR, _PEEK_AT_LAST_ERROR), self._on_read)

    def _on_read(self, function: int, call: cupti.CallbackData) -> None:
        if not (self._launcher and call.returned and call.status[0]):
            return
        if self._launcher in cpp.calling_libraries():
            self.fault = None
        self._launcher = None  # or else another library has read it, and will take the blame

    def _on_copy_or_free(self, function: int, call: cupti.CallbackData) -> None:
        if self.fault or not call.returned or call.status[0] != _INVALID_VALUE:
            return
        if library := cpp.users_library():
            name = call.api.decode()
            message = (
                f"{name} failed with an invalid argument: a pointer or a size does not fit an "
                "allocation. `gpulib run` tells which."
            )
            line = cpp.line_of_call(library, name, "(")
            python_line = None if library in host_lines.programs else locate(user_site())
            fault = Fault("illegal_address", message, _INVALID_VALUE, cuda_line=line)
            self.fault = replace(fault, python_line=python_line)
