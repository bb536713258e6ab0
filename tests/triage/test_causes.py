"""Causes, on small journals that are built here: turns that no recorded program takes."""

from dataclasses import replace

import numpy as np
import pytest
from triage_tools import said, sample

from gpulib.faults import Fault, Line
from gpulib.triage.causes import explain
from gpulib.triage.probes.tally import KernelUse
from gpulib.triage.runs import Runs
from gpulib.watch import journal
from gpulib.watch.entries import Captured, Ended, Exited, Faulted, Finished, Joined, Raised, Run
from gpulib.watch.first_nan import NanTrail
from gpulib.watch.launches import LaunchRecord
from gpulib.watch.options import RunOptions
from gpulib.watch.program import UserProgram

LAUNCH = LaunchRecord(1, "k", ("main.py", 5))
ASSERTION = Fault("device_assert", "label > 0", 710, "k", Line("main.py", 3), Line("main.py", 5))
OVERRUN = Fault("illegal_address", "", 700, "k", python_line=Line("main.py", 5))


def raised(message, *classes):
    return Raised(
        Fault("exception", message, python_line=Line("main.py", len(message))), (), classes
    )


def run_of(folder, *entries):
    folder.mkdir()
    journal.begin(folder)
    run, fails = Run(folder), any(isinstance(each, Raised) for each in entries)
    ending = Finished(1), Ended(fails, ()), Exited(0, None, 1, "", ())
    for entry in (Joined(True, ()), *entries, *ending):
        run.add(entry)
    return run


@pytest.fixture
def explained(tmp_path):
    """Takes each run's entries, by its name. A cause that asks for another fails the test."""

    def explained(**journals):
        class Given(Runs):
            def may_copy(self):
                return True

            def _run(self, name, options, in_place):
                return run_of(tmp_path / name, *journals.pop(name))

        program = UserProgram(tmp_path / "main.py", {}, (), tmp_path)
        runs = Given(RunOptions(program, "cuda"), "end", 0, print)
        runs.start()
        finding = explain(runs)
        assert not journals
        return finding

    return explained


@pytest.mark.parametrize("guarded", [OVERRUN, ASSERTION], ids=["guard", "replay alone"])
def test_an_overrun_is_the_verdict_and_the_assertion_follows(guarded, explained):
    captured = Captured(LAUNCH, sample("assert(x[threadIdx.x + 1] > 0);", np.ones(256, "f4")))
    finding = explained(
        first=[Faulted(ASSERTION, (LAUNCH,), ())],
        guarded=[captured, Faulted(guarded, (LAUNCH,), ())],
    )
    fault = finding.fault
    assert (fault.kind, fault.thread, fault.argument) == ("illegal_address", (255, 0, 0), "x")
    assert (finding.options.guard == "end") == (guarded is OVERRUN) and finding.suspect == LAUNCH
    assert "follows from it: a device_assert in `k`, at main.py:3: label > 0" in finding.notes[0]


def test_an_earlier_launch_s_fault_comes_before_the_assertion(explained):
    failing, ones = LAUNCH._replace(number=7, symbol="other"), np.ones(256, "f4")
    racing = Captured(LAUNCH, replace(sample("x[0] += 1;", ones), step=2))
    last = Captured(failing, sample("assert(x[0] == 256);", ones))
    faulted = Faulted(ASSERTION, (failing,), ())
    finding = explained(first=[faulted], guarded=[last, racing, faulted])
    assert (finding.fault.kind, finding.suspect) == ("race", LAUNCH)
    assert "in the 2nd launch of `k` from main.py:5" in said(finding)


def test_an_assertion_on_bad_data_stays_the_verdict(explained):
    captured = Captured(LAUNCH, sample("assert(x[threadIdx.x] > 0);", np.arange(256, dtype="f4")))
    faulted = Faulted(ASSERTION, (LAUNCH,), ())
    finding = explained(first=[faulted], guarded=[captured, faulted])
    assert (finding.fault.kind, finding.fault.code, finding.told) == ("device_assert", 710, [])


@pytest.mark.parametrize("first", [[], [raised("AssertionError")]], ids=["passes", "fails"])
def test_a_copy_that_fails_in_another_way_is_no_verdict(first, explained):
    refused = [raised("PermissionError: a copy may not change it", "OSError")]
    finding = explained(first=first, guarded=refused, unguarded=refused)
    assert finding.fault == (first[0].fault if first else None) and "clean" not in finding.verdict
    assert "a copy failed in another way" in said(finding) and "--rerun-in-place" in said(finding)


def test_a_failure_that_goes_with_the_guard_alone_is_put_down_to_memory(explained):
    failure = [raised("AssertionError")]
    assert "an earlier array left" in said(explained(first=failure, guarded=[], waiting=failure))


def test_a_failure_that_never_comes_again_is_put_down_to_nothing(explained):
    text = said(explained(first=[raised("AssertionError")], guarded=[], waiting=[], again=[]))
    assert "a copy did not fail" in text and "order of streams" not in text


def test_a_nan_is_taken_to_its_line(explained):
    failure, made = raised("ValueError: the loss is nan"), Fault("nan", "", kernel="k")
    captured = Captured(LAUNCH, sample("x[threadIdx.x] /= x[threadIdx.x];", np.zeros(256, "f4")))
    finding = explained(first=[failure], guarded=[NanTrail(made, LAUNCH), captured, failure])
    assert finding.fault.cuda_line.number == 3 and not finding.may_be_harmless


def test_a_kernel_without_source_is_named_and_not_called_a_library_s(explained):
    use = KernelUse("_Z9extensionPf", LAUNCH.site, False, 1, {}, None, 0)
    assert "whose source is not known: `extension`" in said(explained(first=[], guarded=[use]))
