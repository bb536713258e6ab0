"""Python runs this as it starts, in each process of a run. The run puts it on PYTHONPATH."""

import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]


def _run_the_one_that_this_hides() -> None:
    spec = PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _join() -> None:
    settings = json.loads(os.environ.get("_GPULIB_ADAPTERS", "{}"))
    # Another environment's Python may lack gpulib, and a process may have been sent to the GPU.
    if settings.get("python") != sys.prefix or os.environ.get("GPULIB_BACKEND") != "cpu":
        return
    if find_spec("gpulib") is None:  # it is run from a checkout
        sys.path.append(settings["package"])
    from gpulib.adapters.running.reporter import join_from_startup

    join_from_startup()


try:
    _run_the_one_that_this_hides()
finally:
    _join()
