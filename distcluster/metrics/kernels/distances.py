"""Sums of the distances from some rows to the rows of each cluster."""

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block
from distcluster.simd.frame import Frame, dense, padded, squared_lengths, whole_vectors
from distcluster.simd.jit import compiled, frozen

PRODUCTS_AT_ONCE = 2**16  # They stay in the second-level cache.


class DistanceSums:
    """For these `queries` (q, d), the sums (k, q) over the rows that have been added."""

    def __init__(self, queries: Block, k: int, cosine: bool) -> None:
        self.cosine, self.count = cosine, queries.shape[0]
        # The expanded square loses digits far from zero.
        self.origin = None if cosine or sp.issparse(queries) else Frame.around(queries).origin
        queries = self._framed(queries)
        self.turned = queries.T.tocsr() if sp.issparse(queries) else padded(queries.T)
        self.lengths = padded(squared_lengths(queries))
        self._sums = np.zeros((k, len(self.lengths)))

    @property
    def sums(self) -> Array:
        return self._sums[:, : self.count]

    def add(self, block: Block, labels: Array) -> None:
        lengths, labels = squared_lengths(block := self._framed(block)), frozen(labels, np.int64)
        step = max(64, PRODUCTS_AT_ONCE // len(self.lengths))
        for at in range(0, len(labels), step):
            products = whole_vectors(
                np.ascontiguousarray(dense(block[at : at + step] @ self.turned))
            )
            _add(products, lengths[at:], labels[at:], self.lengths, self.cosine, self._sums)

    def _framed(self, block: Block) -> Block:
        block = block.astype(np.float64)
        if self.cosine:
            lengths = np.sqrt(squared_lengths(block))[:, None]
            scales = 1 / np.where(lengths > 0, lengths, 1.0)
            return block.multiply(scales).tocsr() if sp.issparse(block) else block * scales
        return block if self.origin is None else block - self.origin


@compiled
def _add(
    products: Array, lengths: Array, labels: Array, theirs: Array, cosine: bool, sums: Array
) -> None:
    width, zero, one = len(theirs), simd.full_like(sums, 0.0), simd.full_like(sums, 1.0)
    for i in range(len(products)):
        length = simd.broadcast(lengths, i)
        for at in range(0, width, 8):
            product = simd.load(products, i * width + at)
            if cosine:
                distance = one - product
            else:
                square = length + simd.load(theirs, at) - product - product
                distance = simd.sqrt(simd.maximum(zero, square))  # In this order, NaN stays.
            simd.accumulate(sums, labels[i] * width + at, distance)
