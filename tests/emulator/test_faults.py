"""Each kernel in `kernels/` has one mistake, and follows a line that says what it must raise.

The line that is to blame is marked `// fault`, and the second one that is named `// other`.
Two lines marked `// either` may be named in either order.
"""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import gpulib
from gpulib.emulator import Device
from gpulib.faults import KINDS

FOLDER = Path(__file__).parent / "kernels"
CODES = {"illegal_address": 700, "misaligned_address": 716, "device_assert": 710}


def expect(kind, **fields):
    return {"kind": kind, "code": CODES.get(kind), **fields}


def load_cases():
    prelude = (FOLDER / "prelude.cuh").read_text()
    for path in sorted(FOLDER.glob("*.cu")):
        head, *sections = re.split(r"^// (?=expect\()", path.read_text(), flags=re.M)
        for section in sections:
            line, _, code = section.partition("\n")
            name = re.search(r"KERNEL\((\w+)\)", code)[1]
            expected = eval(line, {"expect": expect, **{kind: kind for kind in KINDS}})
            yield pytest.param(prelude + head + code, name, expected, id=name)


def marked(source, word):
    lines = enumerate(source.splitlines(), 1)
    return {number for number, line in lines if re.search(rf"  // [\w, ]*\b{word}\b", line)}


@pytest.mark.parametrize(("source", "name", "expected"), list(load_cases()))
def test_mistake_is_named(emulator, source, name, expected):
    expected = dict(expected)
    x, y, out = (gpulib.asarray(np.arange(64, dtype=dtype)) for dtype in ("f4", "i4", "f4"))
    sizes = expected.pop("grid", 1), expected.pop("threads", 64)
    args = (x, y, gpulib.empty(64, "i4"), out, 64)
    gpulib.Kernel(source, name)(*sizes, args, shared_mem=expected.pop("shared", 0))
    with pytest.raises(gpulib.DeviceError) as raised:
        gpulib.synchronize()

    fault = raised.value.fault
    assert expected.pop("says", "") in fault.message, fault
    for field, value in {"block": 0, **expected}.items():
        if field in ("block", "thread"):
            value = (*np.atleast_1d(value).tolist(), 0, 0)[:3]
        assert getattr(fault, field) == value, fault
    line, other = (
        {found.number} if found else set() for found in (fault.cuda_line, fault.other_line)
    )
    if either := marked(source, "either"):
        assert line | other == either, fault
    else:
        assert (line, other) == (marked(source, "fault"), marked(source, "other")), fault


BARRIER = """
__global__ void k(float* x, int n) {
  __shared__ float s[64];
  int t = threadIdx.x;
  %s {
    s[t] = x[t];
    __syncthreads();
    x[t] = s[t ^ 1];
  }
}"""


@pytest.mark.parametrize(
    ("before", "condition", "excused"),
    [
        ("", "if (t >= n) return;", True),
        ("#define LEAVE return\n#define GUARD(i) if (i >= n) \\\n LEAVE", "GUARD(t);", True),
        ("// no early return; all go on", "/* return; */ if (t < n)", False),
        ("__global__ void other(int* p) { if (!p) return; *p = 1; }", "if (t < n)", False),
        ('#include "cuda_fp16.h"', "if ([&] { return t < n; }())", False),
    ],
)
def test_only_its_own_return_excuses_a_thread_from_a_barrier(emulator, before, condition, excused):
    x = gpulib.asarray(np.ones(64, "f4"))
    gpulib.Kernel(before + BARRIER % condition, "k")(1, 64, (x, 32))
    with nullcontext() if excused else pytest.raises(gpulib.DeviceError, match="deadlock"):
        gpulib.synchronize()


@pytest.mark.parametrize(("written", "races"), [("w", False), ("z", True)])
def test_only_the_used_part_of_a_widened_load_can_race(emulator, written, races):
    source = """
    __global__ void k(float* x) {
      __shared__ float4 s[64];
      int t = threadIdx.x;
      s[t] = {x[t], 1, 2, 3};
      __syncthreads();
      s[t].MEMBER = s[63 - t].x + s[63 - t].y + s[63 - t].z;
      __syncthreads();
      x[t] = s[t ^ 1].MEMBER;
    }"""
    kernel = gpulib.Kernel(source.replace("MEMBER", written), "k")
    assert "ld.shared.v4" in kernel.ptx
    kernel(1, 64, (gpulib.asarray(np.ones(64, "f4")),))
    with pytest.raises(gpulib.DeviceError, match="race") if races else nullcontext():
        gpulib.synchronize()


def test_lines_within_an_asm_string_do_not_count_as_lines_of_the_file():
    ptx = """.version 8.0
    .target sm_80
    .address_size 64
    .entry k() {
      .reg .b32 %r<2>;
      .loc 1 5 9
      // begin inline asm
      mov.u32 %r1, 0;
      .loc 1 6 9
      trap;
      // end inline asm
    }
    .file 1 "k.py"
    """
    device = Device()
    with pytest.raises(gpulib.DeviceError) as raised:
        module = device.load(ptx, "k.py", lambda path: path)
        device.launch(module, "k", (1, 1, 1), (1, 1, 1), b"", 0, lambda start, size: [])
    assert raised.value.fault.cuda_line.number == 5
