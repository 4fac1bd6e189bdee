"""Turns the input's rows into those that are clustered, the same way in `fit` and in `predict`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block, Sparse
from distcluster.base.em import Data
from distcluster.base.pca import principal_axes
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.simd.casts import READ_AS_THEY_ARE, converted, unit_rows, widen, working_type
from distcluster.simd.frame import dense
from distcluster.storage.rows import Grid, Rows

SWAMPING_SHARE = 0.95  # Of the variance, at which the other columns hardly move a label.
DENSE_SHARE = 0.25  # With more of their values present, rows take little more room when dense.
FAR = 30  # A mean of so many times the rows' spread costs their expanded squares three digits.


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
    dense: bool = False
    """Whether the fit was on dense rows, as which sparse ones are then treated."""
    origin: Array | float = 0.0
    """The prepared row that fitted centres and means are given relative to.

    Sparse rows cannot have every column's mean taken off, and must have a large one taken off. No
    distance depends on that, and neither does what users see.
    """
    fill: Array | None = None
    """What `missing="impute"` puts in each column's holes, before all else."""

    def changes(self, sparse: bool) -> bool:
        return self.unit or self.mean is not None or (sparse and self.dense)

    def densifies(self, sparse: bool) -> bool:
        """Whether rows in this form become dense at their full width."""
        if not sparse or self.components is not None:
            return False
        return self.dense or (self.mean is not None and np.mean(self.mean != 0) > DENSE_SHARE)

    def __call__(self, block: Block) -> Block:
        block = dense(block) if self.densifies(sp.issparse(block)) else block
        if self.mean is not None:
            block = self.affine(widen(block)).astype(working_type(block.dtype), copy=False)
        return unit_rows(block) if self.unit else widen(block)

    def affine(self, block: Block) -> Block:
        if self.mean is None:
            return block
        scale = np.ones(len(self.mean)) if self.scale is None else self.scale
        if not sp.issparse(block):
            block = block - self.mean
            if self.scale is not None:
                block /= scale
            return block if self.components is None else block @ self.components
        if self.components is not None:
            return (
                block.multiply(1 / scale) @ self.components - (self.mean / scale) @ self.components
            )
        return sp.csr_array(shifted(block, self.mean).multiply(1 / scale))

    def undone(self, rows: Array) -> Array:
        """Map prepared rows back to the input's columns and units."""
        if self.mean is None:
            return rows
        rows = rows if self.components is None else rows @ self.components.T
        return self.mean + (rows if self.scale is None else rows * self.scale)

    @property
    def log_volume(self) -> float:
        """What `undone` makes of a unit cube, by which densities in the two spaces differ."""
        if self.scale is None:
            return 0.0
        if self.components is None:
            return float(np.log(self.scale).sum())
        sides = np.linalg.qr(self.scale[:, None] * self.components, "r").diagonal()
        return float(np.log(np.abs(sides)).sum())

    def applied(self, rows: Rows) -> Rows:
        mapped = partial(rows.map, self, dtype=working_type(rows.dtype))
        if self.components is not None:
            return mapped(tail=self.components.shape[1:], sparse=False)
        if not self.densifies(rows.sparse):
            return mapped() if self.changes(rows.sparse) else widened(rows)
        return mapped(sparse=False, grid=Grid.of(*rows.shape))

    def compact(self, rows: Rows) -> Rows:
        """As `applied`, for a working copy: 8-bit and float16 rows stay about as they are."""
        if rows.sparse or self.mean is not None or not np.can_cast(rows.dtype, np.float16):
            return self.applied(rows)
        if rows.dtype in READ_AS_THEY_ARE and not self.unit:
            return rows
        return rows.map(partial(converted, dtype=np.float16, unit=self.unit), dtype=np.float16)


class Recipe(NamedTuple):
    """The preparation that was asked for."""

    standardize: bool
    pca: int | None
    unit: bool
    literal: bool
    """Whether a user's function sees the rows, which may care about their form and their origin."""

    def fit(self, runtime: Runtime, data: Data, seen: Survey) -> Preparation:
        runtime.depend_on(self)
        (n, d), mean, variance = data.rows.shape, seen.columns.mean, seen.columns.variance
        if self.pca and self.pca > min(n, d):
            raise ValueError(f"pca={self.pca} is more than {n:,} rows of {d:,} columns can give.")
        scale = np.where(self.standardize & (variance > (1e-14 * mean) ** 2), variance**0.5, 1.0)
        scaling = Preparation(mean, scale if self.standardize else None, dense=True)
        # Such a column has hardly any zeros, so taking its mean off costs no room.
        far = (mean / scale) ** 2 > FAR**2 * (variance / scale**2).sum()
        stays_sparse = data.rows.sparse and self._suits_sparse(seen.sample, far)
        if stays_sparse:
            origin = (mean * (self.standardize or self.pca is not None) - mean * far) / scale
            scaling = replace(scaling, mean=mean * far, dense=False, origin=origin)
        if self.pca:
            rows = Preparation(dense=not stays_sparse).applied(data.rows)
            centered = rows.map(scaling.affine, dtype=np.float64)
            axes = principal_axes(
                runtime, Data(centered, data.weights), seen.columns.weight, scaling.origin, self.pca
            )
            return Preparation(mean, scaling.scale, axes, self.unit)
        if self.standardize or (stays_sparse and far.any() and not self.literal):
            return replace(scaling, unit=self.unit)
        return Preparation(unit=self.unit, dense=not stays_sparse)

    def _suits_sparse(self, sample: Sparse, far: Array) -> bool:
        if self.literal and not self.pca:
            return not self.standardize
        if self.unit and not self.pca and (self.standardize or far.any()):
            return False  # Angles depend on the origin.
        return bool(sample.nnz <= DENSE_SHARE * math.prod(sample.shape))


def shifted(block: Sparse, mean: Array) -> Sparse:
    """Take a mean that is mostly zeros off each row."""
    return block - sp.csr_array(np.ones((block.shape[0], 1))) @ sp.csr_array(mean[None])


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
