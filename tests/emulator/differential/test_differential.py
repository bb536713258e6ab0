"""Replay the differential set on the current back end, with every check on."""

import json
from dataclasses import replace

import numpy as np
import pytest
from emulator.differential import inputs as words
from emulator.differential.cases import RECORDING, flush_printf, load_cases

import gpulib
from gpulib.runtime.memory import Buffer, Strided

CASES = {case.name: case for case in load_cases()}
SHOWN = 8


@pytest.fixture(scope="module")
def recording():
    with np.load(RECORDING) as file:
        return {**file, "about": json.loads(file["about"].item())}


def replay(case):
    """The arrays after the launch. Outputs start unwritten, so reading one early is a fault."""
    args = list(case.arguments)
    for position, array in case.arrays.items():
        args[position] = Strided(Buffer(array.nbytes), array.shape, array.dtype)
        if not case.is_output(position):
            args[position].buffer.write(array)
    kernel = gpulib.Kernel.from_ptx(case.ptx, case.name)
    kernel(case.grid, case.block, args, shared_mem=case.shared)
    gpulib.synchronize()
    flush_printf()
    return {k: args[k].buffer.read(0, v.nbytes).view(v.dtype) for k, v in case.arrays.items()}


def differences(case, position, got, recorded):
    """A line for the first wrong elements of each row, with the inputs in the same column."""
    threads = int(np.prod(case.grid + case.block))
    inputs = [v for k, v in case.arrays.items() if not case.is_output(k) and v.size == threads]
    wrong = np.flatnonzero(case.wrong(got, recorded))
    for row in np.unique(wrong // threads):
        places = wrong[wrong // threads == row]
        yield f"argument {position}, row {row}: {len(places)} wrong"
        for i in places[:SHOWN]:
            given = ", ".join(str(words.as_numbers(v)[i % threads]) for v in inputs)
            a, b = words.as_numbers(got)[i], words.as_numbers(recorded)[i]
            yield f"  [{i % threads}] ({given}) gave {a!s}; the GPU gave {b!s}"


@pytest.mark.parametrize("case", CASES.values(), ids=lambda case: f"{case.topic}-{case.name}")
def test_matches_the_gpu(case, recording, capfd):
    entry = recording["about"]["kernels"].get(case.name, {})
    assert entry.get("fingerprint") == case.fingerprint, "stale: run record.py on a GPU"
    outcome = gpulib.isolate(replay, case, gpu=case.gpu)
    gpulib.expect(outcome, None)
    report = []
    for position, before in case.arrays.items():
        recorded = recording.get(f"{case.name}.{position}", before).view(before.dtype)
        report += differences(case, position, outcome.value[position], recorded)
    if report:
        pytest.fail("\n".join(report), pytrace=False)
    assert sorted(capfd.readouterr().out.splitlines()) == entry["printed"]


def test_every_recorded_kernel_is_replayed(recording):
    assert set(recording["about"]["kernels"]) == set(CASES)
    assert len(CASES) == len(list(load_cases())) >= 100


def test_a_changed_kernel_or_input_makes_the_recording_stale():
    case = CASES["collatz"]
    edited = replace(case, own_source=case.own_source.replace("3 * n", "5 * n"))
    reseeded = replace(case, specs=(words.ints(np.uint32, 1, 99), *case.specs[1:]))
    commented = replace(case, own_source=case.own_source + "  // a remark\n")
    assert edited.fingerprint != case.fingerprint != reseeded.fingerprint
    assert commented.fingerprint == case.fingerprint


def test_the_comparison_allows_no_more_than_it_states():
    recorded = np.array([1, 1, 0.0, np.nan, np.nan, np.inf], "f4")
    got = np.array([1 + 2**-23, 1 + 2**-22, -0.0, -np.nan, 1, np.finfo("f4").max], "f4")
    exact = CASES["float_operators"]
    assert exact.wrong(got, recorded).tolist() == [1, 1, 1, 0, 1, 1]
    assert replace(exact, ulps=1).wrong(got, recorded).tolist() == [0, 1, 1, 0, 1, 1]
    assert replace(exact, ulps=1).wrong(np.array([2]), np.array([3])).all()
