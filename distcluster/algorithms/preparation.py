"""Turns the input's rows into those that are clustered, the same way in `fit` and in `predict`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.algorithms.survey import Survey
from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask
from distcluster.kernels.columns import Columns
from distcluster.kernels.frame import dense, unit_rows
from distcluster.storage.rows import Rows

SWAMPING_SHARE = 0.95
EXACT_PCA_COLUMNS = 1024


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds every value."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def widen(block: Block) -> Block:
    return block.astype(working_type(block.dtype), copy=False)


def widened(rows: Rows) -> Rows:
    dtype = working_type(rows.dtype)
    return rows if rows.dtype == dtype else rows.map(widen, dtype=dtype)


@dataclass(frozen=True)
class Preparation:
    """`(x - mean) / scale @ components`, then to unit length if `unit`. Any part may be absent."""

    mean: Array | None = None
    scale: Array | None = None
    components: Array | None = None
    unit: bool = False

    @classmethod
    def fit(
        cls,
        runtime: Runtime,
        rows: Rows,
        columns: Columns,
        standardize: bool,
        pca: int | None,
        unit: bool,
    ) -> Preparation:
        runtime.depend_on(standardize, pca, unit)
        scaling = cls(unit=unit)
        if standardize:
            varies = columns.variance > (1e-14 * columns.mean) ** 2
            # Sparse rows stay sparse, and a shift changes no distance.
            mean = np.zeros(rows.width) if rows.sparse else columns.mean
            scaling = cls(mean, np.where(varies, np.sqrt(columns.variance), 1.0), None, unit)
        if not pca:
            return scaling
        if pca > min(n := rows.shape[0], d := rows.width):
            raise ValueError(f"pca={pca} is more than {n:,} rows of {d:,} columns can give.")
        return runtime.stage("pca", None, cls, lambda _: _with_components(scaling, rows, pca))

    def __bool__(self) -> bool:
        return self.unit or self.mean is not None

    def __call__(self, block: Block) -> Block:
        block = widen(block)
        if self.mean is not None:
            block = self._affine(block).astype(block.dtype, copy=False)
        return unit_rows(block) if self.unit else block

    def _affine(self, block: Block) -> Block:
        scale = 1.0 if self.scale is None else self.scale
        if not sp.issparse(block):
            block = (block - self.mean) / scale
            return block if self.components is None else block @ self.components
        block = sp.csr_array(block.multiply(np.ones(block.shape[1]) / scale))
        if self.components is None:
            return block
        return block @ self.components - (self.mean / scale) @ self.components  # type: ignore[operator]

    def applied(self, rows: Rows) -> Rows:
        if self.components is None:
            return rows.map(self) if self else rows
        return rows.map(self, tail=self.components.shape[1:], sparse=False)


def _with_components(scaling: Preparation, rows: Rows, count: int) -> Preparation:
    from dask_ml.decomposition import PCA

    # dask-ml loses the spread of float32 columns that lie far from zero.
    wide = rows.map(_dense_float64, dtype=np.float64, sparse=False)
    scale = 1.0 if scaling.scale is None else scaling.scale
    tall = rows.width <= min(EXACT_PCA_COLUMNS, wide.grid.step)
    solver = {"svd_solver": "full"} if tall else {"svd_solver": "randomized", "iterated_power": 4}
    fitted = PCA(count, random_state=0, **solver).fit(as_dask("rows", wide) / scale)
    return replace(
        scaling, mean=np.asarray(fitted.mean_) * scale, components=np.asarray(fitted.components_).T
    )


def _dense_float64(block: Block) -> Array:
    return dense(block).astype(np.float64)


def swamping(seen: Survey, names: list[str] | None) -> list[str]:
    """Say so if distances are all but decided by one column."""
    variance = seen.columns.variance
    others = np.delete(variance, j := int(variance.argmax()))
    if len(others) < 1 or not others.any() or variance[j] * (1 - SWAMPING_SHARE) < others.sum():
        return []
    return [
        f"Column {j if names is None else repr(names[j])} has {variance[j] / variance.sum():.1%} "
        "of the variance, so it all but decides the clusters. If the columns are in different "
        "units, use standardize=True (--standardize)."
    ]
