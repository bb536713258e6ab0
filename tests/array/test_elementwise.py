import operator

import numpy as np
import pytest
from array_cases import DTYPES, assert_same, edges, sample, views
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpulib

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on overflow

MATHS = "exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh"
TYPES_TRIED = {
    f"{MATHS} tanh sqrt rint floor ceil trunc isnan isinf isfinite": "float32",
    "subtract multiply divide square positive reciprocal minimum sign negative": "float32",
    "absolute maximum power floor_divide remainder": "float32 int32",
    "equal not_equal less less_equal greater greater_equal logical_and logical_not": "float32",
    "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift multiply": "int8",
    "floor_divide remainder right_shift negative sign": "uint8",
    "floor_divide remainder floor power left_shift": "int64",
    "add multiply invert logical_or logical_xor absolute": "bool",
    "add divide tanh": "float16",
    "exp log power floor_divide": "float64",
    "sqrt divide": "int16",
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(n, t) for names, types in TYPES_TRIED.items() for n in names.split() for t in types.split()],
)
def test_function_matches_numpy_on_every_pair_of_edge_values(name, dtype):
    operands = [edges(dtype)[:, None], edges(dtype)][: getattr(np, name).nin]
    if name == "power" and "int" in dtype:
        operands[1] = operands[1][operands[1] >= 0]
    ulps = 8 if name in f"{MATHS} tanh power".split() else 0
    actual = getattr(gpulib, name)(*map(gpulib.asarray, operands))
    assert_same(actual, getattr(np, name)(*operands), ulps)


@given(st.data(), hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=5))
def test_strided_operands_broadcast(data, shapes):
    (a, x), (b, y) = (data.draw(views("float32", shape)) for shape in shapes.input_shapes)
    assert_same(x - y, a - b)


def test_more_axes_than_the_shared_kernel_takes():
    a, b = sample((2, 1, 3, 1, 2, 1), "float32"), sample((2, 1, 2, 1, 3), "float32")
    assert_same(gpulib.asarray(a) - gpulib.asarray(b), a - b)


@given(st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_two_types_promote(left, right):
    a, b = edges(left)[:, None], edges(right)
    assert_same(gpulib.asarray(a) + gpulib.asarray(b), a + b)


def test_every_result_type_is_numpys():
    numbers = [True, 2, 2.5, np.float32(2), np.int64(2), np.float64(2)]
    for dtype in DTYPES:
        a = np.empty(0, dtype)
        for b in [*numbers, *(np.empty(0, other) for other in DTYPES)]:
            x, y = gpulib.asarray(a), gpulib.asarray(b) if np.ndim(b) else b
            for apply in (operator.mul, operator.truediv, operator.lt):
                assert apply(x, y).dtype == apply(a, b).dtype
                assert apply(y, x).dtype == apply(b, a).dtype


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (2 - x) * 0.1,
        lambda x: np.float64(0.1) * x,
        lambda x: 3 / abs(-x) ** 2,
        lambda x: (x // 3) + x % 3,
        lambda x: ~(x > 0) | (x == 1),
        lambda x: x.clip(-3, 10),
        lambda x: x.round() + x.round(1) + x.round(-1),
        lambda x: np.sum(x) + np.max(x, axis=0),
        lambda x: (x.astype("int8") < 300) & (x.astype("int8") != -300),
        lambda x: x.astype("int8").clip(-1000, 5),
    ],
)
def test_operators_and_numbers(expression):
    a = sample(9, "float32")
    assert_same(expression(gpulib.asarray(a)), expression(a), ulps=2)


def test_int64_and_uint64_compare_exactly():
    a, b = edges("int64")[:, None], np.array([0, 2**63 - 1, 2**63, 2**64 - 1], "uint64")
    assert_same(gpulib.asarray(a) >= gpulib.asarray(b), a >= b)


def test_where_promotes_its_choices_alone():
    a = sample((3, 4), "float32")
    x = gpulib.asarray(a)
    assert_same(gpulib.where(x > 0, x[0], 0), np.where(a > 0, a[0], 0))
    assert_same(gpulib.where(x, 1, 2.5), np.where(a, 1, 2.5))


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float64", "float16", "int16", "bool", "float16", "uint64"),
        ("int64", "uint8", "float32", "int32", "int8", "float64"),
    ],
)
def test_conversions(dtypes):
    a = np.array([0, 1, 1 + 2**-11 + 2**-30, -2.75, 300.5, -129, 0.25]).astype(dtypes[0])
    x = gpulib.asarray(a)
    for dtype in dtypes[1:]:
        a, x = a.astype(dtype), x.astype(dtype)
        assert_same(x, a)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_large_arrays_in_vectors_and_out_of_them(dtype):
    a = sample((260, 144), dtype)
    x = gpulib.asarray(a)
    for left, right in [
        (..., ...),
        (..., 0),
        (..., np.s_[:, :1]),
        (np.s_[:, 16:], np.s_[::-1, :128]),
        (np.s_[:, 1:129], np.s_[:, :128]),  # off the alignment
        (np.s_[:, :141], np.s_[:, :141]),  # a ragged row
    ]:
        assert_same(x[left] - x[right], a[left] - a[right])


@pytest.mark.parametrize(
    ("target", "source"),
    [(np.s_[1:], np.s_[:-1]), (..., np.s_[::-1]), (..., 0), (..., ...), (np.s_[::2], np.s_[1::2])],
)
def test_writing_in_place_reads_the_old_values(target, source):
    a = sample((40, 30), "float32")
    x = gpulib.asarray(a)
    a[target] -= a[source]
    x[target] -= x[source]
    assert_same(x, a)


@st.composite
def windows(draw, side):
    """The index of a square within 8 × 8, forwards or backwards, and whether to transpose."""
    index = []
    for _ in range(2):
        start, step = draw(st.integers(0, 8 - side)), draw(st.sampled_from([1, -1]))
        index.append(
            slice(start, start + side) if step > 0 else slice(-1 - start, -1 - start - side, -1)
        )
    return tuple(index), draw(st.booleans())


@given(st.data(), st.integers(1, 8), st.sampled_from([operator.isub, operator.imatmul, None]))
def test_any_two_windows_of_one_array_may_overlap(data, side, write):
    a = sample((8, 8), "int32")
    x, chosen = gpulib.asarray(a), [data.draw(windows(side)) for _ in range(2)]
    for whole in a, x:
        target, source = (whole[index].T if turned else whole[index] for index, turned in chosen)
        write(target, source) if write else target.__setitem__(..., source)
    assert_same(x, a)


@pytest.mark.parametrize("left", ["device", "unified"])
@pytest.mark.parametrize("right", ["device", "unified"])
@pytest.mark.parametrize("rank", [2, 3])
def test_memory_is_kept_or_else_unified(left, right, rank):
    a = sample((3, 3), "float32")
    x = gpulib.asarray(a, memory=left)
    y = gpulib.asarray(a.reshape((1, 3, 3)[-rank:]), memory=right)
    expected = left if left == right else "unified"
    assert {r.memory for r in (x - y, y - x, x @ y, gpulib.stack([x, y.squeeze()]))} == {expected}
    assert {r.memory for r in (x * 2, x.sum(), x.T.copy(), gpulib.zeros_like(x))} == {left}
    assert_same((x - y).squeeze(), a - a)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, host: x + host,
        lambda x, host: host * x,
        lambda x, host: host @ x,
        lambda x, host: x == host,
        lambda x, host: x + host[0, ...],
        lambda x, host: gpulib.tanh(host),
        lambda x, host: gpulib.sum(host),
        lambda x, host: gpulib.stack([x, host]),
        lambda x, host: gpulib.negative(x, out=host),
        lambda x, host: x.__setitem__(..., host),
    ],
)
def test_a_host_array_is_refused(mistake):
    host = np.ones(3, "float32")
    with pytest.raises(TypeError, match=r"host array \(NumPy float32.*gpulib.asarray"):
        mistake(gpulib.asarray(host), host)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x + x[:2], ValueError, r"\(3,\) and \(2,\) do not broadcast"),
        (lambda x: x + 300, OverflowError, "300 out of bounds for int8"),
        (lambda x: x + [1, 2, 3], TypeError, "type list"),
        (lambda x: x + 1j, TypeError, "type complex"),
        (lambda x: x**-1, ValueError, "cannot be raised to -1"),
        (lambda x: x & 0.5, TypeError, "not defined for int8 and float64"),
        (lambda x: gpulib.add(x), TypeError, "takes 2 operand"),
        (lambda x: operator.iadd(x, 0.5), TypeError, "float64, which cannot be written in place"),
        (lambda x: operator.iadd(x[:1], x), ValueError, r"\(3,\) does not broadcast to \(1,\)"),
        (lambda x: gpulib.broadcast_to(x, (2, 3)).fill(0), ValueError, "broadcast view"),
        (lambda x: bool(x), ValueError, r"int8\[3\] array is not one number"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(gpulib.asarray([1, 2, 3], "int8"))
