"""The program of a case's Jupyter kernel. It is run by its path, and never imported.

Its first argument is a pipe, which gets one line of JSON once the kernel has been shut down.
"""

import gc
import json
import os
import sys


def main() -> None:
    del sys.path[0]  # this file's folder; IPython adds the notebook's once it has loaded
    pipe = int(sys.argv.pop(1))
    os.set_inheritable(pipe, False)
    on_a_gpu = os.environ["GPULIB_BACKEND"] == "cuda"
    # Every case pays for a kernel's start. Nobody can attach a debugger to it, and the garbage
    # collector need not walk the modules that it begins with.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    gc.disable()
    from ipykernel.kernelapp import IPKernelApp

    app = IPKernelApp.instance()
    app.initialize()
    del sys.modules["debugpy"]
    if not on_a_gpu:
        _install_adapters()
    gc.freeze()
    gc.enable()
    app.start()

    findings = {}
    if "gpulib" in sys.modules or on_a_gpu:
        from gpulib.check.findings import collect

        findings = collect()._asdict()
    with open(pipe, "w", encoding="utf-8") as file:
        print(json.dumps(findings), file=file)


def _install_adapters() -> None:
    """Let plain CuPy, Triton and Numba run on the emulator."""
    try:
        from gpulib import adapters
    except Exception:  # a bisection can put a NumPy in front that only the notebook can work with
        return
    adapters.install()


if __name__ == "__main__":
    main()
