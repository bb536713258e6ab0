"""What triage makes of a GPU's runs. The runs are scripted here, and the replays are real."""

import re
import shlex
import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from triage_tools import sample

from gpulib.faults import Fault, Line
from gpulib.triage import notes, reruns
from gpulib.triage.finding import Finding
from gpulib.triage.investigation import Investigation
from gpulib.triage.program import UserProgram
from gpulib.triage.report import summary
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.watch.arguments import ArgumentCheck
from gpulib.triage.watch.run import LaunchRecord, Run, RunOptions
from gpulib.triage.watch.sampling import Sampler
from gpulib.triage.watch.snapshot import Capturer

CALLER, LAUNCH = Line("main.py", 9), Line("main.py", 5)
ASSERTION = Fault("device_assert", "label > 0", 710, "k", Line("main.py", 3), LAUNCH)
OVERRUN = Fault("illegal_address", "", 700, "k", python_line=LAUNCH)
READS_PAST = "assert(x[threadIdx.x + 1] > 0);"


def investigated(folder, monkeypatch, run_on_gpu, budget=90):
    """The investigation, once it has ended, and the options of each run that it asked for."""
    asked = []

    class Runner(nullcontext):
        def __init__(self, stdin):
            pass

        def run(self, options):
            asked.append(options)
            return run_on_gpu(options)

    monkeypatch.setattr(reruns, "Runner", Runner)
    options = RunOptions(UserProgram(folder / "main.py", {}, (), folder), "cuda", 60)
    investigation = Investigation(options, "end", budget, print)
    investigation.run(on_progress=lambda: None)
    return investigation, asked


def gpu(samples, guarded=ASSERTION):
    """A program whose last launch fails an assertion. With no samples, that is a library's."""
    last = samples[-1].record if samples else LaunchRecord(1, b"k", None)

    def run(options):
        for probe in options.probes:
            if isinstance(probe, Sampler):
                probe.samples = samples
            if isinstance(probe, Capturer):
                probe.earlier = {each.name: None for each in samples}
        fault = guarded if options.guard else ASSERTION
        if options.blocking:
            fault = replace(fault, python_stack=(CALLER, LAUNCH))
        return Run(fault, suspects=(last,), launches=last.number, probes=options.probes)

    return run


@pytest.mark.parametrize("guarded", [OVERRUN, ASSERTION], ids=["guard", "replay alone"])
def test_an_overrun_is_the_verdict_and_the_assertion_follows(guarded, tmp_path, monkeypatch):
    one = sample(tmp_path, READS_PAST, np.ones(256, "f4"))._replace(stack=(CALLER, LAUNCH))
    finding = investigated(tmp_path, monkeypatch, gpu([one], guarded))[0].finding
    fault = finding.fault
    assert (fault.kind, fault.thread, fault.argument) == ("illegal_address", (255, 0, 0), "x")
    assert fault.python_stack == (CALLER, LAUNCH) and finding.symptom.kind == "device_assert"
    assert (finding.options.guard == "end") == (guarded is OVERRUN)
    assert "follows from it: a device_assert in `k`, at main.py:3: label > 0" in finding.notes[0]


def test_an_earlier_launch_s_fault_comes_before_the_assertion(tmp_path, monkeypatch):
    racing = sample(tmp_path, "x[0] += 1;", np.ones(256, "f4"))._replace(rank=1, step=2)
    failing = sample(tmp_path, "assert(x[0] == 256);", np.ones(256, "f4"))
    failing = failing._replace(record=failing.record._replace(number=7))
    finding = investigated(tmp_path, monkeypatch, gpu([racing, failing]))[0].finding
    assert finding.fault.kind == "race" and finding.run.suspects == (racing.record,)
    assert "in the 2nd launch of `k` from " in finding.notes[-1]


def test_an_assertion_on_bad_data_stays_the_verdict(tmp_path, monkeypatch):
    one = sample(tmp_path, "assert(x[threadIdx.x] > 0);", np.arange(256, dtype="f4"))
    finding = investigated(tmp_path, monkeypatch, gpu([one]))[0].finding
    assert (finding.fault.kind, finding.fault.code, finding.notes) == ("device_assert", 710, [])


def test_a_library_s_assertion_takes_two_runs_and_has_its_stack(tmp_path, monkeypatch):
    investigation, asked = investigated(tmp_path, monkeypatch, gpu([]))
    assert investigation.finding.fault.python_stack == (CALLER, LAUNCH) and len(asked) == 2


def test_a_crash_in_a_launch_is_put_down_to_a_missing_argument(tmp_path, monkeypatch):
    mismatch = Fault("exception", "ArgumentMismatch: too few", kernel="k")

    def run(options):
        checked = any(isinstance(probe, ArgumentCheck) for probe in options.probes)
        check = ArgumentCheck()
        check.fault = mismatch
        return Run(Fault("crash", "SIGSEGV"), probes=(check,) if checked else ())

    assert investigated(tmp_path, monkeypatch, run)[0].finding.fault == mismatch


def with_streams(fails, has_side_streams=True):
    """A program that fails an assert in the runs whose options `fails` picks."""

    def run(options):
        fault = Fault("exception", "AssertionError", python_line=CALLER) if fails(options) else None
        seen = has_side_streams and options.blocking
        return Run(fault, launches=2, has_side_streams=seen, probes=options.probes)

    return run


def test_a_race_that_the_marks_hide_is_found(tmp_path, monkeypatch):
    program = with_streams(lambda options: not (options.marks or options.blocking))
    investigation, asked = investigated(tmp_path, monkeypatch, program)
    finding = investigation.finding
    assert finding.fault.python_line == CALLER
    assert finding.notes[:2] == [notes.SHOWS_UNMARKED, notes.DEPENDS_ON_STREAMS]
    assert program(finding.options).fault and program(asked[-1]).fault


@pytest.mark.parametrize(("has_side_streams", "unmarked_runs"), [(True, 1), (False, 0)])
def test_only_streams_cost_a_correct_program_one_more_run(
    has_side_streams, unmarked_runs, tmp_path, monkeypatch
):
    program = with_streams(lambda options: False, has_side_streams)
    investigation, asked = investigated(tmp_path, monkeypatch, program)
    assert investigation.finding.verdict == "clean: no fault found"
    assert [options.marks for options in asked] == [True, True] + [False] * unmarked_runs


def test_a_program_that_cannot_run_twice_is_not_taken_for_a_race(tmp_path, monkeypatch):
    program = with_streams(lambda options: not options.echo)
    assert investigated(tmp_path, monkeypatch, program)[0].finding.fault is None


def test_the_budget_pays_for_what_a_run_takes_beyond_a_plain_one(tmp_path, monkeypatch):
    clock, scripted = SimpleNamespace(now=0), gpu([])

    def run(options):
        clock.now += 170 if options.blocking else 100
        return scripted(options)

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    budget = investigated(tmp_path, monkeypatch, run)[0].budget
    assert (budget.left, budget.share()) == (20, 20)
    clock.now += 60
    assert (budget.left, budget.share()) == (0, 10)


def test_progress_before_any_cut_has_no_gap():
    said = []
    Trials(0, said.append).show("")
    assert said == ["shrinking: 0 trials, 0 s left"]


def test_ordinals():
    numbers = (1, 2, 3, 4, 11, 22, 113, 1001)
    assert " ".join(map(notes.ordinal, numbers)) == "1st 2nd 3rd 4th 11th 22nd 113th 1,001st"


@pytest.mark.parametrize(
    ("file", "module", "words"),
    [
        ("my tools/main.py", None, ["python", "my tools/main.py", "a b"]),
        ("launcher.py", "pytest", ["python", "-m", "pytest", "a b"]),
        ("story.ipynb", None, ["gpulib", "triage", "story.ipynb", "--", "a b"]),
    ],
)
def test_the_report_s_command_runs_the_program_on_a_gpu(file, module, words, tmp_path):
    program = UserProgram(tmp_path / file, {}, ("a b",), tmp_path, module)
    finding = Finding(RunOptions(program, "cuda", 60), Run(ASSERTION), ASSERTION)
    command = re.search("```sh\n(.*)\n", summary.report(finding, ASSERTION, None))[1]
    assert shlex.split(command) == words
