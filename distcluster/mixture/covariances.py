"""The covariance types.

Outside this file covariances are matrices (k, d, d), or (1, d, d) if tied, or variances (k, d).
A low rank adds loadings (k, d, r) to such variances.
"""

from dataclasses import dataclass

import numpy as np

from distcluster.arrays import Array

MAX_CONDITION = 1e13  # Beyond this, float64 cannot tell a covariance from a singular one.
DEFAULT_RANK = 16  # One vector of float32, so that a smaller rank is no faster.
# Among hundreds of columns, some never vary in a component. At the usual floor, the first new row
# in which one does would outweigh all others.
UNIQUENESS_FLOORS = 1e3


class Diagonal:
    """A variance for each component and column."""

    isotropic = False
    """Whether it takes all columns to be in the same units."""
    rank = 0

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d

    def parameters(self, k: int, d: int) -> int:
        return k * d

    def matrices(self, k: int) -> int:
        """How many whole matrices there are to estimate."""
        return 0

    def spare_rows(self, sizes: Array, d: int) -> Array:
        """By how many each component's rows exceed those that leave its covariance singular."""
        return np.ones(len(sizes))

    def shown(self, values: Array) -> Array:
        """In scikit-learn's shape."""
        return values

    def taken(self, values: Array, d: int) -> Array:
        """From scikit-learn's shape."""
        return values

    def centered(self, second: Array, shifts: Array, weights: Array) -> Array:
        """Covariances about the new means, from the sums of squares about the old ones."""
        return second / weights[:, None] - shifts**2

    def above(self, covariances: Array, floor: Array) -> Array:
        """Those at or above `diag(floor)` under which rows with these are likeliest."""
        return np.maximum(covariances, floor)


class Spherical(Diagonal):
    """One variance for each component."""

    isotropic = True

    def parameters(self, k: int, d: int) -> int:
        return k

    def shown(self, values: Array) -> Array:
        return values[:, 0]

    def taken(self, values: Array, d: int) -> Array:
        return np.repeat(values[:, None], d, axis=1)

    def above(self, covariances: Array, floor: Array) -> Array:
        return self.taken(np.maximum(covariances.mean(axis=1), floor.mean()), len(floor))


class Full(Diagonal):
    """A matrix for each component."""

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return self.matrices(k), d, d

    def parameters(self, k: int, d: int) -> int:
        return self.matrices(k) * d * (d + 1) // 2

    def matrices(self, k: int) -> int:
        return k

    def spare_rows(self, sizes: Array, d: int) -> Array:
        return sizes - d

    def centered(self, second: Array, shifts: Array, weights: Array) -> Array:
        return second / weights[:, None, None] - shifts[:, None] * shifts[..., None]

    def above(self, covariances: Array, floor: Array) -> Array:
        covariances = (covariances + covariances.transpose(0, 2, 1)) / 2
        floors = np.maximum(floor, np.diagonal(covariances, 0, 1, 2) / MAX_CONDITION * len(floor))
        for covariance, least in zip(covariances, floors, strict=True):
            try:
                np.linalg.cholesky(covariance - np.diag(least))
            except np.linalg.LinAlgError:
                # In the floor's units the optimum raises each eigenvalue below 1 to 1.
                roots = np.sqrt(least)
                values, vectors = np.linalg.eigh(covariance / np.outer(roots, roots))
                lift = roots[:, None] * vectors * np.sqrt(np.maximum(1 - values, 0))
                covariance += lift @ lift.T
        return covariances


class Tied(Full):
    """One matrix that all components share."""

    def matrices(self, k: int) -> int:
        return 1

    def spare_rows(self, sizes: Array, d: int) -> Array:
        return np.full(len(sizes), sizes.sum() - len(sizes) + 1 - d)

    def shown(self, values: Array) -> Array:
        return values[0]

    def taken(self, values: Array, d: int) -> Array:
        return values[None]

    def centered(self, second: Array, shifts: Array, weights: Array) -> Array:
        return (second - (weights * shifts.T) @ shifts) / weights.sum()


@dataclass(frozen=True)
class LowRank(Diagonal):
    """A factor analyser for each component."""

    rank: int

    def parameters(self, k: int, d: int) -> int:
        return k * (d * (self.rank + 1) - self.rank * (self.rank - 1) // 2)

    def spare_rows(self, sizes: Array, d: int) -> Array:
        return sizes - self.rank - 1

    def above(self, covariances: Array, floor: Array) -> Array:
        return np.maximum(covariances, UNIQUENESS_FLOORS * floor)


COVARIANCES = {
    "spherical": Spherical(),
    "diag": Diagonal(),
    "tied": Tied(),
    "lowrank": LowRank(DEFAULT_RANK),
    "full": Full(),
}


def form_of(kind: str, rank: int | None, d: int) -> Diagonal:
    """By default, a low rank is at most a quarter of the columns."""
    if kind != "lowrank":
        return COVARIANCES[kind]
    return LowRank(rank or max(1, min(DEFAULT_RANK, d // 4)))


def loadings_from(latent: Array, shifts: Array, weights: Array) -> Array:
    """The M-step for loadings, from latent moments about means that move by `shifts`.

    The factors' own mean and covariance are fitted too, and then folded into the loadings (Liu,
    Rubin and Wu, 1998). A step is then one of the power method, and not the crawl of plain EM.
    """
    d, means = shifts.shape[1], latent / weights[:, None, None]
    center = means[:, d, None]
    roots = np.linalg.cholesky(means[:, d + 1 :] - center.mT * center)
    return (means[:, :d] - shifts[..., None] * center) @ np.linalg.inv(roots).mT
