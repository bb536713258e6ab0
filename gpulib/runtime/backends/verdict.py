"""What both back ends keep of a run: the tally of its launches, its warnings and its fault."""

from collections.abc import Collection

from gpulib.faults import KINDS, Checked, CheckOptions, DeviceError, Fault
from gpulib.runtime.lines import warn_user

_RESTART = (
    "That fault happened earlier. After one, a process can do no more GPU work, and its arrays "
    "are lost. Restart it (in Jupyter, the kernel), and run risky code under %%isolate or "
    "gpulib.isolate()."
)


class FaultWarning(UserWarning):
    """A fault that did not stop the run, such as output that nothing wrote."""


class RunTally:
    def __init__(self) -> None:
        self.options = CheckOptions()
        self.fault_is_known = False  # whether the program, or a tool, has been told of the fault
        self.configs_left_out = 0  # the adapter of an autotuner counts them
        self._fault: Fault | None = None
        self._raised: Fault | None = None
        self._launches = 0
        self._checks: tuple[str, ...] = KINDS
        self._warnings: dict[object, Fault] | None = None  # None until someone collects them

    def begin(self, options: CheckOptions) -> None:
        self.options, self._launches, self._checks, self._warnings = options, 0, KINDS, {}
        self.configs_left_out = 0

    def checked(self) -> Checked:
        checks = self._checks if self._launches else ()
        warnings = tuple((self._warnings or {}).values())
        return Checked(self._launches, checks, warnings, self.configs_left_out)

    def warn(self, fault: Fault) -> None:
        """Add a warning to the tally, once for each place. With no tally it is Python's."""
        if self._warnings is None:
            warn_user(str(fault), FaultWarning)
        else:
            self._warnings.setdefault(_place(fault), fault)

    def is_new(self, warning: Fault) -> bool:
        """Whether `warn` would add this to the tally."""
        return self._warnings is not None and _place(warning) not in self._warnings

    def _looked_only_for(self, kinds: Collection[str]) -> None:
        if kinds != self._checks:
            self._checks = tuple(kind for kind in self._checks if kind in kinds)

    def _device_error(self, fault: Fault) -> DeviceError:
        """The error to raise for the fault. From the second time on, its text says what to do."""
        error = DeviceError(fault)
        if self._raised is fault:
            error.args = (f"{fault}\n{_RESTART}",)
        self._raised, self.fault_is_known = fault, True
        return error


def _place(warning: Fault) -> object:
    lines = warning.cuda_line, warning.other_line, warning.python_line
    subject = warning.message if warning.kind == "unchecked" else warning.argument
    return warning.kind, warning.kernel, subject, lines
