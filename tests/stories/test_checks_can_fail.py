"""A reproducer must fail when its bug is repaired, and when its fix is undone.

`gpulib check` shows that the notebooks pass as they are. Here each gets one edit, and must then
fail for the reason that the edit gives it.
"""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpulib.check.runner import run_case
from gpulib.notebook.cases import read_cases

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
NO_FAULT = "gave a clean run"
ERROR_700 = r"expected a clean run, .* illegal_address \(CUDA error 700\)"

# The notebook's number, the text to replace, its replacement, and the reason for the failure.
REPAIRS = [
    ("00", "float right = x[i + 1];", "float right = x[min(i + 1, n - 1)];", NO_FAULT),
    (
        "01",
        "(out, Ref(value).pointer, out.size))",
        "(out, (box := Ref(value)).pointer, out.size)); gpulib.synchronize()",
        NO_FAULT,
    ),
    pytest.param(
        "02",
        "parse_assembly(ir)",
        r"parse_assembly(re.sub(r' addrspace\(..\)', '', ir).replace('addrspacecast', 'bitcast'))",
        NO_FAULT,
        marks=pytest.mark.network,
    ),
    (
        "03",
        'f"*(bool*){ctypes.addressof(flag):#x}"',
        "julia_1_7(flag)",
        f"expected illegal_address .*({NO_FAULT}|gave partial_warp)",
    ),
    ("04", "a.ndim == b.ndim and a.memory != b.memory", "a.memory != b.memory", NO_FAULT),
    ("05", "ADAPT = {nn.Chain, nn.Dense}", "ADAPT = {nn.Chain, nn.Dense, TestLayer}", NO_FAULT),
]

LAST_RULE = 'a.memory if a.memory == b.memory else "unified"'
UNDOINGS = [
    ("00", "x[min(i + 1, n - 1)]", "x[i + 1]", ERROR_700),
    (
        "01",
        "from_value((out.size // 256 + 1,), (256,), (out, value, out.size))",
        "cuda_5_1_1(out, value)",
        ERROR_700,
    ),
    ("02", "to_ptx(strip_julia_spaces(ir))", "to_ptx(ir)", "an address that nothing wrote"),
    ("03", "julia_1_7, dtype, threads=32", "julia_1_8_beta, dtype, threads=32", ERROR_700),
    ("03", "threads=32", "threads=1", r"gave partial_warp|only \d+ of 256"),
    ("04", LAST_RULE, "cuda_5_2_0(a, b)", "conflicting broadcast rules"),
    ("04", LAST_RULE, "cuda_5_3_0(a, b)", "left device memory"),
    ("05", "ADAPT | {TestLayer}", "ADAPT", "left behind"),
    ("05", 'nn.move(model, memory="unified")', "cu(model)", "left behind"),
]

# What a check notices does not depend on how long the run is.
SHORT = {"01": {"gpu_epochs": 15}, "04": {"batch": 1}, "05": {"batch": 1}}


def assert_fails(experiment, number, old, new, reason):
    (path,) = NOTEBOOKS.glob(f"{number}_*.ipynb")  # or the first word of its name
    cases = read_cases(path)
    case = next(c for c in cases if c.parameters.get("experiment", experiment) == experiment)
    code = [cell for cell in case.notebook.cells if cell.cell_type == "code"]
    assert sum(cell.source.count(old) for cell in code) == 1, f"{old!r} must occur once"
    for cell in code:
        cell.source = cell.source.replace(old, new)

    result = run_case(replace(case, parameters=case.parameters | SHORT.get(number, {})))

    if result.status == "skipped":
        pytest.skip(result.reason)
    assert result.status == "failed"
    assert re.search(reason, result.reason, re.DOTALL), result.reason


def brief(value):
    return re.sub(r"\W+", "_", value)[:16]


@pytest.mark.parametrize(("number", "old", "new", "reason"), REPAIRS, ids=brief)
def test_the_reported_case_fails_once_the_bug_is_repaired(number, old, new, reason):
    assert_fails("reported", number, old, new, reason)


@pytest.mark.parametrize(("number", "old", "new", "reason"), UNDOINGS, ids=brief)
def test_the_fixed_case_fails_once_the_fix_is_undone(number, old, new, reason):
    assert_fails("fixed", number, old, new, reason)


# The notebooks with several bugs: the step, and then as above.
EDITS = [
    ("wrong", "inside_a", "t[col * cols + row] =", "t[col * rows + row] =", "the bug did not show"),
    ("padded", "inside_a", "tile[32][33]", "tile[32][34]", "AssertionError"),
    ("lost_update", "wrong", "(2,), (64,)", "(1,), (1,)", NO_FAULT),
    ("lost_update_fixed", "wrong", "atomicAdd(&", "atomicAdd_block(&", "gave race"),
    ("nan", "wrong", "[-np.inf, -np.inf]", "[0, -np.inf]", "no NaN was made"),
    ("nan_fixed", "wrong", "if (isinf(top))", "if (isnan(top))", "gave nan"),
    ("tail", "wrong", "backward(cp.empty)", "backward(cp.zeros)", "the tail is not garbage"),
    ("reported", "inside_an", "run_layer, batch)", "run_layer, batch, along_x=True)", NO_FAULT),
    ("tail_fixed", "wrong", "backward(cp.zeros)", "backward(cp.empty)", "not equal"),
    ("sum", "close", "bf16 tile = 0", "float tile = 0", "the gradient is right"),
    ("order_fixed", "close", "slices=1", "slices=64", "the results still differ"),
    ("wait_fixed", "close", "loader.wait_event(compute.record())", "None", "gave race"),
]


@pytest.mark.parametrize(("step", "name", "old", "new", "reason"), EDITS, ids=brief)
def test_a_step_fails_once_its_claim_is_made_false(monkeypatch, step, name, old, new, reason):
    monkeypatch.setenv("GPULIB_BACKEND", "cpu")  # only the emulator gives some of these reasons
    assert_fails(step, name, old, new, reason)


def test_the_fixed_case_fails_if_the_model_has_not_learnt():
    whole, short = "isolate(train_and_predict, epochs,", "isolate(train_and_predict, 1,"
    assert_fails("fixed", "01", whole, short, r"only \d+% of the points are right")
