"""repro.ipynb: triage's reproducer, in the usual form."""

from nbformat import NotebookNode, v4

from gpulib.faults import Fault
from gpulib.notebook import form
from gpulib.triage.report.reproducer import Reproducer, keywords, quote
from gpulib.triage.report.summary import describe, diagnosis, fenced, title

CHECK = """
## The check
While `fixed` is False, this raises if the fault has gone. Mend the code above and set `fixed`:
from then on it raises if the fault comes back.
"""


def reproducer_notebook(fault: Fault, notes: list[str], reproducer: Reproducer) -> NotebookNode:
    opening = "\n\n".join([title(fault), "**The report.**", fenced(diagnosis(fault)), *notes])
    about = "\n\n".join(["## Reproduce", describe(reproducer), *reproducer.notes])
    *setup, run = reproducer.cells
    return form.build(
        [
            v4.new_markdown_cell(opening),
            form.parameters("fixed = False"),
            form.code(f"{reproducer.imports}\n\ngpulib.parameters(fixed=bool)"),
            form.cases("- {}"),
            form.markdown(about),
            *map(v4.new_code_cell, [*setup, f"{run}\noutcome"]),
            form.markdown(CHECK),
            form.code(_check(reproducer)),
        ]
    )


def _check(reproducer: Reproducer) -> str:
    fault, *others = reproducer.faults.values()
    kind = quote(fault.kind)
    if any(other.kind != fault.kind for other in others):
        pairs = (f"{quote(name)}: {quote(seen.kind)}" for name, seen in reproducer.faults.items())
        kind = f"{{{', '.join(pairs)}}}[outcome.backend]"
    error = fault.message.partition(":")[0]
    is_raised = all(each.kind == "exception" for each in (fault, *others))
    match = error if is_raised and error.isidentifier() else None
    # The long names of a library's kernels change from one version or GPU to the next.
    is_named = all(other.kernel == fault.kernel for other in others)
    kernel = fault.kernel if is_named and fault.kernel and len(fault.kernel) <= 60 else None
    return (
        "if fixed:\n    gpulib.expect(outcome, None)\nelse:\n"
        f"    gpulib.expect(outcome, {kind}{keywords(kernel=kernel, match=match)})"
    )
