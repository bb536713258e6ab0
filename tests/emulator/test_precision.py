"""Lost precision. The line that a fault names has the comment `here`."""

import re

import numpy as np
import pytest

import gpulib
from gpulib.faults import check_options
from gpulib.runtime.backend import get_backend

HEADERS = {
    "half": "#include <cuda_fp16.h>\n",
    "bfloat16": "#include <cuda_bf16.h>\n",
    "wmma": "#include <mma.h>\nusing namespace nvcuda::wmma;\n",
}
FINE = np.random.default_rng(0).random(4096).astype("f4") + 1
X = FINE.astype("f2").astype("f4")  # halves hold it exactly


def source_of(body, before=""):
    headers = "".join(text for word, text in HEADERS.items() if word in before + body)
    head = "__global__ void k(const float* x, float* y) {\n"
    head += "int t = threadIdx.x; [[maybe_unused]] float v = x[t];"
    return f"{headers}{before}\n{head}\n{body}\n}}"


@pytest.fixture
def run(emulator):
    """Launches 32 threads. Each has `v = x[t]`, and `x` is between 1 and 2."""
    backend = get_backend()

    def run(body, before="", x=X, y=None, blocks=1, **options):
        backend.begin(check_options(**{"precision": True} | options))
        y = gpulib.asarray(np.zeros(256, "f4")) if y is None else y
        gpulib.Kernel(source_of(body, before), "k")(blocks, 32, (gpulib.asarray(x), y))
        return backend.fault(), y

    yield run
    backend.begin(check_options())


def values_in(fault):
    """The element's index, its value and the exact one."""
    found = re.search(r"\[(\d+)\]` is (\S+), where exact arithmetic gives (\S+)\.\n", fault.message)
    return int(found[1]), float(found[2]), float(found[3])


HALF_SUM = """half s = 0;
for (int i = 0; i < 128; i++) s += half(x[32 * i + t]);  // here
"""
SUMS = X.astype("f8").reshape(128, 32).sum(0)
TF32 = """// wmma
fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b;
fragment<accumulator, 16, 16, 8, float> c;
fill_fragment(c, 0); load_matrix_sync(a, x, 8); load_matrix_sync(b, x + 128, 16);
mma_sync(c, a, b, c);  // here
store_matrix_sync(y, c, 16, mem_row_major);"""
WIDE = FINE.astype("f8")
HALF_PRODUCT = """// wmma
__shared__ __align__(32) half tile[256], sums[256];
for (int i = t; i < 256; i += 32) tile[i] = x[i];
__syncwarp();
fragment<matrix_a, 16, 16, 16, half, row_major> a;
fragment<matrix_b, 16, 16, 16, half, row_major> b;
fragment<accumulator, 16, 16, 16, half> c;
fill_fragment(c, 0); load_matrix_sync(a, tile, 16); load_matrix_sync(b, tile, 16);
for (int i = 0; i < 200; i++) mma_sync(c, a, b, c);  // here
store_matrix_sync(sums, c, 16, mem_row_major);
for (int i = t; i < 256; i += 32) y[i] = sums[i];"""
TILE = X[:256].astype("f8").reshape(16, 16)

# The body, words of the message, and the exact `y`.
LOSSES = {
    "a sum of halves": (HALF_SUM + "y[t] = s;", "16-bit sum, in float16", SUMS),
    "through a shuffle": (
        HALF_SUM + "y[t] = __shfl_xor_sync(~0, s, 1);",
        "16-bit sum",
        SUMS[np.arange(32) ^ 1],
    ),
    "through shared memory": (
        HALF_SUM + "__shared__ half all[32]; all[t] = s; __syncwarp(); y[t] = all[31 - t];",
        "16-bit sum",
        SUMS[::-1],
    ),
    "through local memory": (
        HALF_SUM + "half own[9] = {}; own[t % 9] = s; y[t] = own[(t + 9 * int(v)) % 9];",
        "16-bit sum",
        SUMS,
    ),
    "through a call": (HALF_SUM + "y[t] = negated(s);", "16-bit sum", -SUMS),
    "through a function": (HALF_SUM + "y[t] = expf(float(s) / 8);", "16-bit", np.exp(SUMS / 8)),
    "through an atomic": (HALF_SUM + "atomicAdd(y + t, s);", "16-bit sum", SUMS),
    "pairs of halves": (
        """half2 s = {0, 0};
        for (int i = 0; i < 128; i++) s += half2(x[32 * i + t], -x[32 * i + t]);  // here
        y[t] = s.x; y[32 + t] = s.y;""",
        "16-bit sum",
        np.append(SUMS, -SUMS),
    ),
    "a sum of bfloat16 that stalls": (
        """__nv_bfloat16 s = 0;
        for (int i = 0; i < 1000; i++) s += __nv_bfloat16(v / v);  // here
        y[t] = s;""",
        "16-bit sum, in bfloat16",
        np.full(32, 1000),
    ),
    **{
        f"atomics on {kind}": (
            f"""__shared__ {kind} s[2]; s[t % 2] = 0; __syncwarp();
            for (int i = 0; i < 100; i++) atomicAdd(s, {kind}(v / v));  // here
            __syncwarp(); y[t] = s[0];""",
            "16-bit sum",
            np.full(32, 3200),
        )
        for kind in ("half", "__nv_bfloat16")
    },
    "a tensor core's sum": (HALF_PRODUCT, "16-bit sum", 200 * (TILE @ TILE).ravel()),
    "cancellation": (
        """float a = v + 3000, square = a * a;
        y[t] = square - 6000 * a + 9e6f;  // here""",
        "cancellation",
        X.astype("f8") ** 2,
    ),
    "a logarithm near 1": (
        "float a = 1 + v * 1e-6f;\ny[t] = logf(a);  // here",
        "Most come from k.cu:4",
        np.log1p(X.astype("f8") * np.float32(1e-6)),
    ),
    "a flush": (
        """float small; asm("mul.ftz.f32 %0, %1, %1;" : "=f"(small) : "f"(v * 0x1p-66f));  // here
        y[t] = small * 0x1p100f;""",
        "flush to zero",
        X.astype("f8") ** 2 * 2.0**-32,
    ),
    "a half that underflows": (
        "half small = v * 0x1p-27f;  // here\ny[t] = float(small) * 0x1p27f;",
        "flush to zero",
        X,
    ),
}
NEGATED = "__device__ __noinline__ float negated(float a) { return -a; }"


def marked(body, before=""):
    lines = enumerate(source_of(body, before).split("\n"), 1)
    return next(number for number, text in lines if "// here" in text)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_has_its_line_and_both_values(run, name):
    body, words, exact = LOSSES[name]
    fault, y = run(body, NEGATED)
    assert fault.kind == "precision" and words in fault.message
    assert fault.cuda_line.number == marked(body, NEGATED)
    index, value, told = values_in(fault)
    assert told == pytest.approx(exact[index], rel=2e-5)
    get_backend().reset()
    assert value == pytest.approx(run(body, NEGATED, precision=False)[1].get()[index], rel=1e-6)


def test_tf32_inputs(run):
    fault, _ = run(TF32, x=FINE)
    assert fault.cuda_line.number == marked(TF32) and "TF32 inputs" in fault.message
    index, _, told = values_in(fault)
    exact = WIDE[:128].reshape(16, 8) @ WIDE[128:256].reshape(8, 16)
    assert told == pytest.approx(exact.flat[index], rel=1e-6)


def test_an_approximate_function_is_held_to_what_hardware_may_give(run):
    fault, _ = run("y[t] = __sinf(v * 8192);")
    assert "`sin.approx` is" in fault.message and "a GPU may be as far off as" in fault.message


FUNCTIONS = """expf exp2f exp10f expm1f logf log2f log10f log1pf sinf cosf tanf tanhf sinhf coshf
atanf asinhf erff erfcf cbrtf rsqrtf lgammaf tgammaf normcdff sinpif exp log sin tanh erf"""
CORRECT = {
    "a wide sum of halves": HALF_SUM.replace("half s", "float s").replace("half(", "float(")
    + "((half*)y)[t] = s;",
    "a short sum of halves": HALF_SUM.replace("128", "8") + "((half*)y)[t] = s;",
    "halves on the way to a float": "y[t] = half(v / 3) * half(v / 7) + half(v / 9);",
    "a compensated sum": """float s = 0, c = 0;
        for (int i = 0; i < 4096; i++) { float a = x[i] / 3 - c, n = s + a; c = n - s - a; s = n; }
        y[t] = s;""",
    "a sum that is thrown away": HALF_SUM + "y[t] = s > half(0) ? v : float(s);",
    "a tail that underflows": "((half*)y)[t] = __expf(-t * v);",
    "rounding to a whole number": "y[t] = v / 3 * 100 + 12582912.f - 12582912.f + rintf(v / 3);",
    "directed rounding": "y[t] = __fma_rd(v, 1 / 3., __dmul_ru(v, 0.1)) + __fadd_rz(v, 0.1f);",
    "fast functions": "y[t] = __expf(v) + __logf(v + 1) + __sinf(v) + __fdividef(1, v);",
    "maths": "".join(
        f"y[t] += {name}({'1.0 * ' * (name in ('exp', 'log', 'sin', 'tanh', 'erf'))}v / 3 + 2);"
        for name in FUNCTIONS.split()
    )
    + "y[t] += powf(v / 3, v) + fmodf(v * 77, v / 3 + 5);",
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_not_nagged(run, name):
    assert run(CORRECT[name])[0] is None
    assert "precision" in get_backend().checked().checks


def test_an_error_lasts_until_the_host_overwrites_it(run):
    _, y = run("y[t] = v / 3 + 4096;")
    for kept in (y, gpulib.asarray(y.get())):
        fault, _ = run("y[t] -= 4096;", y=kept)
        assert bool(fault) == (kept is y)
        get_backend().reset()
    get_backend().upload(y.ptr, X[:256].view("u1"))
    assert run("y[t] *= 2;", y=y)[0] is None


def test_an_allowed_loss_is_a_warning_with_the_error_of_each_line(run):
    fault, _ = run(HALF_SUM + "y[t] = s;", allow="precision")
    (warning,) = get_backend().checked().warnings
    assert fault is None and warning.errors[0][0] == warning.cuda_line
    assert 1e-3 < warning.errors[0][1] < 1e-2


def test_an_error_far_into_a_large_array(run):
    far = "y[(t % 2 ? 1 << 19 : 5000) + t * 999]"
    _, y = run(f"{far} = v / 3 + 4096;", y=gpulib.asarray(np.zeros(1 << 20, "f4")))
    index, _, told = values_in(run(f"if (t % 2) {far} -= 4096;", y=y)[0])
    assert told == pytest.approx(X[(index - (1 << 19)) // 999] / 3)


def test_a_line_of_an_earlier_kernel_is_named(run):
    body = HALF_SUM + "((half*)y)[t] = s;"
    fault, y = run(body)
    assert fault is None  # for an array of halves, that is little
    widen = "__global__ void widen(void* a, float* b) { b[threadIdx.x] = ((half*)a)[threadIdx.x]; }"
    gpulib.Kernel(HEADERS["half"] + widen, "widen")(1, 32, (y, gpulib.empty(32, "f4")))
    fault = get_backend().fault()
    assert (fault.kernel, fault.cuda_line.number) == ("k", marked(body))
    assert "s += half" in fault.cuda_line.text and "the later kernel `widen`" in fault.message
