"""Calling a function at the start of every Python process that a program starts.

`environment` puts `on_path/sitecustomize.py` on PYTHONPATH, and Python runs that as it starts.
"""

import json
import os
import sys
from pathlib import Path

_VARIABLE = "_GPULIB_STARTUP"


def environment(function: str) -> dict[str, str]:
    """The variables under which each new process of this Python calls "module:function".

    Functions that this process inherited are still called, and first.
    """
    here = Path(__file__).parent
    inherited = json.loads(os.environ.get(_VARIABLE, "{}")).get("functions", [])
    settings = {
        "python": sys.prefix,
        "package": str(here.parents[2]),
        "functions": list(dict.fromkeys([*inherited, function])),
    }
    folders = [str(here / "on_path"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    path = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    return {_VARIABLE: json.dumps(settings), "PYTHONPATH": path}
