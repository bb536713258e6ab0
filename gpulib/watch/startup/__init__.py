"""Watching every Python process that a program starts.

`environment` puts `on_path/sitecustomize.py` on PYTHONPATH, and Python runs that as it starts.
"""

import os
import sys
from pathlib import Path

PACKAGE = str(Path(__file__).parents[3])  # the folder that holds gpulib


def environment() -> dict[str, str]:
    folders = [str(Path(__file__).parent / "on_path"), *os.getenv("PYTHONPATH", "").split(":")]
    return {
        "_GPULIB_PYTHON": sys.prefix,
        "PYTHONPATH": ":".join(dict.fromkeys(filter(None, folders))),
    }
