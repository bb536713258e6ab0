"""The command line. Start at `app.py`, which lists the commands.

Each other file declares the arguments of one tool's commands. A command imports its tool only when
it runs, so that one broken part stops no other.
"""

from gpulib.cli.app import main

__all__ = ["main"]
