"""The program of a case's Jupyter kernel. It is run by its path, and never imported."""

import gc
import sys


def main() -> None:
    del sys.path[0]  # this file's folder; IPython adds the notebook's once it has loaded
    # Every case pays for a kernel's start. Nobody can attach a debugger to it, and the garbage
    # collector need not walk the modules that it begins with.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    gc.disable()
    from ipykernel.kernelapp import IPKernelApp

    app = IPKernelApp.instance()
    app.initialize()
    del sys.modules["debugpy"]
    gc.freeze()
    gc.enable()
    app.start()


if __name__ == "__main__":
    main()
