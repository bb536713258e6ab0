"""Source variables, from running a launch again in its debug build.

The optimised build is the one that is checked, and whose results count. Its registers say little
about the source, so a fault's variables and a trace's steps come from a second, silent run.

    rerun.py       chooses what `../rerun.py` runs again; start here
    hooks.py       where in a function's code each variable changes and each line ends
    variables.py   the observer that follows them
    decoding.py    their bits as Python values
    witness.py     picks the moment that a fault speaks of
"""

from gpulib.emulator.debugger.rerun import with_variables
from gpulib.emulator.rewind import Rewind

__all__ = ["Rewind", "with_variables"]
