"""Python runs this as it starts, since `startup.environment` has put it on PYTHONPATH."""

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


def _join_the_run() -> None:
    # Another environment's Python may lack gpulib.
    if os.environ.get("_GPULIB_PYTHON") != sys.prefix or "_GPULIB_RUN" not in os.environ:
        return
    if find_spec("gpulib") is None:  # it is run from a checkout
        sys.path.append(os.path.abspath(f"{__file__}/../../../../.."))
    from gpulib.watch.process import join_from_startup

    join_from_startup()


try:
    _run_the_one_that_this_hides()
finally:
    _join_the_run()
