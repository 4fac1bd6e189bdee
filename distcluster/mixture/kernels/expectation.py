"""The E-step of a mixture, in one call for a whole block.

A call for each stage and tile would leave threads queueing for the interpreter's lock.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, Block, aligned
from distcluster.mixture.kernels import diagonal, full, holes, masked, spherical, tied
from distcluster.mixture.kernels.densities import Tile, softmax, standardize, unpack
from distcluster.simd.frame import dense
from distcluster.simd.jit import by_type, compiled, frozen
from distcluster.simd.panels import pack

TILE_VALUES = 2**18  # A tile's rows and shares stay in the second-level cache.
TILE_ROWS = 768  # More spill out of the cache, and fewer fetch wide components too often.
Form = diagonal.Form | spherical.Form | tied.Form | full.Form | masked.Form | holes.Form

_KINDS = diagonal, spherical, tied, full, masked, holes
_squares = by_type({kind.Form: kind.squares for kind in _KINDS})
_add_moments = by_type({kind.Form: kind.add_moments for kind in _KINDS})


class Standard(NamedTuple):
    """A mixture in the coordinates `(x - origin) * scales`, in float32 or float64.

    Wherever it is given, `noise` (b,) is each row's log joint density with one more component.
    """

    origin: Array  # (D,) float64
    scales: Array
    form: Form
    offsets: Array  # (k,) each component's log weight and log determinant, less the constant
    constant: float
    negligible: Array  # (k,) responsibilities that the moments may leave out

    def shares_and_logs(self, block: Block, noise: Array | None = None) -> tuple[Array, Array]:
        """Map rows (b, d) to responsibilities (b, k) and log densities (b,)."""
        b, k = block.shape[0], len(self.offsets)
        shares = np.empty((b + simd.LANES, -(-k // 8) * 8), self.offsets.dtype)
        return shares[:b, :k], self._logs(self._run(block, None, None, noise, shares)[1])

    def moments(
        self, block: Block, weights: Array | None, labels: Array | None, noise: Array | None
    ) -> tuple[Array, Array, Array, Array]:
        """Each component's weight and moments about its mean, and the rows' log densities."""
        none = np.empty((0, 0), self.offsets.dtype)
        room, parts = self._run(block, weights, labels, noise, none)
        logs = self._logs(parts) if labels is None else np.zeros(len(labels))
        return *self.form.moments(room), logs

    def expected(self, X: Array, shares: Array) -> Array:
        """Fill the holes of rows (b, d) with their conditional means. Only for `holes.Form`."""
        assert isinstance(self.form, holes.Form)
        tile, result = self._tile(*X.shape), np.zeros(X.shape)
        frame, room = (self.origin, self.scales), self.form.room(tile, False)
        holes.expected(self.form, room, tile, frozen(X), *frame, frozen(shares), result)
        return result

    def _logs(self, parts: Array) -> Array:
        return np.add(parts[0], np.log(parts[1]), dtype=np.float64) + self.constant

    def _tile(self, b: int, d: int) -> Tile:
        dtype, k = self.offsets.dtype, len(self.offsets)
        lanes, most = simd.BYTES // dtype.itemsize, getattr(self.form, "most_rows", TILE_ROWS)
        count = -(-min(b, _affordable(k, d), TILE_ROWS, most) // lanes)
        # With an odd length, a panel's column does not share its set of the cache with the next's.
        return Tile(
            aligned((count * lanes, -(-d // lanes) * lanes), dtype),
            aligned((count, d | 1, lanes), dtype, None),
            aligned((count, -(-k // 8) * 8 + 1, lanes), dtype, None),
            np.empty(count * lanes, dtype),
        )

    def _run(
        self,
        block: Block,
        weights: Array | None,
        labels: Array | None,
        noise: Array | None,
        shares: Array,
    ) -> tuple[Any, Array]:
        """Return the room, which has sums if `shares` is empty, and `softmax`'s peaks and sums."""
        (b, d), dtype = block.shape, self.offsets.dtype
        tile, parts = self._tile(b, d), np.empty((2, b + simd.LANES), dtype)
        room = self.form.room(tile, not len(shares))
        weights = frozen(np.empty(0) if weights is None else weights, np.float64)
        labels = frozen(np.empty(0) if labels is None else labels, np.int32)
        noise = np.empty(0) if noise is None else np.pad(noise - self.constant, (0, simd.LANES))
        noise, largest = frozen(noise, dtype), float(np.finfo(dtype).max) / 4
        step = b if isinstance(block, np.ndarray) else _affordable(len(self.offsets), d)
        for at in range(0, b, step):
            inputs = frozen(dense(block[at : at + step])), weights[at:], labels[at:], noise[at:]
            _visit(self, room, tile, *inputs, largest, parts[0, at:], parts[1, at:], shares[at:])
        return room, parts[:, :b]


def _affordable(k: int, d: int) -> int:
    return max(256, TILE_VALUES // (k + d) // 256 * 256)


@compiled
def _visit(
    model: Standard,
    room: Any,
    tile: Tile,
    X: Array,
    weights: Array,
    labels: Array,
    noise: Array,
    largest: float,
    peaks: Array,
    sums: Array,
    shares: Array,
) -> None:
    """Write responsibilities to `shares` or, if that is empty, add their moments to the `room`.

    `labels` stand for responsibilities. Empty `weights` or `labels` are unused.
    """
    lanes, k = simd.BYTES // tile.rows.itemsize, len(model.offsets)
    for start in range(0, len(X), len(tile.rows)):
        size = min(len(tile.rows), len(X) - start)
        count = -(-size // lanes)
        standardize(X[start : start + size], model.origin, model.scales, tile.rows)
        pack(tile.rows[: count * lanes], X.shape[1], tile.panels)
        if len(labels):
            for i in range(count * lanes):
                for c in range(k):
                    tile.shares[i // lanes, c, i % lanes] = i < size and labels[start + i] == c
        else:
            _squares(model.form, room, tile, count)
            results = peaks[start:], sums[start:]
            softmax(tile.shares[:count], model.offsets, noise[start:], largest, *results)
        if len(shares):
            for p in range(count):
                unpack(tile.shares[p], shares, start + p * lanes)
        else:
            for i in range(count * lanes):
                tile.weights[i] = 0 if i >= size else weights[start + i] if len(weights) else 1
            _add_moments(model.form, room, tile, count, model.negligible)
