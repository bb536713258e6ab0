"""The patch that mends a program turns its reproducer green, and without it that stays red."""

import json
import sys
from textwrap import dedent
from typing import NamedTuple

import pytest
from notebook_tools import GPULIB, run
from triage_tools import PROGRAMS, reproducer, triage

import gpulib


class Bug(NamedTuple):
    kind: str
    patch: tuple[str, str]
    files: dict[str, str]
    holds: str  # "launch" or "program"
    told: tuple[str, ...] = ()  # what the notes must say
    command: tuple[str, ...] = ("main.py",)
    at: str | None = None  # the text of the Python line that the fault must name
    half_patch: tuple[str, str] | None = None  # mends too little, so the reproducer stays red


def bug(kind, patch, text, holds, *told, others=None, **fields):
    files = {
        name: dedent(t).lstrip("\n") for name, t in ({"main.py": text} | (others or {})).items()
    }
    return Bug(kind, patch, files, holds, told, **fields)


# With its guard the wrong way round it writes nothing, so the numbers are the same without it.
IDLE_KERNEL = """
        import cupy
        SOURCE = 'extern "C" __global__ void fill(int* x) { if (threadIdx.x > 8) *x = 1; }'
        fill = cupy.RawKernel(SOURCE, "fill")"""
WAKE_IT = ("threadIdx.x > 8", "threadIdx.x == 0")
REVERSAL = '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void reverse(int* order) { order[threadIdx.x] = 8 - threadIdx.x; }
        __global__ void mark(const int* order, float* y) { y[order[threadIdx.x]] = 1; }"""
        def make_order():
            order = gpulib.empty(8, "i4")
            gpulib.Kernel(SOURCE, "reverse")(1, 8, (order,))
            return order.get()
        def use(order):
            gpulib.Kernel(SOURCE, "mark")(1, 8, (gpulib.asarray(order), gpulib.zeros(8, "f4")))'''
MEAN_OF_NOTHING = '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void mean(float* y, const float* n) { y[threadIdx.x] /= n[threadIdx.x]; }
        __global__ void twice(float* y) { y[threadIdx.x] = y[threadIdx.x] + 2; }"""
        y, counts = gpulib.asarray(np.float32([0, 9])), gpulib.asarray(np.float32([0, 3]))
        gpulib.Kernel(SOURCE, "mean")(1, 2, (y, counts))
        gpulib.Kernel(SOURCE, "twice")(1, 2, (y,))'''
UNIT_TESTS = f"""{IDLE_KERNEL}
        import unittest
        class Fill(unittest.TestCase):
            def test_a_one(self):
                x = cupy.zeros(1, "i4")
                fill((1,), (8,), (x,))
                self.assertEqual(int(x[0]), 1)
            def test_then_a_list(self):
                numbers = []
                numbers.append(1)
                self.assertTrue(numbers)
        if __name__ == "__main__":
            unittest.main()
        """

BUGS = {
    "months that count from 1": bug(
        "illegal_address",
        ("day <= days", "day < days"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void bill(const int* month, const float* rate, float* cost, int days) {
            int day = blockIdx.x * blockDim.x + threadIdx.x;
            if (day <= days) cost[day] = rate[month[day] - 1];
        }"""
        month = gpulib.asarray(np.arange(40, dtype="i4") % 12 + 1)
        rate = gpulib.asarray(np.linspace(1, 2, 12, dtype="f4"))
        gpulib.Kernel(SOURCE, "bill")(2, 32, (month, rate, gpulib.empty(40, "f4"), 40))
        ''',
        "launch",
    ),
    "more blocks than can meet": bug(
        "deadlock",
        ("blocks = 4 * 108", "blocks = 108"),
        '''
        import gpulib
        SOURCE = """
        __global__ void meet(int* arrived) {
            if (threadIdx.x == 0) {
                atomicAdd(arrived, 1);
                while (atomicAdd(arrived, 0) < gridDim.x) {}
            }
            __syncthreads();
        }"""
        blocks = 4 * 108
        gpulib.Kernel(SOURCE, "meet")(blocks, 1024, (gpulib.zeros(1, "i4"),))
        ''',
        "program",
    ),
    "a class that is taken for an index": bug(
        "illegal_address",
        ("rate[month[day]]", "rate[month[day] - 1]"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void bill(const int* month, const float* rate, float* cost) {
            int day = threadIdx.x;
            cost[day] = rate[month[day]];
        }"""
        bill, rate = gpulib.Kernel(SOURCE, "bill"), gpulib.ones(12, "f4")
        for last in (10, 11, 12):
            month = np.arange(16, dtype="i4") % 9 + 1
            month[5] = last
            bill(1, 16, (gpulib.asarray(month), rate, gpulib.empty(16, "f4")))
        ''',
        "launch",
        "`month[5]` is 12",
        "step 3",
        "from the host",
    ),
    "labels that the host must mend": bug(
        "illegal_address",
        ('asarray(data["labels"])', 'asarray(data["labels"] - 1)'),
        '''
        import numpy as np
        import cupy
        SOURCE = """
        extern "C" __global__ void tally(const int* labels, int* counts) {
            atomicAdd(counts + labels[threadIdx.x], 1);
        }"""
        labels = cupy.asarray(np.arange(32, dtype="i4") % 10 + 1)
        cupy.RawKernel(SOURCE, "tally")((1,), (32,), (labels, cupy.zeros(10, "i4")))
        ''',
        "launch",
        "`labels[9]` is 10",
    ),
    "shared memory that is counted in elements": bug(
        "illegal_address",
        ("shared_mem=32", "shared_mem=128"),
        '''
        import cupy
        SOURCE = """
        extern "C" __global__ void flip(float* x) {
            extern __shared__ float tile[];
            tile[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = tile[31 - threadIdx.x];
        }"""
        cupy.RawKernel(SOURCE, "flip")((1,), (32,), (cupy.ones(32, "f4"),), shared_mem=32)
        ''',
        "launch",
    ),
    "rows with padding": bug(
        "illegal_address",
        ("first[row + 1]", "first[row]"),
        '''
        import gpulib
        SOURCE = """
        __global__ void paint(float* image) { image[blockIdx.x * 8 + threadIdx.x] = blockIdx.x; }
        __global__ void edge(const float* image, float* first) {
            int row = threadIdx.x;
            first[row + 1] = image[row * 8] > 2 ? sinf(image[row * 8 + 4]) : 0;
        }"""
        image = gpulib.empty((40, 8), "f4")
        gpulib.Kernel(SOURCE, "paint")(40, 5, (image,))
        gpulib.Kernel(SOURCE, "edge")(1, 40, (image, gpulib.empty(40, "f4")))
        ''',
        "launch",
    ),
    "a kernel that makes the bad index": bug(
        "illegal_address",
        ("n - threadIdx.x;", "n - 1 - threadIdx.x;"),
        '''
        import gpulib
        SOURCE = """
        __global__ void reverse(int* order, int n) { order[threadIdx.x] = n - threadIdx.x; }
        __global__ void take(const float* x, const int* order, float* y) {
            y[threadIdx.x] = x[order[threadIdx.x]];
        }"""
        n = 8
        spare = gpulib.zeros(8)
        order, x, y = gpulib.empty(n, "i4"), gpulib.ones(n, "f4"), gpulib.empty(n, "f4")
        gpulib.Kernel(SOURCE, "reverse")(1, n, (order, n))
        gpulib.Kernel(SOURCE, "take")(1, n, (x, order, y))
        print("spare", y.get())
        ''',
        "program",
        "`order[0]` is 8",
        "`reverse` may have made the values that it faults on",
        "Kernel `reverse` wrote it, in its 1st launch from main.py:10",
    ),
    "a kernel that counts one short": bug(
        "illegal_address",
        ("x[threadIdx.x] > 2", "x[threadIdx.x] >= 2"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void count(const float* x, int* n) { atomicAdd(n, x[threadIdx.x] > 2); }
        __global__ void keep(const float* x, float* kept) {
            if (threadIdx.x >= 2) kept[threadIdx.x - 2] = x[threadIdx.x];
        }"""
        x, n = gpulib.asarray(np.arange(8, dtype="f4")), gpulib.zeros(1, "i4")
        gpulib.Kernel(SOURCE, "count")(1, 8, (x, n))
        gpulib.Kernel(SOURCE, "keep")(1, 8, (x, gpulib.empty(int(n.get()[0]), "f4")))
        ''',
        "program",
    ),
    "an overflow": bug(
        "nan",
        ("e / (1 + e)", "1 / (1 + 1 / e)"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void sigmoid(const float* x, float* y) {
            float e = expf(x[threadIdx.x]);
            y[threadIdx.x] = e / (1 + e);
        }"""
        x, y = gpulib.asarray(np.linspace(-5, 95, 8, dtype="f4")), gpulib.empty(8, "f4")
        gpulib.Kernel(SOURCE, "sigmoid")(1, 8, (x, y))
        assert np.isfinite(y.get()).all()
        ''',
        "launch",
        "`x[7]` is 95",
    ),
    "a NaN that the host masks, before the real bug": bug(
        "nan",
        ("+ 2", "* 2"),
        f"""{MEAN_OF_NOTHING}
        assert np.where(counts.get() > 0, y.get(), 0).tolist() == [0, 6]
        """,
        "program",
        "it may have another cause",
        "`twice`, 1 time",
    ),
    "a NaN that the comparison expects": bug(
        "nan",
        ("+ 2", "* 2"),
        f"""{MEAN_OF_NOTHING}
        np.testing.assert_allclose(y.get(), [np.nan, 6])
        """,
        "program",
        "AssertionError: Not equal to tolerance",
    ),
    "a file that only the code after the fault needs": bug(
        "illegal_address",
        ("8 - threadIdx.x", "7 - threadIdx.x"),
        f"""{REVERSAL}
        import os
        def main():
            open("running", "w").close()
            use(make_order())
            os.remove("running")
        main()
        """,
        "program",
    ),
    "a missing barrier": bug(
        "race",
        ("// staged", "__syncthreads();"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void flip(float* x) {
            __shared__ float tile[64];
            tile[threadIdx.x] = x[threadIdx.x];
            // staged
            x[threadIdx.x] = tile[63 - threadIdx.x];
        }"""
        gpulib.Kernel(SOURCE, "flip")(1, 64, (gpulib.asarray(np.arange(64, dtype="f4")),))
        ''',
        "launch",
    ),
    "a race between blocks": bug(
        "race",
        ("counts[bin] += 1", "atomicAdd(counts + bin, 1)"),
        '''
        import numpy as np
        import gpulib
        SOURCE = """
        __global__ void tally(const int* bins, int* counts) {
            int bin = bins[blockIdx.x * blockDim.x + threadIdx.x];
            counts[bin] += 1;
        }"""
        bins = gpulib.asarray(np.random.default_rng(1).integers(0, 6, 320, "i4"))
        gpulib.Kernel(SOURCE, "tally")(5, 64, (bins, gpulib.zeros(6, "i4")))
        ''',
        "launch",
        half_patch=("counts[bin] += 1", "atomicAdd_block(counts + bin, 1)"),
    ),
    "a race in a block, before one between blocks": bug(
        "race",
        ("*total = threadIdx.x", "atomicAdd(total, 1)"),
        '''
        import gpulib
        SOURCE = """
        __global__ void add(int* total) {
            if (threadIdx.x < 2) *total = threadIdx.x;
        }"""
        gpulib.Kernel(SOURCE, "add")(4, 32, (gpulib.zeros(1, "i4"),))
        ''',
        "launch",
        half_patch=("*total = threadIdx.x", "atomicAdd_block(total, 1)"),
    ),
    "a race in a warp, before one between warps": bug(
        "race",
        ("// staged", "__syncthreads();"),
        '''
        import gpulib
        SOURCE = """
        __global__ void swap(float* x) {
            __shared__ float tile[64];
            tile[threadIdx.x] = threadIdx.x;
            // staged
            x[blockIdx.x * 64 + threadIdx.x] = tile[threadIdx.x ^ (blockIdx.x ? 32 : 1)];
        }"""
        gpulib.Kernel(SOURCE, "swap")(4, 64, (gpulib.empty(256, "f4"),))
        ''',
        "launch",
        half_patch=("// staged", "__syncwarp();"),
    ),
    "counts that nothing cleared": bug(
        "uninitialized_read",
        ("counts = gpulib.empty(", "counts = gpulib.zeros("),
        """
        import gpulib
        SOURCE = "__global__ void queue(int* counts, int* slots) { slots[counts[0]++] = 1; }"
        counts = gpulib.empty(1, "i4")
        gpulib.Kernel(SOURCE, "queue")(1, 1, (counts, gpulib.zeros(4, "i4")))
        """,
        "program",
    ),
    "a constant that the program sets": bug(
        "illegal_address",
        ("= 4096", "= 4"),
        """
        import gpulib
        SOURCE = "__constant__ int skip[1]; __global__ void k(int* x) { x[*skip] = 1; }"
        module = gpulib.Module(SOURCE)
        module.get_global("skip")[0] = 4096
        module.get_function("k")(1, 1, (gpulib.zeros(8, "i4"),))
        """,
        "program",
    ),
    "wrong numbers, from a kernel in a file": bug(
        "exception",
        ("i > n", "i < n"),
        """
        from pathlib import Path
        import gpulib
        here = Path(__file__).parent
        twice = gpulib.Kernel((here / "twice.cu").read_text(), "twice", [f"-I{here}"])
        x = gpulib.ones(8, "f4")
        spare = gpulib.ones(8, "f4") + 1
        twice(1, 8, (x, 8))
        assert x.get().sum() == 16, "not doubled"
        """,
        "program",
        others={
            "twice.cu": """
        #include "inside.cuh"
        __global__ void twice(float* x, int n) { if (inside(threadIdx.x, n)) x[threadIdx.x] *= 2; }
        """,
            "inside.cuh": "__device__ bool inside(int i, int n) { return i > n; }",
        },
    ),
    "a label for a library's kernel": bug(
        "device_assert",
        ("classes = 4", "classes = 6"),
        """
        import numpy as np
        import gpulib
        def train(classes):
            spare = 0
            batches = []
            for step in range(4):
                labels = gpulib.asarray(np.array([0, 2 + step, 1]))
                rows = gpulib.nn.one_hot(labels, classes)
                batches.append(rows)
            return batches[-1]
        classes = 4
        print(train(classes).get())
        """,
        "program",
        "`labels[1]` is 4",
        "step 3",
    ),
    "float64 for CuPy's float*": bug(
        "exception",
        ("cupy.ones(8)", "cupy.ones(8, 'f4')"),
        """
        import cupy
        halve = cupy.RawKernel('extern "C" __global__ void halve(float* x) { *x /= 2; }', "halve")
        x = cupy.ones(8)
        halve((1,), (1,), (x,))
        """,
        "program",
    ),
    "a CuPy kernel that needs CuPy's flags": bug(
        "illegal_address",
        ("return i + 1", "return i"),
        '''
        import cupy
        SOURCE = """
        #include <cupy/complex.cuh>
        int next(int i) { return i + 1; }
        extern "C" __global__ void turn(complex<float>* z, float by) { z[next(threadIdx.x)] *= by; }
        """
        z = cupy.ones(8, "complex64")
        cupy.RawKernel(SOURCE, "turn")((1,), (8,), (z, cupy.float32(2)))
        ''',
        "launch",
    ),
    "in a child process": bug(
        "device_assert",
        ("[rank + 3]", "[rank + 2]"),
        """
        import multiprocessing
        import gpulib
        def work(rank):
            spare = 2
            return gpulib.nn.one_hot(gpulib.asarray([rank + 3]), 3).get()
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=work, args=(0,))
            child.start()
            child.join()
        """,
        "program",
    ),
    "under pytest": bug(
        "exception",
        ("*x += 2", "*x += 1"),
        """
        import gpulib
        bump = gpulib.Kernel("__global__ void bump(int* x) { *x += 2; }", "bump")
        """,
        "program",
        command=("pytest", "-m", "--", "-q", "test_bump.py"),
        others={
            "test_bump.py": """
        import gpulib, pytest
        from main import bump
        @pytest.fixture
        def counter():
            return gpulib.zeros(1, "i4")
        def test_spare(counter):
            assert counter.size == 1
        def test_one_more(counter):
            bump(1, 1, (counter,))
            assert counter.get()[0] == 1
        """
        },
    ),
    "under pytest, in a function that sets the tests up": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        x = cupy.zeros(1, "i4")
        def setup_module():
            fill((1,), (8,), (x,))
        def test_one():
            assert x[0] == 1
        def test_spare():
            fill((1,), (8,), (x,))
        """,
        "program",
        command=("pytest", "-m", "--", "-q", "main.py"),
    ),
    "under unittest.main()": bug(
        "exception", WAKE_IT, UNIT_TESTS, "program", at="self.assertEqual(int(x[0]), 1)"
    ),
    "under -m unittest": bug(
        "exception",
        WAKE_IT,
        UNIT_TESTS,
        "program",
        command=("unittest", "-m", "--", "main"),
        at="self.assertEqual(int(x[0]), 1)",
    ),
    "a bad label, under unittest": bug(
        "device_assert",
        ("labels, 3)", "labels, 4)"),
        """
        import unittest
        import gpulib
        class Labels(unittest.TestCase):
            def test_rows(self):
                labels = gpulib.asarray([0, 3, 1])
                rows = gpulib.nn.one_hot(labels, 3).get()
                self.assertEqual(rows.sum(), 3)
        unittest.main()
        """,
        "program",
    ),
    "checks that the program catches itself": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        import sys
        def check_fill():
            x = cupy.zeros(1, "i4")
            spare = cupy.ones(4)
            fill((1,), (8,), (x,))
            assert x[0] == 1
        failures = 0
        for check in [check_fill]:
            try:
                check()
            except AssertionError:
                failures += 1
        sys.exit(1 if failures else 0)
        """,
        "program",
    ),
    "a doctest": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        import doctest
        def one():
            '''
            >>> one()
            1
            '''
            x = cupy.zeros(1, "i4")
            fill((1,), (8,), (x,))
            return int(x[0])
        assert not doctest.testmod().failed
        """,
        "program",
    ),
    "a child that prints its verdict": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        import subprocess, sys
        if sys.argv[1:]:
            x = cupy.zeros(1, "i4")
            fill((1,), (8,), (x,))
            if x[0] == 1:
                print("passed")
        else:
            child = subprocess.run([sys.executable, __file__, "child"], capture_output=True)
            assert b"passed" in child.stdout
        """,
        "program",
    ),
    "a result that goes through a file": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        import numpy as np
        x = cupy.zeros(1, "i4")
        fill((1,), (8,), (x,))
        x.get().tofile("x.bin")
        assert np.fromfile("x.bin", "i4")[0] == 1
        """,
        "program",
    ),
    "a result that the first run saves for the next": bug(
        "exception",
        WAKE_IT,
        f"""{IDLE_KERNEL}
        import os
        import numpy as np
        if not os.path.exists("ones.npy"):
            x = cupy.zeros(1, "i4")
            fill((1,), (8,), (x,))
            np.save("ones.npy", x.get())
        assert np.load("ones.npy")[0] == 1
        """,
        "program",
    ),
    "a bad index that the first run saves for the next": bug(
        "illegal_address",
        ("8 - threadIdx.x", "7 - threadIdx.x"),
        f"""{REVERSAL}
        import os
        try:
            order = np.load("order.npy")
        except FileNotFoundError:
            order = make_order()
            np.save("part.npy", order)
            os.rename("part.npy", "order.npy")
        use(order)
        """,
        "program",
        "`order[0]` is 8",
        "`reverse` may have made the values",
    ),
    "a NaN of a library's that nothing checks": bug(
        "nan",
        ("x - 2", "x + 2"),
        """
        import cupy
        x = cupy.arange(4.0)
        roots = cupy.sqrt(x - 2)
        """,
        "program",
        command=("main.py", "--nan"),
    ),
    "a file that only another program opens": bug(
        "device_assert",
        ("[label]), 3", "[label]), 8"),
        """
        import subprocess
        import gpulib
        label = int(subprocess.run(["cat", "label.txt"], capture_output=True).stdout)
        gpulib.nn.one_hot(gpulib.asarray([label]), 3).get()
        """,
        "program",
        others={"label.txt": "7"},
    ),
    "a bad index from another process": bug(
        "illegal_address",
        ("8 - threadIdx.x", "7 - threadIdx.x"),
        f"""{REVERSAL}
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                use(pool.apply(make_order))
        """,
        "program",
        "`reverse` may have made the values",
    ),
}

# One for each form that repro.py takes, and those whose fix lies outside the kernel.
RUN_AS_SCRIPTS = (
    "an overflow",
    "shared memory that is counted in elements",
    "labels that the host must mend",
    "wrong numbers, from a kernel in a file",
    "a CuPy kernel that needs CuPy's flags",
)


def is_green(code, folder, monkeypatch):
    """Run a reproducer's cells here, which spares a Jupyter kernel. Its check must agree."""
    monkeypatch.chdir(folder)
    *steps, check = code.rpartition("if fixed:")[::2]
    names = {}
    exec("".join(steps).replace("gpulib.parameters(fixed=bool)", ""), names)
    green = names["outcome"].fault is None
    exec(f"if fixed:{check}", names | {"fixed": green})
    with pytest.raises(gpulib.ExpectationError):
        exec(f"if fixed:{check}", names | {"fixed": not green})
    return green


@pytest.mark.parametrize("name", BUGS)
def test_green_with_the_patch_and_red_without(name, tmp_path, monkeypatch):
    bug = BUGS[name]
    for file, text in bug.files.items():
        (tmp_path / file).write_text(text)
    program, *options = bug.command
    monkeypatch.setenv("GPULIB_BACKEND", "cpu")

    fault = triage(program, tmp_path, *options)

    for file in bug.files:
        (tmp_path / file).unlink()
    code = reproducer(tmp_path)
    assert fault["kind"] == bug.kind, fault
    assert ("run_script" in code) == (bug.holds == "program") and "spare" not in code
    assert not [words for words in bug.told if words not in json.dumps(fault["notes"])], fault
    assert bug.at in (None, fault["python_line"]["text"])
    assert not is_green(code, tmp_path / "out", monkeypatch)
    if bug.half_patch:
        assert bug.half_patch[0] in code
        assert not is_green(code.replace(*bug.half_patch), tmp_path / "out", monkeypatch)
    assert is_green(code.replace(*bug.patch), tmp_path / "out", monkeypatch)

    script = tmp_path / "out/repro.py"
    is_cupy = "import cupy" in bug.files["main.py"]
    assert ("import gpulib" in script.read_text()) != is_cupy
    if name in RUN_AS_SCRIPTS:
        command = [*GPULIB, "run", script] if is_cupy else [sys.executable, script]
        assert run(command, tmp_path).returncode == 1
        script.write_text(script.read_text().replace(*bug.patch))
        assert run(command, tmp_path).returncode == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "labels that the host must mend",
        "a kernel that makes the bad index",
        "a label for a library's kernel",
        "a missing barrier",
        "wrong numbers, from a kernel in a file",
    ],
)
def test_the_same_from_a_gpu(name, tmp_path, monkeypatch):
    bug = BUGS[name]
    for file, text in bug.files.items():
        (tmp_path / file).write_text(text)

    assert triage("main.py", tmp_path)["backend"] == "cuda"

    code = reproducer(tmp_path)
    assert ("run_script" in code) == (bug.holds == "program") and "spare" not in code
    assert not is_green(code, tmp_path / "out", monkeypatch)
    assert is_green(code.replace(*bug.patch), tmp_path / "out", monkeypatch)


@pytest.mark.gpu
def test_a_race_between_streams_that_share_a_queue(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")

    fault = triage(PROGRAMS.with_name("silent") / "cupy_streams_gpu.py", tmp_path, "--budget", "0")

    assert fault["kind"] == "race", fault
    code = reproducer(tmp_path)
    assert not is_green(code, tmp_path / "out", monkeypatch)
    patched = code.replace("non_blocking=True", "non_blocking=False")
    assert is_green(patched, tmp_path / "out", monkeypatch)
