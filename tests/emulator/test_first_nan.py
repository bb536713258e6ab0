"""The first NaN, and division by zero. Comments mark the lines that a fault names."""

from typing import NamedTuple

import numpy as np
import pytest

import gpulib
from gpulib.emulator.checks.nan import origins
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend

INF, NAN = float("inf"), float("nan")
HEADERS = {
    "half": "#include <cuda_fp16.h>\n",
    "bfloat16": "#include <cuda_bf16.h>\n",
    "wmma": "#include <mma.h>\nusing namespace nvcuda::wmma;\n",
}


class Case(NamedTuple):
    """Thread `t` of 32 has `v = x[t]`, which is 1 but where `inputs` says otherwise."""

    body: str
    inputs: dict
    thread: int | None = None  # that is blamed
    words: str = ""
    before: str = ""

    @property
    def source(self):
        headers = "".join(text for word, text in HEADERS.items() if word in self.body)
        return (
            f"{headers}{self.before}\n__global__ void k(const float* x, float* y) {{\n"
            f"int t = threadIdx.x; float v = x[t];\n{self.body}\n}}"
        )

    def line(self, mark):
        lines = enumerate(self.source.split("\n"), 1)
        return next((number for number, text in lines if mark in text), None)


@pytest.fixture
def run(emulator):
    backend = get_backend()

    def run(case, **options):
        x = np.ones(512, "f4")
        x[list(case.inputs)] = list(case.inputs.values())
        backend.begin(check_options(**options))
        y = gpulib.asarray(np.zeros(512, "f4"))
        gpulib.Kernel(case.source, "k")(1, 32, (gpulib.asarray(x), y))
        return backend.fault(), y

    yield run
    backend.begin(check_options())


def product(accumulator, output):
    return f"""// wmma
    y[256 + t] = v;
    __shared__ __align__(32) half tile[256];
    for (int i = t; i < 256; i += 32)
      tile[i] = x[i];  // CONVERTS
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, {accumulator}> c;
    fill_fragment(c, 0);
    load_matrix_sync(a, tile, 16);
    load_matrix_sync(b, tile, 16);
    mma_sync(c, a, b, c);  // MULTIPLIES
    {output}
    store_matrix_sync(({accumulator}*)y, c, 16, mem_row_major);"""


NANS = {
    "softmax": Case(
        "float e = expf(v);  // INFINITE\nfloat s = e + 1;\ny[t] = e / s;  // GUILTY",
        {5: 100},
        5,
        "`expf(100)` overflowed float32",
    ),
    "zero by zero": Case("y[t] = v / x[t + 32];  // GUILTY", {3: 0, 35: 0}, 3, "`0 / 0`"),
    "sqrtf": Case("float r = sqrtf(v);  // GUILTY\ny[t] = r + 1;", {9: -4}, 9, "`sqrtf(-4)`"),
    "logf": Case("float r = logf(v);  // GUILTY\ny[t] = 2 * r;", {9: -4}, 9, "`logf(-4)`"),
    "powf": Case("y[t] = powf(v, x[32]);  // GUILTY", {2: -8, 32: 0.5}, 2, "`powf(-8, 0.5)`"),
    "fmodf": Case("y[t] = fmodf(x[32], v);  // GUILTY", {2: 0}, 2, "`fmodf(1, 0)`"),
    "acos": Case("double r = acos((double)v);  // GUILTY\ny[t] = r;", {1: 2}, 1, "`acos(2)`"),
    "just past 1": Case("y[t] = acosf(v);  // GUILTY", {1: 1 + 2**-23}, 1, "`acosf(1.0000001)`"),
    "entropy": Case(
        "float l = logf(v);  // INFINITE\ny[t] = v * l;  // GUILTY", {7: 0}, 7, "`logf(0)`"
    ),
    "infinite input": Case("y[t] = v - x[32];  // GUILTY", {4: -INF, 32: -INF}, 4, "an input"),
    "after a discarded one": Case(
        "float r = sqrtf(-v);\nr = r == r ? r : 0;\nfloat q = r / x[t + 32];  // GUILTY\ny[t] = q;",
        {40: 0},
        8,
    ),
    "beside an input": Case("y[t] = sqrtf(v);  // GUILTY", {0: NAN, 6: -1}, 6),
    "shuffled": Case(
        "float r = sqrtf(v);  // GUILTY\n"
        "for (int d = 16; d; d /= 2) r += __shfl_down_sync(~0u, r, d);\nif (!t) y[0] = r;",
        {21: -1},
        21,
    ),
    "shared": Case(
        "__shared__ float s[32];\ns[t] = sqrtf(v);  // GUILTY\n__syncthreads();\n"
        "if (!t) y[0] = s[30];",
        {4: -1, 30: -1},
        30,
    ),
    "local": Case(
        "float a[8];\nfor (int i = 0; i < 8; i++) a[i] = sqrtf(x[t + 32 * i]);  // GUILTY\n"
        "y[t] = a[(int)(v * v)];",
        {2: -1, 35: -1},
        3,
    ),
    "real call": Case(
        "y[t] = pass(root(v));",
        {3: -1},
        3,
        before="__device__ __noinline__ float root(float a) { return sqrtf(a); }  // GUILTY\n"
        "__device__ __noinline__ float pass(float a) { return -a; }",
    ),
    "vector": Case(
        "float r = sqrtf(v);  // GUILTY\n((float4*)y)[t] = make_float4(v, v, r, v);", {3: -1}, 3
    ),
    "as bits": Case("((int*)y)[t] = __float_as_int(sqrtf(v)) & 0x7fffffff;  // GUILTY", {3: -1}, 3),
    "added atomically": Case("float r = sqrtf(v);  // GUILTY\natomicAdd(y, r);", {11: -1}, 11),
    "made by an atomic": Case("atomicAdd(y, v);  // GUILTY", {2: INF, 9: -INF}, 2, "atomic sum"),
    "overflowed by an atomic": Case(
        "atomicAdd(y + 99, v);  // INFINITE\n__syncthreads();\ny[t] = 0 * y[99];  // GUILTY",
        {2: 3e38, 9: 3e38},
        0,
        "overflowed float32",
    ),
    "both infinities": Case("atomicAdd(y, v);  // GUILTY", {2: -INF, 9: INF}, 2, "inf and -inf"),
    "shared atomic": Case(
        "__shared__ float s;\nif (!t) s = 0;\n__syncthreads();\nfloat r = sqrtf(v);  // GUILTY\n"
        "atomicAdd(&s, r);\n__syncthreads();\nif (!t) y[0] = s;",
        {11: -1},
        11,
    ),
    "half": Case(
        "half h = v;\nhalf big = h * h;  // INFINITE\n((half*)y)[t] = big / big;  // GUILTY",
        {6: 300},
        6,
        "`300 * 300` overflowed float16",
    ),
    "hexp": Case(
        "half e = hexp((half)v);  // INFINITE\ny[t] = e / e;  // GUILTY", {6: 12}, 6, "`inf / inf`"
    ),
    "half2": Case(
        "half2 h = __floats2half2_rn(1, v);  // INFINITE\n"
        "((half2*)y)[t] = __hsub2(h, h);  // GUILTY",
        {6: 70000},
        6,
        "converting 70000 overflowed float16",
    ),
    "bfloat16": Case(
        "float r = sqrtf(v);  // GUILTY\n__nv_bfloat16 b = r;\ny[t] = (float)(b + b);", {6: -1}, 6
    ),
    "tensor cores": Case(
        product("float", "").replace("CONVERTS", "INFINITE").replace("MULTIPLIES", "GUILTY"),
        {1: 1e6, 16: 0},
        0,
        "tensor-core product",
    ),
    "half accumulator": Case(
        product("half", "c.x[0] = c.x[0] / c.x[1];  // GUILTY").replace("MULTIPLIES", "INFINITE"),
        dict.fromkeys(range(256), 100),
        0,
        "overflowed float16",
    ),
    "through tensor cores": Case(
        product("float", "").replace("x[i];  // CONVERTS", "sqrtf(x[i]);  // GUILTY"), {50: -1}, 18
    ),
}

NO_NANS = {
    "masked": Case("y[t] = expf((t > 9 ? __int_as_float(0xff800000) : v) - x[32]);", {}),
    "input": Case("y[t] = logf(v) + expf(v) + powf(v, v) + sqrtf(v);", {3: NAN}),
    "selected away": Case("float r = v / x[t + 32];\ny[t] = v > 0 ? r : 0;", {3: 0, 35: 0}),
    "dropped by fmaxf": Case("y[t] = fmaxf(sqrtf(v), 0);", {3: -1}),
    "input in its place": Case(
        "float r = sqrtf(v);\ny[t] = r == r ? r : x[t + 32];", {3: -1, 35: NAN}
    ),
    "another lane's": Case("y[t] = __shfl_sync(~0u, sqrtf(v), 0);", {0: NAN, 3: -1}),
    "overwritten": Case(
        "volatile __shared__ float s[32];\ns[t] = sqrtf(v);\ns[t] = x[t + 32];\ny[t] = s[t];",
        {3: -1, 35: NAN},
    ),
    "other half": Case(
        "half2 h = __floats2half2_rn(v, sqrtf(v));\n((half*)y)[t] = __hmul2(h, h).x;", {3: -1}
    ),
    "written on purpose": Case('y[t] = v < 0 ? nanf("") : __int_as_float(0x7fffffff);', {3: -1}),
    "only infinite": Case("y[t] = expf(v) + logf(x[t + 32]);", {3: 100, 36: 0}),
    "input to tensor cores": Case(product("float", ""), {50: NAN}),
}


@pytest.mark.parametrize("case", NANS.values(), ids=NANS)
def test_a_nan_is_put_down_to_where_it_was_made(run, case):
    fault, _ = run(case, nan=True)
    assert fault.kind == "nan", fault
    assert (fault.cuda_line.number, fault.thread[0]) == (case.line("GUILTY"), case.thread), fault
    assert (fault.other_line and fault.other_line.number) == case.line("INFINITE"), fault
    assert case.words in fault.message and fault.argument == "y"


@pytest.mark.parametrize("case", NO_NANS.values(), ids=NO_NANS)
def test_no_alarm(run, case):
    assert run(case, nan=True)[0] is None
    assert "nan" in get_backend().checked().checks


def test_nans_are_looked_for_only_when_asked_and_can_be_allowed(run):
    fault, y = run(NANS["softmax"])
    assert fault is None and "nan" not in get_backend().checked().checks
    fault, allowed = run(NANS["softmax"], nan=True, allow="nan")
    assert fault is None and [each.kind for each in get_backend().checked().warnings] == ["nan"]
    np.testing.assert_array_equal(allowed.get(), y.get())


def test_an_overflow_in_an_earlier_launch_is_named(run):
    first = Case("y[t] = expf(v);  // INFINITE", {5: 100})
    _, y = run(first, nan=True)
    gpulib.Kernel("__global__ void later(float* y) { y[threadIdx.x] *= 0; }", "later")(1, 32, (y,))
    fault = get_backend().fault()
    assert (fault.kernel, fault.thread[0], fault.other_line) == ("later", 5, None)
    assert f"k.cu:{first.line('INFINITE')} in an earlier launch, of `k`" in fault.message


def test_origins_of_discarded_nans_are_dropped_and_the_one_in_use_is_kept(run, monkeypatch):
    sizes, keep_only = [], origins.Origins.keep_only

    def noting_size(self, tags):
        keep_only(self, tags)
        sizes.append(len(self.by_number))

    monkeypatch.setattr(origins.Origins, "keep_only", noting_size)
    monkeypatch.setattr(origins.Origins, "is_crowded", property(lambda o: len(o.by_number) > 20))
    body = """float e = expf(v);  // INFINITE
    float r = e * x[32];  // GUILTY
    for (int i = 0; i < 99; i++) r += fmaxf(sqrtf(-x[64 + i]), 0);
    y[t] = r;"""
    case = Case(body, {5: 100, 32: 0})
    fault, _ = run(case, nan=True)
    assert sizes and max(sizes) < 20
    assert fault.cuda_line.number == case.line("GUILTY")
    assert fault.other_line.number == case.line("INFINITE")


ZERO = {3: 0}
DIVISIONS = {
    "stored": Case("int q = 7 / (int)v;  // GUILTY\ny[t] = q;  // USE", ZERO, 3, "`7 / 0`"),
    "an address": Case("int i = t % (int)v;  // GUILTY\ny[t] = x[i];  // USE", ZERO, 3, "`3 % 0`"),
    "a branch": Case("if (t / (unsigned)v > 2) y[t] = 1;  // GUILTY", ZERO, 3, "a branch"),
    "a remainder beside a quotient": Case(
        "int n = v, q = t / n, r = t % n;  // GUILTY\ny[t] = r + (n ? q : 0);  // USE", ZERO, 3
    ),
    "64 bits": Case("y[t] = (1LL << 40) / (long long)v;  // GUILTY", ZERO, 3, "1099511627776"),
    "64 bits on a line of its own": Case(
        "long long n = v, a = x[t + 32];\nlong long q = a / n;  // GUILTY\ny[t] = q;  // USE",
        ZERO,
        3,
    ),
    "shared": Case(
        "__shared__ int s[32];\ns[t] = 7 / (int)v;  // GUILTY\n__syncthreads();\n"
        "y[t] = s[31 - t];  // USE",
        ZERO,
        3,
    ),
    "real call": Case(
        "y[t] = share(7, v);  // USE",
        ZERO,
        3,
        before="__device__ __noinline__ int share(int a, int b) { return a / b; }  // GUILTY",
    ),
}
NO_DIVISIONS = {
    "guarded": Case("int n = v;\ny[t] = n ? 7 / n : 0;", ZERO),
    "selected away": Case(
        'int q, n = v;\nasm volatile("div.s32 %0, 7, %1;" : "=r"(q) : "r"(n));\ny[t] = n ? q : 0;',
        ZERO,
    ),
    "of floats": Case("y[t] = 7 / v;", ZERO),
}


@pytest.mark.parametrize("case", DIVISIONS.values(), ids=DIVISIONS)
def test_a_used_division_by_zero_is_a_fault(run, case):
    fault, _ = run(case)
    assert fault.kind == "division_by_zero", fault
    assert (fault.cuda_line.number, fault.thread[0]) == (case.line("GUILTY"), case.thread), fault
    assert (fault.other_line and fault.other_line.number) == case.line("USE"), fault
    assert case.words in fault.message


@pytest.mark.parametrize("case", NO_DIVISIONS.values(), ids=NO_DIVISIONS)
def test_an_unused_one_is_not(run, case):
    assert run(case)[0] is None


def test_an_allowed_division_by_zero_sets_every_bit_as_hardware_does(run):
    fault, y = run(DIVISIONS["stored"], allow="division_by_zero")
    assert fault is None and y.get()[:5].tolist() == [7, 7, 7, -1, 7]
    assert [each.kind for each in get_backend().checked().warnings] == ["division_by_zero"]
