"""The child's side of the supervisor: starting up, talking to the parent, and the time limit."""

import faulthandler
import os
import pickle
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from gpulib.faults import Fault
from gpulib.isolation.postmortem import timeout_message
from gpulib.runtime.lines import locate, user_site


class Started(NamedTuple):
    """The job's clock starts."""


class Reported(NamedTuple):
    """The job's report is in the report file."""

    size: int


class Question(NamedTuple):
    """A message in the middle of a job. The child waits for the answer."""

    content: Any


_channel: Connection
_report_file: int
_talking = threading.Lock()  # any thread may talk to the parent
_reported = False


def boot(module: str, function: str, *descriptors: str) -> None:
    """The first thing that a child runs. It calls the child's main function."""
    global _channel, _report_file
    channel, _report_file, crash_log = map(int, descriptors)
    for descriptor in (channel, _report_file, crash_log):
        os.set_inheritable(descriptor, False)
    _channel = Connection(channel)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(crash_log, all_threads=False)
    getattr(import_module(module), function)()


def next_request() -> Any:
    """Wait for the parent's next job. Follow it with `start`."""
    global _reported
    request = _channel.recv()
    _reported = False
    return request


def start() -> None:
    """Start the job's clock. It is over at its report."""
    _send(Started())


def ask(content: Any) -> Any:
    """Give the parent a message, after all the text written so far, and wait for its answer."""
    with _talking:
        _channel.send(Question(content))
        return _channel.recv()


def report(result: Any) -> bool:
    """Give the job's result. Only the first report counts, and the answer says if this was it.

    It goes through a file, so that a child that dies while writing cannot garble the channel.
    """
    global _reported
    data = pickle.dumps(result, protocol=5)
    with _talking:
        if _reported:
            return False
        _reported = True
        with open(_report_file, "wb", closefd=False) as file:
            file.seek(0)
            file.write(data)
        _channel.send(Reported(len(data)))
    return True


@contextmanager
def time_limit(
    seconds: float | None, running: Callable[[], Fault | None], time_up: Callable[[Fault], Any]
) -> Iterator[None]:
    """If the block outlasts `seconds`, call `time_up` from another thread with a `timeout` fault.

    The fault says where the job is. `running` gives the launch in progress, if there is one.
    `time_up` should report it. Nothing here stops the job: the parent does the killing.
    """
    if seconds is None:
        yield
        return
    job_thread = threading.get_ident()

    def expire() -> None:
        frame = sys._current_frames().get(job_thread)
        line = locate(user_site(frame)) if frame else None
        fault = running() or Fault("timeout", "", python_line=line)
        time_up(replace(fault, message=timeout_message(seconds), surfaced_at=line))

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _send(message: Any) -> None:
    with _talking:
        _channel.send(message)
