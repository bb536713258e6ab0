"""What the checks make of the code that Triton's compiler and its autotuner produce."""

import json
from importlib.util import find_spec

import pytest
from adapter_tools import python

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs triton")

PROGRAM = """
import json
import gpulib


def count(length, active):
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(bins, active):
        at = tl.arange(0, 4)
        tl.atomic_add(bins + at, tl.full([4], 1, tl.bfloat16), mask=at < active)

    bins = torch.empty(length, device="cuda", dtype=torch.bfloat16)
    bins[:3] = 0
    kernel[(4,)](bins, active)
    return bins[:3].tolist()


def swap(other_warp):
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(x, partners):
        at = tl.arange(0, 64)
        tl.store(x + at, tl.load(x + tl.load(partners + at)) + 1)

    partners = [at ^ 1 for at in range(64)]
    if other_warp:
        partners[30] = 63
    x, partners = torch.zeros(64, device="cuda"), torch.tensor(partners, device="cuda")
    kernel[(1,)](x, partners, num_warps=2)
    torch.cuda.synchronize()


def tune():
    import torch, triton, triton.language as tl

    configs = [triton.Config({"SIZE": size}) for size in (3, 16, 32, 64)]

    @triton.autotune(configs, key=["key"])
    @triton.jit
    def kernel(x, key, SIZE: tl.constexpr):
        tl.static_assert(SIZE != 3)
        tl.store(x + tl.arange(0, SIZE), 1)

    for key in (2, 3):
        kernel[(1,)](torch.zeros(32, device="cuda"), key)
    torch.cuda.synchronize()


def outcome(*call, **options):
    got = gpulib.isolate(*call, backend="cpu", timeout=None, **options)
    warnings = [warning.kind for warning in got.warnings]
    return [got.value, got.fault and got.fault.kind, warnings, got.configs_left_out]


if __name__ == "__main__":
    print(json.dumps({
        "last element": outcome(count, 3, 3),
        "unwritten neighbour": outcome(count, 4, 3),
        "one warp": outcome(swap, False),
        "two configurations": outcome(tune, autotune=2),
        "past the end": outcome(count, 3, 4),
        "two warps": outcome(swap, True),
        "all configurations": outcome(tune),
    }))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The value, the kinds of the fault and the warnings, and the configurations left out."""
    folder = tmp_path_factory.mktemp("triton")
    (folder / "program.py").write_text(PROGRAM)
    run = python(folder, "program.py")
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


def test_a_widened_atomic_touches_only_its_element(outcomes):
    assert outcomes["last element"] == outcomes["unwritten neighbour"] == [[4, 4, 4], None, [], 0]
    assert outcomes["past the end"][1] == "illegal_address"


def test_a_race_within_a_warp_is_a_warning_that_hides_no_wider_one(outcomes):
    assert outcomes["one warp"] == [None, None, ["race"], 0]
    assert outcomes["two warps"][1] == "race"


def test_autotune_checks_the_first_configurations_that_compile(outcomes):
    assert outcomes["two configurations"] == [None, None, [], 2]
    assert outcomes["all configurations"][1] == "illegal_address"
