"""Each kernel in `kernels/` has one mistake, and follows a line that says what it must raise.

The line that is to blame is marked `// fault`, and the second one that is named `// other`.
Two lines marked `// either` may be named in either order.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import gpulib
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
