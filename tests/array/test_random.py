import pickle

import numpy as np
import pytest

from gpulib import random


def philox(seed, draw, index):
    """The first 64 bits of Philox4x32-10, in Python's integers."""
    mask = 2**32 - 1
    (y, x), (w, z), (high, low) = (divmod(n, 2**32) for n in (index, draw, seed))
    for _ in range(10):
        left, right = x * 0xD2511F53, z * 0xCD9E8D57
        x, y, z, w = right >> 32 ^ y ^ low, right & mask, left >> 32 ^ w ^ high, left & mask
        low, high = low + 0x9E3779B9 & mask, high + 0xBB67AE85 & mask
    return y << 32 | x


def test_the_reference_gives_the_published_answer():
    assert philox(0, 0, 0) == 0xE169C58D_6627E8D5


@pytest.mark.parametrize("size", [50, 2**15])
def test_the_numbers_are_fixed_by_seed_draw_and_index(size):
    seed = 2**40 + 7
    rng = random.default_rng(seed)
    bits, floats = rng.integers(2**64, size=size, dtype="uint64"), rng.random(size, "float32")
    places = range(size - 50, size)
    assert bits[-50:].tolist() == [philox(seed, 0, i) for i in places]
    assert floats[-50:].tolist() == [(philox(seed, 1, i) >> 40) / 2**24 for i in places]


def test_a_pickled_generator_goes_on_where_it_was():
    rng = random.default_rng(1)
    first = rng.random(4, "float32").tolist()
    twin = pickle.loads(pickle.dumps(rng))
    assert twin.random(4, "float32").tolist() == rng.random(4, "float32").tolist() != first


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_distributions(dtype):
    rng = random.default_rng(0)
    uniform, normal = rng.random(20000, dtype).get(), rng.normal(3, 2, 20000, dtype).get()
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= 0 and uniform.max() < 1
    levels = [0.025, 0.5, 0.8413]
    np.testing.assert_allclose(np.quantile(uniform.astype(float), levels), levels, atol=0.01)
    np.testing.assert_allclose(np.quantile(normal.astype(float), levels), [-0.92, 3, 5], atol=0.1)


def test_integers_cover_their_range_evenly():
    values, counts = np.unique(random.default_rng(0).integers(-2, 3, 5000), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert all(900 < count < 1100 for count in counts)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda rng: random.default_rng(-1), "a seed is an integer"),
        (lambda rng: rng.random(3, "int32"), "not in int32"),
        (lambda rng: rng.uniform(2, 1), "bounds in order"),
        (lambda rng: rng.normal(0, -1), "cannot be negative"),
        (lambda rng: rng.integers(300, dtype="int8"), "does not fit in int8"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake(random.default_rng(0))
