"""Reading core dumps, with no GPU.

The files in `dumps/` are an H100's, from driver 580. In them, the driver's own modules and the
registers are zeroed. Each is of one of these kernels, in 5 blocks of 64 threads:

     1  __device__ float fetch(const float* x, long long at) {
     2      return x[at];
     8      poke:    long long i = blockIdx.x == 3 && threadIdx.x == 37 ? at : 0;
     9               float v = fetch(x, i);
    13      store:   x[blockIdx.x == 3 && threadIdx.x == 37 ? at : 0] = 1;
    21      insist:  assert(!(blockIdx.x == 3 && threadIdx.x == 37));
    27      traps:   if (blockIdx.x == 3) __trap();
"""

import lzma
import os
import random
from pathlib import Path

import pytest

from gpulib.faults import Fault, Line
from gpulib.isolation.coredump.dump import CoreDump, kernel_name
from gpulib.isolation.coredump.reading import read_dump


def stored(name):
    return lzma.decompress((Path(__file__).with_name("dumps") / f"{name}.xz").read_bytes())


@pytest.mark.parametrize(
    ("name", "code", "block", "thread", "lines"),
    [
        ("poke", 700, (3, 0, 0), None, [9, 2]),
        ("store", 700, None, None, [13]),  # its block had ended
        ("insist", 710, (3, 0, 0), (37, 0, 0), [21]),
        ("traps", 719, (3, 0, 0), None, [27]),
    ],
)
def test_the_culprit(name, code, block, thread, lines):
    culprit = read_dump(stored(name))
    assert culprit[:4] == (code, name, block, thread)
    assert [line.number for line in culprit.lines] == lines


def test_a_damaged_dump_raises_nothing():
    data, rng = stored("poke"), random.Random(0)
    assert read_dump(b"") is None and read_dump(data[: len(data) // 2]) is None
    used = [at for at, byte in enumerate(data) if byte]
    for _ in range(200):
        damaged = bytearray(data)
        for at in rng.sample(used, 20):
            damaged[at] = rng.randrange(256)
        read_dump(bytes(damaged))


def test_a_dump_explains_a_later_crash_and_leaves_no_file():
    dump, noticed = CoreDump(), Line("train.py", 7)
    crash = Fault("crash", "killed by SIGABRT", surfaced_at=noticed)
    assert not dump.started and dump.explain(crash) is crash
    Path(dump.path).write_bytes(stored("insist"))
    fault = dump.explain(crash)
    assert dump.started and os.stat(dump.path).st_nlink == 0
    assert (fault.kind, fault.kernel, fault.surfaced_at) == ("device_assert", "insist", noticed)
    assert str(fault.cuda_line) == "insist.cu:21"
    assert dump.explain(Fault("crash", "unspecified launch failure", 719)).code == 710


@pytest.mark.parametrize(
    ("symbol", "name"),
    [("_ZN2ns5scaleIfEEvPT_", "ns::scale<float>"), ("_ZN8__main__5shiftB2v1B4cw51Ex", "shift")],
)
def test_kernels_names(symbol, name):
    assert kernel_name(symbol) == name
