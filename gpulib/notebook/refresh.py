"""`python -m gpulib.notebook.refresh NOTEBOOK ...` stores the emulator's outputs in notebooks."""

import runpy

if __name__ == "__main__":  # the command's public name; running notebooks is the job of `check`
    runpy.run_module("gpulib.check.refresh", run_name="__main__")
