"""Stopping a program that is out of time as Ctrl-C would, so that its files are left whole."""

import gc
import io
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

UNWIND_LIMIT = 10  # seconds for its `with` blocks, `finally` clauses and exit handlers
_NOTICE_LIMIT = 2  # seconds; Python code notices a signal at once

_exit = os._exit  # the real one: a watched process replaces it


def unwind() -> NoReturn:
    """Raise KeyboardInterrupt in the main thread, from another. It ends the process if it must."""
    main = threading.main_thread().ident or 0
    before = _position(main)
    signal.pthread_kill(main, signal.SIGINT)
    time.sleep(_NOTICE_LIMIT)
    if _position(main) != before:  # otherwise it is stuck in C, as when it waits for a GPU
        time.sleep(UNWIND_LIMIT - _NOTICE_LIMIT)
    _flush_open_files()
    _exit(0)


def leave() -> NoReturn:
    """End the process now. Only a copy in a scratch folder may do so."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    _exit(0)


def _position(thread: int) -> object:
    frame = sys._current_frames().get(thread)
    return frame and (frame.f_code, frame.f_lasti)


def _flush_open_files() -> None:
    for value in gc.get_objects():
        if issubclass(type(value), io.IOBase):
            with suppress(Exception):  # it is closed, or is some class of the program's own
                value.flush()
