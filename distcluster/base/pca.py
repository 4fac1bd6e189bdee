"""Principal components of weighted rows, from products with their covariance."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import dense
from distcluster.storage.stage import Stage

EXACT_COLUMNS = 1024  # Up to here the covariance is no larger than a block of rows.
SPARE_AXES, POWER_PASSES = 16, 6  # A little above what Halko et al. (2011) found to be enough.
COPIES = 8  # Of a product: those that a task makes, and those that wait to be merged.


@dataclass(frozen=True)
class Axes:
    vectors: Array  # (d, count)


def principal_axes(
    runtime: Runtime, data: Data, total: float, mean: Array | float, count: int
) -> Array:
    """The `count` axes (d, count) of most variance, for rows of this mean and `total` weight.

    Narrow rows take one pass and are exact. Wide ones take the block power method.
    """
    d = data.rows.width
    exact = d <= max(EXACT_COLUMNS, 2 * (count + SPARE_AXES))
    task_bytes = COPIES * 8 * d * (d if exact else count + SPARE_AXES)
    runtime.budget.require(task_bytes, f"pca={count} of {d:,} columns", "Keep fewer of either")
    center = np.broadcast_to(mean, d)

    def covariance_times(basis: Array | None) -> Array:
        kernel = partial(_scatter_times, basis)
        scatter = runtime.run("pca", kernel, *data.inputs, merge=np.add, task_bytes=task_bytes)
        return scatter / total - np.outer(center, center if basis is None else center @ basis)

    def build(_: Stage) -> Axes:
        if exact:
            top = d - count, d - 1
            vectors = scipy.linalg.eigh(covariance_times(None), subset_by_index=top)[1][:, ::-1]
        else:
            image = np.random.default_rng(0).standard_normal((d, count + SPARE_AXES))
            for _pass in range(POWER_PASSES):
                image = covariance_times(np.linalg.qr(image)[0])
            vectors = np.linalg.svd(image, full_matrices=False)[0][:, :count]
        peaks = vectors[np.abs(vectors).argmax(axis=0), np.arange(count)]
        return Axes(np.ascontiguousarray(vectors * np.sign(peaks)))

    return runtime.stage("pca", count, Axes, build).vectors


def _scatter_times(basis: Array | None, block: Block, weights: Array | None = None) -> Array:
    if weights is not None:
        roots = np.sqrt(weights)[:, None]
        block = block.multiply(roots).tocsr() if sp.issparse(block) else block * roots
    return dense(block.T @ (block if basis is None else block @ basis))
