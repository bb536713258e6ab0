"""Keeping what a program reads from a pipe or a file on standard input, for its later runs."""

import array
import ctypes
import fcntl
import os
import stat
import termios
import threading
import time
from contextlib import suppress

from gpulib.capture.stored import LIMIT

_CHUNK = 4096  # PIPE_BUF: a write of this size is never partial


class InputRecorder:
    """Give the first run `descriptor` as its standard input. None stands for this process's own."""

    def __init__(self) -> None:
        self.descriptor: int | None = None
        self.is_terminal = os.isatty(0)
        self.too_large = False
        self._received = bytearray()
        self._passed_on = 0
        self._offset: int | None = None  # where a file stood
        try:
            mode = os.fstat(0).st_mode
        except OSError:  # it is closed
            return
        if stat.S_ISREG(mode):
            self._offset = os.lseek(0, 0, os.SEEK_CUR)
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            self.descriptor, write_end = os.pipe()
            threading.Thread(target=self._pass_on, args=(write_end,), daemon=True).start()

    def recorded(self) -> bytes:
        """The input, if the program has read any of it."""
        if self._offset is not None and os.lseek(0, 0, os.SEEK_CUR) != self._offset:
            self.too_large = os.fstat(0).st_size - self._offset > LIMIT
            return os.pread(0, LIMIT, self._offset)
        if self.descriptor is not None and self._passed_on > self._unread():
            return bytes(self._received)
        return b""

    def _pass_on(self, write_end: int) -> None:
        with suppress(OSError):
            # A program that reads nothing must leave the input to whoever comes next, such as a
            # shell's `while read` loop. So the first bytes are copied, and taken only once read.
            copied = ctypes.CDLL(None).tee(0, write_end, ctypes.c_size_t(_CHUNK), 0)
            if copied > 0:
                self._passed_on = copied
                while self._unread() == copied:
                    time.sleep(0.005)
                self._received += os.read(0, copied)
            while chunk := os.read(0, _CHUNK):
                self.too_large = len(self._received) + len(chunk) > LIMIT
                if not self.too_large:
                    self._received += chunk
                self._passed_on += len(chunk)
                os.write(write_end, chunk)
        os.close(write_end)

    def _unread(self) -> int:
        count = array.array("i", [0])
        fcntl.ioctl(self.descriptor or 0, termios.FIONREAD, count)
        return count[0]
