"""Passing on what a child process writes, as it comes."""

import codecs
import os
import subprocess
import sys
from typing import Any

KEPT = 1 << 16  # characters of standard error


class Relay:
    """`pipes` are those still open, to wait on. `stderr` is the end of what came on that one."""

    def __init__(self, process: subprocess.Popen[Any]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        self.pipes = {getattr(process, n): (n, decoder("replace")) for n in ("stdout", "stderr")}
        self.stderr, self._all = "", list(self.pipes)
        for pipe in self.pipes:
            os.set_blocking(pipe.fileno(), False)

    def drain(self, echo: bool = True) -> None:
        for pipe, (name, decoder) in list(self.pipes.items()):
            try:
                data = os.read(pipe.fileno(), 1 << 20)
            except BlockingIOError:
                continue
            if not data:
                del self.pipes[pipe]
            text = decoder.decode(data)
            if echo and text:
                print(text, end="", file=getattr(sys, name), flush=True)
            if name == "stderr":
                self.stderr = (self.stderr + text)[-KEPT:]

    def close(self) -> None:
        for pipe in self._all:
            pipe.close()
