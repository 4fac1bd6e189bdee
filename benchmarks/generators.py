"""Synthetic data. Rows are drawn independently, so any number can be made block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Blobs:
    """Unit Gaussians, placed so that `overlap` of the rows are nearer to another's centre."""

    d: int
    k: int
    overlap: float = 0.1

    @cached_property
    def centers(self) -> np.ndarray:
        # Any fixed spread gives one cloud in few columns or islands in many, so it is solved for.
        rng = np.random.default_rng(0)
        centers = rng.standard_normal((self.k, self.d))
        own = rng.integers(self.k, size=10_000)
        gram = centers @ centers.T
        gaps = (gram.diagonal()[:, None] + gram.diagonal() - 2 * gram)[own]
        pull = rng.standard_normal((len(own), self.d)) @ centers.T
        pull -= pull[np.arange(len(own)), own, None]
        # Noise e carries a row of blob i over to j while spread < 2 e·(c_j - c_i) / |c_j - c_i|².
        critical = (2 * pull / np.where(gaps > 0, gaps, np.inf)).max(axis=1)
        return (np.quantile(critical, 1 - self.overlap) * centers).astype(np.float32)

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(self.k, size=rows)
        return self.centers[y] + rng.standard_normal((rows, self.d), np.float32), y


@dataclass(frozen=True)
class Populations:
    """Clusters as measurements give them: unequal, each stretched its own way, with long tails.

    The columns are correlated, and the later directions have less and less of the variance.
    """

    d: int
    k: int

    @cached_property
    def _model(self) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng(5)
        shares = rng.lognormal(0, 0.7, self.k)
        centers = max(1.2, 2.5 * self.k**0.5 / self.d) * rng.standard_normal((self.k, self.d))
        stretches = rng.lognormal(0, 0.3, (self.k, self.d)) * rng.lognormal(0, 0.2, (self.k, 1))
        axes = np.linalg.qr(rng.standard_normal((self.d, self.d)))[0]
        axes *= (1 + np.arange(self.d)[:, None] / 4) ** -0.5
        return shares / shares.sum(), *(x.astype(np.float32) for x in (centers, stretches, axes))

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        shares, centers, stretches, axes = self._model
        y = rng.choice(self.k, rows, p=shares)
        noise = rng.standard_normal((rows, self.d), np.float32) * stretches[y]
        noise *= np.sqrt(12 / rng.chisquare(12, (rows, 1))).astype(np.float32)  # Student's t.
        return (centers[y] + noise) @ axes, y


@dataclass(frozen=True)
class Documents:
    """Sparse rows of unit length. A third of each one's words are its topic's, by Zipf's law."""

    d: int
    k: int
    words: int = 60

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[Any, np.ndarray]:
        import scipy.sparse as sp
        from sklearn.feature_extraction.text import TfidfTransformer

        y = rng.integers(self.k, size=rows)
        ranks = (self.d ** rng.random((rows, self.words))).astype(np.int32)
        ranks[:, ::3] += (y[:, None] + 1) * self.d // (self.k + 1)
        places = np.repeat(np.arange(rows, dtype=np.int32), self.words), ranks.ravel() % self.d
        counts = sp.csr_matrix((np.ones(ranks.size, np.float32), places), (rows, self.d))
        return TfidfTransformer().fit_transform(counts), y


@dataclass(frozen=True)
class Rings:
    """Circles of radius 1 to k. With d > 2 their plane is tilted, and every column is noisy."""

    d: int = 2
    k: int = 3
    noise: float = 0.1

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(self.k, size=rows)
        angle = rng.uniform(0, 2 * np.pi, rows)
        radius = 1 + y + self.noise * rng.standard_normal(rows)
        X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]).astype(np.float32)
        if self.d == 2:
            return X, y
        plane, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((self.d, 2), np.float32))
        # In all, the noise off the plane is as long as the noise within it.
        blur = self.noise / self.d**0.5 * rng.standard_normal((rows, self.d), np.float32)
        return X @ plane.T + blur, y


@dataclass(frozen=True)
class PlantedPartition:
    """A random graph with k equal groups, in which `mixing` of the edges ignore the groups."""

    k: int
    edges_per_node: int
    mixing: float = 0.2

    def labels(self, nodes: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(nodes) % self.k

    def edges(self, nodes: int, block: int = 2_000_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        y = self.labels(nodes)
        members, sizes = np.argsort(y, kind="stable"), np.bincount(y)
        starts, total = sizes.cumsum() - sizes, nodes * self.edges_per_node
        rng = np.random.default_rng(1)
        for done in range(0, total, block):
            source, anywhere = rng.integers(nodes, size=(2, min(block, total - done)))
            inside = members[starts[y[source]] + rng.integers(sizes[y[source]])]
            target = np.where(rng.random(len(source)) < self.mixing, anywhere, inside)
            yield source[source != target], target[source != target]


@dataclass(frozen=True)
class LFR:
    """The graphs of Lancichinetti, Fortunato and Radicchi (2008), as networkit makes them.

    Degrees follow a power law up to 100, and communities one from 100 to 1,000 nodes.
    """

    mixing: float
    edges_per_node: int = 10
    k: int = 250  # Only sizes the warm-up.

    def labels(self, nodes: int) -> np.ndarray:
        return _lfr(self, nodes)[1]

    def edges(self, nodes: int, block: int = 2_000_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        pairs = _lfr(self, nodes)[0].iterEdges()
        while len(ends := np.fromiter(islice(pairs, block), (np.int32, 2))):
            yield ends[:, 0], ends[:, 1]


@lru_cache(1)
def _lfr(recipe: LFR, nodes: int) -> tuple[Any, np.ndarray]:
    import networkit

    networkit.setSeed(1, False)
    generator = networkit.generators.LFRGenerator(nodes)
    generator.generatePowerlawDegreeSequence(2 * recipe.edges_per_node, 100, -2)
    generator.generatePowerlawCommunitySizeSequence(100, min(1000, nodes // 4), -1)
    generator.setMu(recipe.mixing)
    return generator.generate(), np.array(generator.getPartition().getVector())


@dataclass(frozen=True)
class Spirals:
    """Thin arms, wound round each other. Rows are even in angle, so they thin out outwards."""

    k: int
    turns: float
    noise: float = 0.05
    """Of the distance between two arms."""
    d: int = 2

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        y = np.arange(rows) % self.k
        along = 0.5 + self.turns * (np.arange(rows) + self.k * rng.random(rows)) / rows
        angle = 2 * np.pi * (along + y / self.k)
        X = self.k * along[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        return (X + self.noise * rng.standard_normal(X.shape)).astype(np.float32), y


@dataclass(frozen=True)
class Densities:
    """Gaussians of equal rows in a row, wide and narrow in turn, `gap` joint deviations apart."""

    d: int
    k: int
    ratio: float
    gap: float = 3.0

    def draw(self, rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(self.k, size=rows)
        X = rng.standard_normal((rows, self.d)) * np.where(y % 2, self.ratio, 1)[:, None]
        X[:, 0] += y * self.gap * (1 + self.ratio)
        return X.astype(np.float32), y
