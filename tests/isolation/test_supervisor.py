"""Jobs that run in forks of one child, as triage's do. Workers cover the other kind."""

import os
import time

import pytest

from gpulib.faults import BackendError
from gpulib.isolation import supervised
from gpulib.isolation.supervisor import Child


def serve():
    while True:
        code = supervised.next_request()
        if supervised.start_in_fork():
            exec(code, {"os": os, "time": time, **vars(supervised)})
            os._exit(0)


@pytest.fixture(scope="module")
def child():
    child = Child(serve, "the program")
    yield child
    child.close()


def test_only_the_first_report_counts(child):
    ending = child.run("report(ask(20) + 1); report(0)", None, answer=lambda number: 2 * number)
    assert (ending.report, ending.fault, ending.status) == (41, None, 0)


def test_a_crash_after_the_report_is_seen_too(child):
    ending = child.run("report('done'); os.abort()", None)
    assert ending.report == "done"
    assert ending.fault.message == "the program was killed by SIGABRT"


def test_a_late_fork_is_killed_and_the_next_one_runs(child):
    assert child.run("time.sleep(99)", 0.1, grace=0).fault.kind == "timeout"
    ending = child.run("report(1); time.sleep(99)", None, wind_up=0.1)
    assert (ending.report, ending.fault, ending.status) == (1, None, None)
    assert child.run("report(2)", None).report == 2


def test_a_killed_child_says_so(child):
    with pytest.raises(BackendError, match="gone"):
        child.run("ask(0); time.sleep(99)", None, answer=lambda _: child.kill())
