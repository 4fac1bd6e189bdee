"""One pass that draws a sample of every cluster, and sums the columns of some."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.missing import filled
from distcluster.base.survey import gaps_in
from distcluster.engine.runtime import Runtime
from distcluster.metrics.kernels.clusters import Statistics
from distcluster.simd.casts import widen
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import BLOCK_VALUES, Rows, Span, stack

SAMPLE_ROWS = 2000  # As many points as a picture can show apart.
LEAST_OF_A_CLUSTER = 0.015  # Of the sample, so that a rare cluster can be seen and described.
SAMPLE_VALUES = 2**21  # Of wide rows, the sample is no larger than a block.


@dataclass(frozen=True)
class Sample:
    """Rows drawn at random, with exact statistics of all rows that have a label."""

    positions: Array  # (s,)
    labels: Array  # (s,)
    parts: list[Block]
    statistics: Statistics
    """Of all labelled rows as one cluster."""
    weights: Array  # (described,)
    sums: Block  # (described, d), sparse if the rows are
    lacking: Block  # (described, d) the weight of the holes
    digest: str
    """The same as `survey.digest` of the rows, which saves a pass for that alone."""

    def merge(self, other: Sample) -> Sample:
        return Sample(
            np.concatenate([self.positions, other.positions]),
            np.concatenate([self.labels, other.labels]),
            self.parts + other.parts,
            self.statistics.merge(other.statistics),
            self.weights + other.weights,
            self.sums + other.sums,
            self.lacking + other.lacking,
            fingerprint(self.digest, other.digest),
        )

    @property
    def rows(self) -> Block:
        return stack(self.parts)


def draw(
    runtime: Runtime, rows: Rows, labels: Rows, sizes: Array, described: Array, weights: Rows | None
) -> Sample:
    # A sparse grid's step follows the number of values that a row really has.
    width = min(rows.width, BLOCK_VALUES // rows.grid.step) if rows.sparse else rows.width
    wanted = min(SAMPLE_ROWS, max(100, SAMPLE_VALUES // max(width, 1)))
    rates = np.full(len(sizes) + 1, wanted / sizes.sum())  # The last is for the label -1.
    least = max(10, LEAST_OF_A_CLUSTER * wanted)
    rates[described], rates[-1] = np.maximum(rates[0], least / sizes[described]), 0
    slots = np.full(len(rates), len(described))
    slots[described] = np.arange(len(described))
    inputs: list[Any] = [rows.grid, rows, labels, *filter(None, [weights])]
    kernel = partial(_draw, rates, slots, len(described))
    sample: Sample = runtime.run("sample", kernel, *inputs, merge=Sample.merge)
    return sample


def _draw(
    rates: Array,
    slots: Array,
    count: int,
    span: Span,
    block: Block,
    labels: Array,
    weights: Array | None = None,
) -> Sample:
    digest, block, b = fingerprint(block), widen(block), len(labels)
    chosen = np.flatnonzero(np.random.default_rng(span.number).random(b) < rates[labels])
    statistics = Statistics.of(block, np.minimum(labels, 0), weights)
    # Rows of other clusters, and those without a label, are summed into a spare slot.
    own = np.ones(b) if weights is None else weights
    members = sp.csc_array((own, slots[labels], np.arange(b + 1)), shape=(count + 1, b))
    members = members.tocsr() if sp.issparse(block) else members
    zeroed = filled(np.zeros(block.shape[1]), block)
    holes = sp.csr_array(block.shape)
    if zeroed is not block:
        places = gaps_in(block)
        holes = sp.csr_array((np.ones(len(places[0])), places), block.shape)
    totals = members.sum(axis=1)[:count], (members @ zeroed)[:count], (members @ holes)[:count]
    drawn = span.start + chosen, labels[chosen], [block[chosen]]
    return Sample(*drawn, statistics, *totals, digest)
