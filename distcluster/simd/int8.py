"""Dot products of rows that are rounded to 8 bits, four times as fast as in float32.

One side is unsigned, with `OFFSET` added. A word is the 32 bits that one lane multiplies at once.
AVX2 can sum such products only in 16 bits, so there rows are rounded more coarsely, to a length
whose square fits. Any other CPU gets the integers as int16, at half the speed.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd import _INT, BYTES, LANES, Vector, _add_pairs, _call, _operation, _shuffle
from distcluster.simd.exact import HUGE, TINY, to_frame
from distcluster.simd.jit import FEATURES, inlined

_BITS = 512 if "+avx512vnni" in FEATURES else 256 if "+avxvnni" in FEATURES else 0
_SHORT_SUMS = not _BITS and "+avx2" in FEATURES
CODE = np.int8 if _BITS or _SHORT_SUMS else np.int16
OFFSET, LARGEST = (90, 90) if _SHORT_SUMS else (128, 127)  # Two products must fit 16 bits too.
LONGEST = 181.0 if _SHORT_SUMS else np.inf
PANEL = 4 * LANES  # Rows that are multiplied side by side.
_ABREAST = 4 if "+avx512f" in FEATURES else 1  # Vectors of a panel whose sums fit the registers.
_WORDS = ir.VectorType(_INT, LANES)
_HALF = _WORDS([16] * LANES)


def _add_words(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if CODE is np.int16:
        return _add_pairs(builder, sums, unsigned, signed)
    parts, bits = [], _BITS or 256
    octets, shorts = (ir.VectorType(ir.IntType(size), bits // size) for size in (8, 16))
    for lanes in np.arange(LANES).reshape(-1, bits // 32).tolist():
        before, *sides = (_shuffle(builder, x, lanes) for x in (sums, unsigned, signed))
        sides = [builder.bitcast(x, octets) for x in sides]
        if _SHORT_SUMS:
            pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *sides)
            after = builder.bitcast(
                builder.add(builder.bitcast(before, shorts), pairs), before.type
            )
        else:
            after = _call(builder, f"llvm.x86.avx512.vpdpbusd.{bits}", before.type, before, *sides)
        parts.append(after)
    return builder.shuffle_vector(parts[0], parts[-1], _WORDS(list(range(LANES))))


def _summed(builder: Any, total: Any) -> Any:
    """Short sums are two to a word. Only the lower 16 bits of the result then mean anything."""
    sums = builder.load(total)
    return builder.add(sums, builder.lshr(sums, _HALF)) if _SHORT_SUMS else sums


def _load(builder: Any, data: Any, kind: Any, *terms: tuple[Any, Any]) -> Any:
    """Read at a sum of products of offsets, counted in words."""
    address = builder.bitcast(data, _INT.as_pointer())
    for count, step in terms:
        count, step = (ir.IntType(64)(x) if isinstance(x, int) else x for x in (count, step))
        address = builder.gep(address, [builder.mul(count, step)])
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


@_operation(lambda *_: types.none)
def panel_products(
    builder: Any, rows: Any, first: Any, width: Any, panel: Any, words: Any, out: Any
) -> None:
    """Fill `out` (6, PANEL) from six signed rows of `width` words and a panel (words, PANEL)."""
    for left in range(0, PANEL // LANES, _ABREAST):
        places = [(i, j) for i in range(simd.ROWS_AT_ONCE) for j in range(left, left + _ABREAST)]
        sums = [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in places]
        with cgutils.for_range(builder, words) as loop:
            for (i, j), total in zip(places, sums, strict=True):
                word = _load(builder, rows, _INT, (first, width), (i, width), (loop.index, 1))
                others = _load(builder, panel, _WORDS, (loop.index, PANEL), (j, LANES))
                spread = simd._spread(builder, word, LANES)
                builder.store(_add_words(builder, builder.load(total), others, spread), total)
        for (i, j), total in zip(places, sums, strict=True):
            address = simd._address(builder, out, _INT(i * PANEL + j * LANES), _WORDS)
            builder.store(_summed(builder, total), address, align=1)


@_operation(lambda *_: Vector(types.int32))
def listed_products(builder: Any, row: Any, others: Any, words: Any, chosen: Any, at: Any) -> Any:
    """The products of a signed row with the 16 of the `others` that are `chosen` from `at` on."""
    totals, size = list[Any](), max(4, 2 * _ABREAST)
    for group in np.arange(LANES).reshape(-1, size).tolist():
        numbers = [_load(builder, chosen, _INT, (at, 1), (i, 1)) for i in group]
        sums = [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in group]
        with cgutils.for_range_slice(builder, words.type(0), words, words.type(LANES)) as (j, _):
            own = _load(builder, row, _WORDS, (j, 1))
            for number, total in zip(numbers, sums, strict=True):
                place = (builder.zext(number, words.type), words), (j, 1)
                other = _load(builder, others, _WORDS, *place)
                builder.store(_add_words(builder, builder.load(total), other, own), total)
        totals += [_summed(builder, total) for total in sums]
    halves = [_WORDS(list(range(i, 2 * LANES, 2))) for i in (0, 1)]
    while len(totals) > 1:
        pairs = zip(totals[::2], totals[1::2], strict=True)
        totals = [builder.add(*(builder.shuffle_vector(*x, h) for h in halves)) for x in pairs]
    return totals[0]


@_operation(lambda *_: Vector(types.float32))
def without_offset(builder: Any, products: Any, total: Any) -> Any:
    """Take out what `OFFSET` adds to the products with a row whose codes have this total."""
    excess = builder.mul(builder.fptosi(total, _INT), _INT(OFFSET))
    exact = builder.sub(products, simd._spread(builder, excess, LANES))
    if _SHORT_SUMS:  # They may have wrapped round, but the true product fits.
        exact = builder.ashr(builder.shl(exact, _HALF), _HALF)
    return builder.sitofp(exact, ir.VectorType(ir.FloatType(), LANES))


def code_width(d: int) -> int:
    return -(-d // BYTES) * BYTES


ROUNDED = np.dtype([(x, np.float32) for x in ("unit", "total", "square", "error", "length")])
"""Of a row's codes: what one step is, their sum, the square of their length, how far they are
from the row, and the row's own length."""


@inlined
def encode_row(
    X: Array, i: int, origin: Array, scale: float, room: Array, codes: Array, offset: float, to: Any
) -> None:
    """Round `(X[i] - origin) * scale` into `codes`, and describe them in the `ROUNDED` record `to`.

    `room` (1, D) is float32, with zeros from `d` up to a whole vector, and is left with the row.
    """
    to_frame(X, i, origin, scale, room, 0)
    peaks = norms = totals = squares = errors = zero = simd.full_like(room, 0.0)
    for at in range(0, room.size, LANES):
        values = simd.load(room, at)
        peaks, norms = simd.maximum(values * values, peaks), simd.fma(values, values, norms)
    too_far = not simd.total(norms) < HUGE
    if too_far:
        room[:], peaks, norms = 0, zero, zero
    # Rounding lengthens a row by at most half a step in each column.
    shortest = np.sqrt(simd.total(norms)) / (LONGEST - np.sqrt(room.size) / 2 - 0.1)
    to.unit = max(np.sqrt(TINY - simd.smallest(zero - peaks)) / LARGEST, shortest)
    unit, steps = simd.full_like(room, to.unit), simd.full_like(room, 1 / to.unit)
    rounder, offsets = simd.full_like(room, 1.5 * 2**23), simd.full_like(room, offset)
    for at in range(0, room.size, LANES):
        values = simd.load(room, at)
        rounded = simd.fma(values, steps, rounder) - rounder
        simd.store(codes, at, rounded + offsets)
        near = rounded * unit
        totals, squares = totals + rounded, simd.fma(near, near, squares)
        errors = simd.fma(values - near, values - near, errors)
    to.total, to.square = simd.total(totals), simd.total(squares)
    to.length = np.sqrt(simd.total(norms))
    to.error = np.inf if too_far else np.sqrt(simd.total(errors) + TINY)
