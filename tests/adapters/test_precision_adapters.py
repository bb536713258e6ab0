"""Shadows in the code of Triton's and Numba's compilers, against products in float64."""

import json
import re
from importlib.util import find_spec

import pytest
from adapter_tools import python

PROGRAM = """
import json, sys
import gpulib


def product(dtype, accumulator, output, by_tma):
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(a, b, c, SUM: tl.constexpr, BY_TMA: tl.constexpr):
        i, k = tl.arange(0, 64), tl.arange(0, 32)
        total = tl.zeros([64, 64], SUM)
        if BY_TMA:
            tiles = tl.make_tensor_descriptor(a, [64, 512], [512, 1], [64, 32])
        for first in range(0, 512, 32):
            if BY_TMA:
                x = tiles.load([0, first])
            else:
                x = tl.load(a + i[:, None] * 512 + first + k[None, :])
            y = tl.load(b + (first + k[:, None]) * 64 + i[None, :])
            total = tl.dot(x, y, total, out_dtype=SUM)
        tl.store(c + i[:, None] * 64 + i[None, :], total)

    @triton.jit
    def third(a):
        at = a + tl.program_id(0) * 512 + tl.arange(0, 512)
        tl.store(at, tl.load(at) / 3)

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    torch.manual_seed(0)
    a, b = (torch.randn(n, 32768 // n).to("cuda", getattr(torch, dtype)) for n in (64, 512))
    c = torch.empty(64, 64, device="cuda", dtype=getattr(torch, output))
    exact = a.double() / 3 @ b.double()
    third[(64,)](a)
    kernel[(1,)](a, b, c, getattr(tl, accumulator), by_tma)
    return exact.tolist()


by_tma = sys.argv[1] == "h100"
for types in ("float32 float32 float32", "float16 float16 float32", "float16 float32 float16"):
    options = {"backend": "cpu", "gpu": sys.argv[1], "precision": True, "allow": "precision"}
    outcome = gpulib.isolate(product, *types.split(), by_tma, timeout=300, **options)
    assert not outcome.fault, outcome
    print(json.dumps([outcome.value, [str(warning) for warning in outcome.warnings]]))
"""

NUMBA = """
import gpulib


def run():
    import numpy as np
    from numba import cuda

    @cuda.jit
    def shift(x):
        x[cuda.grid(1)] = x[cuda.grid(1)] / 3 + 1e13

    @cuda.jit
    def shift_back(x):
        x[cuda.grid(1)] -= 1e13

    x = cuda.to_device(np.ones(32))
    shift[1, 32](x)
    shift_back[1, 32](x)
    cuda.synchronize()


print(gpulib.isolate(run, backend="cpu", precision=True).fault)
"""


@pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_a_product_of_what_an_earlier_launch_rounded(tmp_path, gpu):
    (tmp_path / "main.py").write_text(PROGRAM)
    done = python(tmp_path, "main.py", gpu)
    assert done.returncode == 0, done.stderr
    tf32, narrow, correct = map(json.loads, done.stdout.splitlines())
    assert correct[1] == []
    for (exact, (warning,)), words in ((tf32, "TF32 inputs"), (narrow, "16-bit sum")):
        assert words in warning and "tl.dot(x, y" in warning
        row, column, told = re.search(r"c\[(\d+), (\d+)\].* gives (\S+)\.\n", warning).groups()
        assert float(told) == pytest.approx(exact[int(row)][int(column)], abs=2e-5)


@pytest.mark.skipif(not find_spec("numba"), reason="needs numba")
def test_float64_cancels_in_a_later_launch(tmp_path):
    (tmp_path / "main.py").write_text(NUMBA)
    said = python(tmp_path, "main.py").stdout
    assert "precision in kernel `shift_back`" in said and "gives 0.3333333." in said
    assert "main.py:11, in `shift`" in said
