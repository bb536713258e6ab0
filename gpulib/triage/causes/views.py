"""A kernel that does not heed the layout of a view that it was given.

It may reach memory of the allocation that is no element of the view, which the emulator sees. Or
the view is transposed, and then only an experiment tells: the program passes with it contiguous.
"""

from contextlib import ExitStack

from gpulib.adapters import contiguity
from gpulib.adapters.hooks import after_import
from gpulib.faults import Fault
from gpulib.runtime.lines import locate
from gpulib.triage.causes import experiments, leads
from gpulib.triage.finding import Finding
from gpulib.triage.probes.tally import uses_in
from gpulib.triage.runs import Runs
from gpulib.watch.launches import LiveLaunch, Probe

_MAY_BE_MEANT = "If the kernel means to leave its view, run triage again with --allow outside_view."


class InCOrder(Probe):
    def before_launch(self, live: LiveLaunch) -> None:
        self._moved = ExitStack()
        arrays = {each.address: each for each in live.users.arrays()} if live.users else {}
        for array in filter(contiguity.is_transposed, arrays.values()):
            self._moved.enter_context(contiguity.in_c_order(array))

    def after_launch(self, live: LiveLaunch) -> None:
        self._moved.close()


class CopiedTransposes(Probe):
    def start(self) -> None:
        after_import("torch", contiguity.copy_transposes)


def find(runs: Runs) -> Finding | None:
    if not experiments.fails_on_numbers(runs.first):
        return None
    for warning in leads.warnings(runs):
        if warning.kind == "outside_view":
            return experiments.behind_failure(runs, warning, runs.plain, _MAY_BE_MEANT)
    if runs.on_gpu or "outside_view" in runs.plain.checks.allow:
        return None
    suspects = [(use, name) for use in uses_in(runs.first) for name in sorted(use.transposed)]
    probes = [InCOrder(), CopiedTransposes()] if "torch" in runs.first.libraries else [InCOrder()]
    purpose = "with transposed arrays made contiguous"
    copies = (runs.copy(type(probe).__name__, purpose, probes=(probe,)) for probe in probes)
    if not (suspects and any(map(experiments.passes, copies)) and experiments.repeats(runs)):
        return None
    use, name = suspects[-1]
    message = (
        f"`{name}` is transposed ({use.not_contiguous[name]}), and the program passes when it is "
        "contiguous.\nIndex by all of its strides, or pass a contiguous copy."
    )
    fault = Fault(
        "outside_view", message, None, use.name, argument=name, python_line=locate(use.site)
    )
    finding = experiments.behind_failure(runs, fault, runs.plain)
    finding.leads += [
        f"It may as well be `{name}` of `{use.name}`." for use, name in suspects[-4:-1]
    ]
    return finding
