"""`gpulib.parameters`: the call in a notebook that checks its parameters and offers the panel."""

import os
import sys

from gpulib.notebook import step
from gpulib.notebook.parameters import Allowed, checked_values, describe
from gpulib.runtime.lines import current_shell


def parameters(**allowed: Allowed) -> None:
    """Check the notebook's parameters and show them, in JupyterLab with a panel that reruns it.

    Name each parameter of the `parameters` cell, with a list of its values, a range or a type.
    """
    values = checked_values(allowed, namespace=sys._getframe(1).f_globals)
    print(describe(values))
    shell = current_shell()
    if shell:
        step.register(shell, allowed)
    # Jupyter's server tells each kernel which file it serves. papermill and nbval do not.
    if allowed and hasattr(shell, "kernel") and os.environ.get("JPY_SESSION_NAME"):
        from gpulib.check import panel  # Jinja and nbformat are slow to import

        panel.show(allowed, values)
