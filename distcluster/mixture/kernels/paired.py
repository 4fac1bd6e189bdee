"""A mixture in the form that the loops over pairs take, and their results in the rows' units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block, aligned
from distcluster.mixture.kernels import pairs
from distcluster.mixture.kernels.densities import standardize
from distcluster.mixture.kernels.factors import Woodbury
from distcluster.simd.frame import dense, padded, whole_vectors
from distcluster.simd.jit import frozen

VALUES_AT_ONCE = 2**20  # Of rows, or of pairs. More leave the cache between two components.


class Paired:
    """`factors` are as in `Gaussians`, and `peaks` (k,) the log joint densities at the means."""

    def __init__(
        self,
        origin: Array,
        units: Array,
        means: Array,
        factors: Array,
        woodbury: Woodbury | None,
        peaks: Array,
        dtype: Any,
    ) -> None:
        self.frame, self.units = (padded(origin), padded(1 / units)), units
        self.woodbury, self.peaks, self.whitening = woodbury, peaks, None
        means, self.matrices = (means - origin) / units, len(factors) * (factors.ndim == 3)
        none, zeros = np.empty((*means.shape, 0)), np.zeros(means.shape)
        if not self.matrices:
            basis = woodbury.basis * units[:, None] if woodbury else none
            self.form = pairs.Form.of(means, factors * units, basis, -1.0, dtype)
        elif self.matrices == len(means):
            self.form = pairs.Form.of(means, zeros, factors * units[:, None], 1.0, dtype)
        else:  # Whitened once, the rows meet spheres.
            self.form = pairs.Form.of(means, zeros, none, 1.0, dtype)
            whitening = factors[0] * units[:, None]
            self.spheres = pairs.Form.of(means @ whitening, zeros + 1, none, 1.0, dtype)
            self.whitening = whitening.astype(dtype)

    def parts(self, block: Block, count: int) -> Iterator[tuple[slice, Array]]:
        """Plain rows, a few at a time if each has `count` candidates."""
        means, b = self.form.means, block.shape[0]
        step = max(1, VALUES_AT_ONCE // max(means.shape[1], 4 * count))
        rows = aligned((min(b, step), means.shape[1]), means.dtype)
        for at in range(0, b, step):
            standardize(frozen(dense(block[at : at + step])), *self.frame, rows)
            yield slice(at, at + step), rows[: b - at]

    def joints(self, rows: Array, candidates: Array) -> Array:
        """Log joint densities (b, c), which are minus infinity where a candidate is -1."""
        if self.whitening is None:
            squares = self.form.squares(rows, candidates)
        else:
            whitened = whole_vectors(rows[:, : len(self.units)] @ self.whitening)
            squares = self.spheres.squares(whitened, candidates)
        return self.peaks[candidates] - squares / 2

    def sums(self) -> pairs.Sums:
        return pairs.Sums(self.form, self.matrices)

    def moments(self, sums: pairs.Sums) -> tuple[Array, Array, Array, Array | float]:
        """Weights, and first, second and latent moments."""
        (totals, first, second, image), units = sums.result(), self.units
        first *= units
        second *= np.outer(units, units) if self.matrices else units**2
        if not self.woodbury:
            return totals, first, second, 0.0
        image = image[..., : self.woodbury.basis.shape[2]] * units[:, None]
        return totals, first, second, self.woodbury.latent_moments(totals, first, image)


def softmax(joints: Array, noise: Array | None) -> tuple[Array, Array]:
    """Map log joint densities (b, c), and the noise's, to responsibilities and log densities."""
    peaks = joints.max(axis=1) if noise is None else np.maximum(joints.max(axis=1), noise)
    shares = np.exp(joints - peaks[:, None])
    totals = shares.sum(axis=1) + (0 if noise is None else np.exp(noise - peaks))
    return shares / totals[:, None], peaks + np.log(totals)
