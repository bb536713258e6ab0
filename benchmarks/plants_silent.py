"""Planted faults that raise no error on a GPU, each kind with correct kernels that look like it."""

import numpy as np
from plant import Plant, kernel


def on_grid(*statements, before=""):
    """Thread `t` of block `b`, which is thread `i` of the grid, works on zeroed arrays."""
    start = "int t = threadIdx.x, b = blockIdx.x, i = b * blockDim.x + t;\n"
    return kernel("int* x, int* y, int* flag", start + "\n".join(statements), before)


def zeroed(lib):
    return tuple(lib.array(np.zeros(n, "i4")) for n in (4096, 4096, 8))


def same_array_twice(lib):
    x = lib.array(np.arange(256, dtype="f4"))
    return x, x


def wait_until(condition):
    """Bounded, so that no tool can hang a GPU by running the blocks one after another."""
    return f"for (int k = 0; k < 1000000 && !({condition}); k++) {{}}"


def handoff(fence, publish, wait):
    """Block 0 writes `x` and raises a flag. Block 1 waits for the flag and reads `x`."""
    return on_grid(
        f"if (b == 0) {{ x[0] = 42; {fence} {publish} }}",
        f"else {{ {wait_until(wait)} {fence} y[0] = x[0]; }}",
        before=ATOMIC_REF,
    )


def locked(after_taking, before_giving):
    return on_grid(
        f"while (atomicCAS(flag, 0, 1)) {{}} {after_taking}",
        "*(volatile int*)x = *(volatile int*)x + 1;",
        f"{before_giving} atomicExch(flag, 0);",
    )


def last_block(fence):
    """Each block leaves its part, and the last one to do so adds them up."""
    return on_grid(
        f"x[b] = b; {fence}",
        f"if (atomicAdd(flag, 1) == gridDim.x - 1) {{ {fence}",
        "    for (int k = 0; k < gridDim.x; k++) y[0] += ((volatile int*)x)[k]; }",
    )


def grid_barrier(fence):
    return on_grid(
        "x[i] = i; __syncthreads();",
        f"if (t == 0) {{ {fence} atomicAdd(flag, 1);",
        wait_until("atomicAdd(flag, 0) == gridDim.x"),
        f"    {fence} }}",
        "__syncthreads(); y[i] = x[(i + 32) % (gridDim.x * blockDim.x)];",
    )


def on_numbers(formula, *pairs, ctype="float", dtype="f4"):
    """A kernel whose thread `t` works out `formula` from the pair `a`, `b`, and its arguments."""
    source = kernel(
        f"const {ctype}* first, const {ctype}* second, {ctype}* y",
        f"int t = threadIdx.x;\n{ctype} a = first[t], b = second[t];\ny[t] = {formula};",
        "#include <cuda_fp16.h>",
    )
    first, second = np.array(pairs, dtype).T.copy()

    def arguments(lib):
        return lib.array(first), lib.array(second), lib.empty(len(pairs), dtype)

    return source, arguments, len(pairs)


def on_integers(formula, *pairs):
    return on_numbers(formula, *pairs, ctype="int", dtype="i4")


def output(size):
    return lambda lib: (np.int32(size), lib.empty(size))


FENCE, BLOCK_FENCE = "__threadfence();", "__threadfence_block();"
RAISE, POLL = "atomicExch(flag, 1);", "atomicAdd(flag, 0)"
ATOMIC_REF = "#include <cuda/atomic>\n"
ATOMIC_REF += "using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;"
GROUPS = "#include <cooperative_groups.h>"
SHIFT = kernel("const float* x, float* y", "int t = threadIdx.x;\ny[t] = x[t + 1];")
DOUBLE = kernel("const float* x, float* y", "int t = threadIdx.x;\ny[t] = 2 * x[t];")
CAS_LOOP = on_grid(
    "int seen = *x, expected;",
    "do { expected = seen; seen = atomicCAS(x, expected, max(expected, i)); }",
    "while (seen != expected);",
)
LOOK_BACK = on_grid(
    "int total = b + 1;",
    f"if (b) {{ {wait_until('atomicAdd(y + b - 1, 0)')}",
    f"    {FENCE} total += ((volatile int*)x)[b - 1]; }}",
    f"x[b] = total; {FENCE} atomicExch(y + b, 1);",
)
FILL = "int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
GUARDED = kernel("int n, float* y", FILL + "if (i < n) y[i] = 1;")
SOFTMAX = "expf(a) / (expf(a) + expf(b))"
STABLE_SOFTMAX = "expf(a - fmaxf(a, b)) / (expf(a - fmaxf(a, b)) + expf(b - fmaxf(a, b)))"

RACE, NAN, DIVISION, UNWRITTEN = "race", "nan", "division_by_zero", "uninitialized_read"

# fmt: off
GLOBAL_RACES = [
    Plant("Lost update between warps", RACE, on_grid("if (t % 32 == 0) x[0] += 1;"), zeroed, 64),
    Plant("Lost update between blocks", RACE, on_grid("x[t] += 1;"), zeroed, 32, 2),
    Plant("Histogram without atomics", RACE, on_grid("y[x[i] & 15]++;"), zeroed, 64, 4),
    Plant("Two blocks store different values", RACE, on_grid("x[0] = b;"), zeroed, 1, 2),
    Plant("First and last of 2,000 blocks", RACE,
          on_grid("if (t == 0) x[b % 1999] = b;"), zeroed, 128, 2000),
    Plant("Stencil in place", RACE, on_grid("x[i + 1] = x[i] + x[i + 2] + i;"), zeroed, 64, 2),
    Plant("Input and output are one array", RACE, SHIFT, same_array_twice, 128),
    Plant("`__syncthreads` as a barrier for the grid", RACE,
          on_grid("x[i] = i; __syncthreads(); y[i] = x[127 - i];"), zeroed, 64, 2),
    Plant("One block zeroes what the others add to", RACE,
          on_grid("if (i == 0) x[0] = 0;", "__syncthreads(); atomicAdd(x, 1);"), zeroed, 32, 2),
    Plant("Total read while others still add", RACE,
          on_grid("atomicAdd(x, 1); __syncthreads(); y[i] = x[0];"), zeroed, 32, 2),
    Plant("`atomicAdd_block` between blocks", RACE,
          on_grid("atomicAdd_block(x, 1);"), zeroed, 32, 2),
    Plant("Flag without a fence", RACE, handoff("", RAISE, POLL), zeroed, 1, 2),
    Plant("Flag with `__threadfence_block`", RACE, handoff(BLOCK_FENCE, RAISE, POLL), zeroed, 1, 2),
    Plant("`volatile` flag alone", RACE,
          handoff("", "*(volatile int*)flag = 1;", "*(volatile int*)flag"), zeroed, 1, 2),
    Plant("Lock without a fence after taking it", RACE, locked("", FENCE), zeroed, 1, 4),
    Plant("Lock without a fence before giving it up", RACE, locked(FENCE, ""), zeroed, 1, 4),
    Plant("Last-block sum without a fence", RACE, last_block(""), zeroed, 1, 8),
    Plant("Barrier of atomics without a fence", RACE, grid_barrier(""), zeroed, 32, 4),
    Plant("Correct: histogram with atomics", None,
          on_grid("atomicAdd(y + (x[i] & 15), 1);"), zeroed, 64, 4),
    Plant("Correct: all store the same value", None, on_grid("*flag = 1;"), zeroed, 64, 4),
    Plant("Correct: neighbouring bytes", None,
          on_grid("((char*)x)[t * gridDim.x + b] = i;"), zeroed, 32, 4),
    Plant("Correct: elementwise in place", None, DOUBLE, same_array_twice, 128),
    Plant("Correct: exchange within a block", None,
          on_grid("x[i] = i; __syncthreads(); y[i] = x[i ^ 63];"), zeroed, 64, 2),
    Plant("Correct: `atomicAdd_block` within a block", None,
          on_grid("atomicAdd_block(x + b, 1);"), zeroed, 64, 2),
    Plant("Correct: flag after a fence", None, handoff(FENCE, RAISE, POLL), zeroed, 1, 2),
    Plant("Correct: release and acquire", None,
          handoff("", "Flag(*flag).store(1, cuda::memory_order_release);",
                  "Flag(*flag).load(cuda::memory_order_acquire)"), zeroed, 1, 2),
    Plant("Correct: lock with both fences", None, locked(FENCE, FENCE), zeroed, 1, 4),
    Plant("Correct: fenced last-block sum", None, last_block(FENCE), zeroed, 1, 8),
    Plant("Correct: scan that looks back", None, LOOK_BACK, zeroed, 1, 4),
    Plant("Correct: a read that seeds a CAS loop", None, CAS_LOOP, zeroed, 32, 2),
    Plant("Correct: fenced barrier of atomics", None, grid_barrier(FENCE), zeroed, 32, 4),
    Plant("Correct: `grid.sync()`", None,
          on_grid("x[i] = i; cooperative_groups::this_grid().sync(); y[i] = x[127 - i];",
                  before=GROUPS), zeroed, 64, 2, cooperative=True),
]

WRONG_NUMBERS = [
    Plant("Softmax overflows", NAN, *on_numbers(SOFTMAX, (1, 2), (100, 2))),
    Plant("Softmax of a row that is all masked", NAN,
          *on_numbers(STABLE_SOFTMAX, (1, 2), (-np.inf, -np.inf))),
    Plant("Mean of nothing", NAN, *on_numbers("a / b", (6, 3), (0, 0))),
    Plant("Root of a variance just below zero", NAN,
          *on_numbers("sqrtf(a - b * b)", (5, 2), (0.01, 0.1000001))),
    Plant("Entropy of a zero probability", NAN, *on_numbers("a * logf(b)", (0.5, 0.5), (0, 0))),
    Plant("Half precision overflows", NAN,
          *on_numbers("__hdiv(__hmul(a, a), __hmul(b, b))", (3, 4), (300, 400),
                      ctype="half", dtype="f2")),
    Plant("Integer division by zero", DIVISION, *on_integers("a / b", (6, 3), (1, 0))),
    Plant("Remainder by zero as an index", DIVISION,
          *on_integers("first[a % b & 1]", (6, 3), (1, 0))),
    Plant("Grid rounded down leaves a tail", UNWRITTEN, GUARDED, output(100), 32, 3,
          copies_back=True),
    Plant("A branch that stores nothing", UNWRITTEN,
          kernel("int n, float* y", FILL + "if (i % 7) y[i] = 1;"), output(64), 64,
          copies_back=True),
    Plant("Sum into memory that was not zeroed", UNWRITTEN,
          kernel("int n, float* y", "atomicAdd(y, n);"), output(1), 32),
    Plant("Correct: softmax with a masked entry", None,
          *on_numbers(STABLE_SOFTMAX, (100, 2), (-np.inf, 2))),
    Plant("Correct: a NaN that is discarded", None,
          *on_numbers("fmaxf(a / b, 0)", (6, 3), (0, 0))),
    Plant("Correct: a NaN that came in", None, *on_numbers("a + b", (1, 2), (np.nan, 2))),
    Plant("Correct: a sigmoid through infinity", None,
          *on_numbers("a / (1 + expf(-b))", (1, 2), (1, -200))),
    Plant("Correct: a guarded division", None, *on_integers("b ? a / b : 0", (6, 3), (1, 0))),
    Plant("Correct: grid rounded up", None, GUARDED, output(100), 32, 4, copies_back=True),
]
# fmt: on
