"""Python runs this as it starts, in each process that a watched program starts.

Triage puts this folder first on PYTHONPATH. The process may be another Python, which has no gpulib.
"""

import os
import sys


def _run_the_usual_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _watch() -> None:
    is_same_python = os.environ.get("_GPULIB_PYTHON") == sys.prefix
    is_worker = "_GPULIB_DEPTH" in os.environ  # `isolate` reports on its workers itself
    if is_same_python and not is_worker and os.path.isdir(os.environ.get("_GPULIB_RUN", "")):
        from gpulib.triage.watch.child import watch_descendant

        watch_descendant()


try:
    _run_the_usual_sitecustomize()
finally:
    _watch()
