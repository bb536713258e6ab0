"""The emulator's checks. Each is a file, or a folder, with an `Observer` (see `../observer.py`).

To add one, add a file whose class has the `@check` decorator. `grid_sync.py` is a short one in
Python, and `division.py` one that tests in machine code.
"""

import importlib
import pkgutil
from functools import cache

from gpulib.emulator.observer import CHECKS, Check


@cache
def all_checks() -> tuple[type[Check], ...]:
    """The checks of every file in this folder, in the order of the files' names."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return tuple(sorted(CHECKS, key=lambda found: found.__module__))
