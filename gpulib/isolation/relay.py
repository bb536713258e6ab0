"""Passing on what a child process writes, as it comes."""

import codecs
import os
import subprocess
import sys
import time
from typing import Any

KEPT = 1 << 16  # characters of standard error
# In a notebook each flush is a message to the browser, and the stop button waits behind those.
_FLUSH_EVERY = 0.1  # seconds
# The driver says this of a dump that gpulib asked for, and that the user never sees.
_DUMP_NOTICE = (
    "Starting GPU coredump generation, set the CUDA_COREDUMP_SHOW_PROGRESS environment variable "
    "to 1 to enable more detailed output\n"
)


class Relay:
    """`pipes` are those still open, to wait on. `stderr` is the end of what came on that one."""

    def __init__(self, process: subprocess.Popen[Any]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        self.pipes = {getattr(process, n): (n, decoder("replace")) for n in ("stdout", "stderr")}
        self.stderr, self._all = "", list(self.pipes)
        self.saw_dump_notice = False
        self._unflushed: set[str] = set()
        self._flushed_at = 0.0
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
            if _DUMP_NOTICE in text:
                text, self.saw_dump_notice = text.replace(_DUMP_NOTICE, ""), True
            if echo and text:
                _write(text, getattr(sys, name))
                self._unflushed.add(name)
            if name == "stderr":
                self.stderr = (self.stderr + text)[-KEPT:]
        if time.monotonic() > self._flushed_at + _FLUSH_EVERY:
            self.flush()

    def flush(self) -> None:
        for name in ("stdout", "stderr"):
            if name in self._unflushed and (stream := getattr(sys, name)):
                stream.flush()
                self._flushed_at = time.monotonic()
        self._unflushed.clear()

    def close(self) -> None:
        for pipe in self._all:
            pipe.close()


def _write(text: str, stream: Any) -> None:
    """A child writes UTF-8, and this process's locale may lack some of its characters."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream)
