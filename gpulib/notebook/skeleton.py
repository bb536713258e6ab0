"""`gpulib new`: a small reproducer that runs, to be rewritten into the user's own."""

import os
import re
from pathlib import Path

from gpulib.faults import GpulibError
from gpulib.notebook import form

REPORT = """
**The report.** Say what was run, on which versions and GPU, and what happened.

This skeleton reproduces a small bug of its own. Put yours in its place, a cell at a time.

Once its cells have run in JupyterLab, a panel below reruns the notebook with other values. *Passed*
there means that every check that ran held, whether it expects the bug or the fix.
"""

KERNEL = '''
source = """
extern "C" __global__ void scale(float* data, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (IN_RANGE) data[i] *= factor;
}
"""
in_range = {"reported": "i <= n", "fixed": "i < n"}[variant]
'''

REPRODUCE = """
%%isolate outcome --guard
scale = gpulib.Kernel(source.replace("IN_RANGE", in_range), "scale")
data = gpulib.asarray(np.ones(n, np.float32))
scale((n // 128 + 1,), (128,), (data, 2.0, n))
data.get()
"""

CHECK = """
if variant == "reported":
    gpulib.expect(outcome, "illegal_address", kernel="scale")
else:
    gpulib.expect(outcome, None)
    np.testing.assert_array_equal(outcome.value, np.full(n, 2.0))
"""


def new(name: str) -> Path:
    """Write NAME.ipynb, unless it exists."""
    if not os.path.basename(name).removesuffix(".ipynb").strip(". "):
        raise GpulibError(f"{name!r} is no name for a notebook. Try `gpulib new my_bug`.")
    path = Path(name if name.endswith(".ipynb") else f"{name}.ipynb")
    if os.path.lexists(path):
        raise GpulibError(f"{path} exists, and was left as it is. Choose another name.")
    title = re.sub(r"[^\w ]", lambda sign: f"&#{ord(sign[0])};", path.stem.replace("_", " "))
    notebook = form.build(
        [
            form.markdown(f"# {title}\n{REPORT}"),
            form.parameters('variant = "reported"\nn = 1024'),
            form.code("""
                import numpy as np

                import gpulib

                gpulib.parameters(variant=["reported", "fixed"], n=range(64, 4097, 64))
            """),
            form.cases("- variant: reported\n- variant: fixed"),
            form.markdown(
                "## Reproduce\nThe risky cell runs in a worker, so a fault loses nothing. "
                "`--guard` makes a GPU notice a small overrun, as the emulator does."
            ),
            form.code(KERNEL),
            form.code(REPRODUCE),
            form.markdown("## The false leads\nWhat looked guilty, and the run that cleared it."),
            form.markdown("## Reduce\nThe least code that still fails. Make each step a case."),
            form.markdown("## The cause and the fix\nThread `n` writes past the end. Use `i < n`."),
            form.markdown("## The check\nThis raises if the bug goes away, or the fix breaks."),
            form.code(CHECK),
        ]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    form.save(notebook, path)
    return path
