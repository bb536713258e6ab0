"""Python runs this as it starts, since `startup.environment` has put it on PYTHONPATH."""

import json
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]


def _run_the_one_that_this_hides() -> None:
    spec = PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _call_functions() -> None:
    settings = json.loads(os.environ.get("_GPULIB_STARTUP", "{}"))
    if settings.get("python") != sys.prefix:  # another environment's Python may lack gpulib
        return
    if find_spec("gpulib") is None:  # it is run from a checkout
        sys.path.append(settings["package"])
    for function in settings["functions"]:
        module, _, name = function.partition(":")
        getattr(import_module(module), name)()


try:
    _run_the_one_that_this_hides()
finally:
    _call_functions()
