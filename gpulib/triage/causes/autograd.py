"""A kernel that overwrites what autograd still needs.

PyTorch notices when an operation of its own does that, but a kernel counts no version up. Many
kernels reuse such memory on purpose. So it is the verdict only if spare copies mend the program.
"""

from gpulib.triage.causes import experiments
from gpulib.triage.finding import Finding
from gpulib.triage.probes.autograd import Overwritten, RanBackward, SpareCopies
from gpulib.triage.runs import Runs

_PASSES = (
    "It passes when autograd keeps copies of what it saves, and hands out copies of gradients."
)


def find(runs: Runs) -> Finding | None:
    first = runs.first
    if not (first.all(RanBackward) and experiments.fails_on_numbers(first)):
        return None
    purpose = "with autograd's tensors kept safe"
    spared = runs.copy("spared", purpose, blocking=True, probes=(SpareCopies(),))
    changes = spared.all(Overwritten) if spared and experiments.passes(spared) else []
    if not (changes and experiments.repeats(runs)):
        return None
    cause, *others = (each.fault for each in changes)
    finding = experiments.behind_failure(runs, cause, runs.plain, _PASSES)
    finding.leads += [f"It may as well be this: {other!r}" for other in others[:3]]
    finding.is_whole_program = True
    return finding
