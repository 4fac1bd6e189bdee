"""Ward's agglomeration of a few hundred weighted rows, on the matrix of their distances."""

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block, aligned
from distcluster.simd import LANES
from distcluster.simd.exact import least_above
from distcluster.simd.frame import Frame, dense, padded
from distcluster.simd.jit import compiled, inlined

LIGHTEST = 1e-12  # Of the heaviest row, so that one without weight is merged first.


def dendrogram(rows: Block, weights: Array) -> tuple[Array, Array]:
    """For each row, the earlier one that its cluster joined, and the inertia that this added.

    The first row joins none, and its cost is infinite.
    """
    b, scale, heaviest = rows.shape[0], 1.0, weights.max() or 1.0
    if sp.issparse(rows):
        rows = rows.astype(np.float64) * (scale := 1 / (np.abs(rows.data).max(initial=0) or 1.0))
    else:
        frame = Frame.around(rows)
        rows, scale = (
            frame.apply(rows) if rows.dtype == np.float64 else frame.to_float32(rows),
            frame.scale,
        )
    products = dense(rows @ rows.T)
    lengths = products.diagonal() / 2
    squares = padded(np.add.outer(lengths, lengths) - products, LANES, np.float32)
    inverses = padded(1 / np.maximum(weights / heaviest, LIGHTEST), LANES, np.float32)
    gone, least, costs = aligned((3, len(inverses)), np.float32, np.inf)
    gone[:b], least[:b], inverses[b:] = 0, -1, 1
    partners, joined, heights = np.full(b, -1), np.zeros(b, np.int32), np.full(b, np.inf)
    _agglomerate(squares, inverses, gone, least, costs, partners, joined, heights)
    return joined, heights * (2 * heaviest / scale / scale)


@inlined
def _lowest(values: Array) -> int:
    least = simd.full_like(values, least_above(values, 0, len(values), -np.inf))
    for at in range(0, len(values), LANES):
        bits = simd.at_most(simd.load(values, at), least)
        if bits:
            return at + simd.lowest_bit(bits)
    return 0


@compiled
def _agglomerate(
    squares: Array,
    inverses: Array,
    gone: Array,
    least: Array,
    costs: Array,
    partners: Array,
    joined: Array,
    heights: Array,
) -> None:
    """A merge never brings a cluster nearer to a third. So `least`, each cluster's cheapest merge,
    stays a lower bound when its partner changes, and is renewed only once it is the lowest.
    """
    left, zero = len(squares), simd.full_like(costs, 0.0)
    while left > 1:
        a = _lowest(least)
        if partners[a] < 0:
            for at in range(0, len(costs), LANES):
                sizes = simd.load(inverses, at) + simd.broadcast(inverses, a)
                ward = simd.maximum(simd.load(squares[a], at), zero) / sizes
                simd.store(costs, at, ward + simd.load(gone, at))
            costs[a] = np.inf
            partners[a] = _lowest(costs)
            least[a] = costs[partners[a]]
            continue
        height, a, b = least[a], min(a, partners[a]), max(a, partners[a])
        joined[b], heights[b], least[a], least[b], gone[b] = a, height, height, np.inf, np.inf
        own, other = (
            inverses[b] / (inverses[a] + inverses[b]),
            inverses[a] / (inverses[a] + inverses[b]),
        )
        inverses[a], inner, left = inverses[a] * own, own * other * squares[a, b], left - 1
        for c in range(len(squares)):  # Lance and Williams, 1967.
            squares[a, c] = own * squares[a, c] + other * squares[b, c] - inner
        for c in range(len(squares)):
            squares[c, a] = squares[a, c]
        for c in range(len(squares)):
            partners[c] = -1 if partners[c] == a or partners[c] == b else partners[c]
        partners[a] = -1
