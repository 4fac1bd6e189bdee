import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from distcluster import simd


@njit
def _lanewise(a, b, out):
    x, y, lanes = simd.load(a, 0), simd.load(b, 0), len(a)
    results = (
        x + y,
        x - y,
        x * y,
        x / y,
        simd.fma(x, y, x),
        simd.minimum(x, y),
        simd.maximum(x, y),
        simd.where_at_most(x, y, simd.broadcast(a, 3), simd.full_like(a, 0.5)),
    )
    for i in range(len(results)):
        simd.store(out, i * lanes, results[i])
    bits = simd.at_most(x, y)
    return simd.total(x), simd.smallest(x), bits, simd.lowest_bit(bits)


@njit
def _widen(values, count, out):
    simd.prefetch(values, 0)
    simd.store(out, 0, simd.load_wide(values, 1))
    simd.store(out, 8, simd.load_wide_part(values, 1, count))
    simd.accumulate(out, 17, simd.load(values, 1))


@njit
def _exp(values, lanes, out):
    for at in range(0, len(values), lanes):
        simd.store(out, at, simd.exp(simd.load(values, at)))


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def lanes(dtype):
    return simd.BYTES // dtype.itemsize


def test_arithmetic_and_comparisons_match_numpy(dtype, lanes):
    for a, b in np.random.default_rng(0).integers(1, 9, (50, 2, lanes)).astype(dtype):
        a[-1], out = b[-1], np.empty((8, lanes), dtype)
        below = np.flatnonzero(a <= b)
        assert _lanewise(a, b, out) == (a.sum(), a.min(), (1 << below).sum(), below[0])
        chosen = [np.minimum(a, b), np.maximum(a, b), np.where(a <= b, a[3], 0.5)]
        assert_array_equal(out, [a + b, a - b, a * b, a / b, a * b + a, *chosen])


@pytest.mark.parametrize("count", [0, 1, 7, 8, 100])
def test_unaligned_loads_widen_and_stores_touch_only_their_lanes(dtype, lanes, count):
    values, out = np.random.default_rng(0).random(20).astype(dtype), np.full(40, 1e9)
    expected = out.copy()
    expected[:16] = *values[1:9], *values[1:9] * (np.arange(8) < count)
    expected[17 : 17 + lanes] += values[1 : 1 + lanes]
    _widen(values, count, out)
    assert_array_equal(out, expected)


def test_exp_is_right_to_rounding_and_zero_below_its_cut(dtype, lanes):
    cut = 69 if dtype == np.float32 else 600
    values = -np.append(np.linspace(0, cut, 4092, endpoint=False), [cut, 1e4, 1e38, np.inf])
    values, out = values.astype(dtype), np.empty(len(values), dtype)
    _exp(values, lanes, out)
    assert_allclose(out[:-4], np.exp(values[:-4], dtype=np.float64), rtol=2 * np.finfo(dtype).eps)
    assert_array_equal(out[-4:], 0)


@njit
def _rearrange(a, b, out):
    x, y = simd.load(a, 0), simd.load(b, 0)
    simd.store(out, 0, simd.shift_in(x, y))
    simd.store(out, len(a), simd.where_bits(0b10110, x, y))
    simd.store(out, 2 * len(a), simd.sqrt(x))


def test_lanes_are_shifted_chosen_and_rooted_as_in_numpy(dtype, lanes):
    (a, b), out = np.random.default_rng(0).random((2, lanes), dtype), np.empty((3, lanes), dtype)
    _rearrange(a, b, out)
    chosen = np.where(np.isin(np.arange(lanes), [1, 2, 4]), a, b)
    assert_array_equal(out, [np.append(a[-1], b[:-1]), chosen, np.sqrt(a)])


def test_a_square_is_transposed_between_strided_rows(dtype):
    source, target = np.random.default_rng(0).random((8, 11), dtype), np.zeros((8, 13), dtype)
    njit(lambda a, b: simd.transpose_8x8(a, 2, 11, b, 1, 13))(source, target)
    assert_array_equal(target, np.pad(source[:, 2:10].T, ((0, 0), (1, 4))))


@njit
def _short_products(values, pairs, out):
    for half in range(2):
        simd.store_shorts(pairs, 8 * half, simd.load(values, 16 * half))
    sums = simd.add_pair_products(simd.integers(7), pairs, 5, pairs, 0)
    simd.store(out, 0, simd.to_float(sums))


def test_values_round_to_int16_and_multiply_in_pairs():
    values = np.random.default_rng(0).uniform(-2000, 2000, (16, 2)).astype(np.float32)
    pairs, out = np.empty(16, np.int32), np.empty(16, np.float32)
    _short_products(values, pairs, out)
    assert_array_equal(pairs.view(np.int16), values.round().ravel())
    assert_array_equal(out, 7 + values.round() @ values[5].round())
