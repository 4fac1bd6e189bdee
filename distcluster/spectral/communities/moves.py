"""Moves nodes between groups for modularity (Blondel et al., 2008), all blocks at once."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.base.missing import Restored, Selection
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, reduce_at, shuffle
from distcluster.spectral.kernels.communities import NONE, move_nodes
from distcluster.spectral.matrices.sparse import Entries, assemble, sparse_grid
from distcluster.storage.rows import Grid, Rows, Span, constant, places

ACTIVE_SHARE = 0.8  # If all moved at once, two in different blocks could trade places for ever.
SETTLED_SHARE = 0.02  # Of the nodes. Merging groups mends the rest more cheaply than a pass.
MOST_SWEEPS = 12  # A bound only, which graphs without clusters reach.


@dataclass(frozen=True)
class Network:
    """A symmetric matrix. A node whose degree is given as zero is in no group."""

    matrix: Rows
    degrees: Rows
    total: float
    entries: int


def settle(
    runtime: Runtime,
    network: Network,
    start: tuple[Rows, int] | None,
    resolution: float,
    seed: int,
    sweeps: int | None = None,
) -> Rows:
    """Improve labels below a count or, without a `start`, begin with each node on its own.

    Unless the `sweeps` are given, they go on until few nodes move.
    """
    grid, rate, volumes = network.matrix.grid, resolution / network.total, network.degrees
    labels = start[0] if start else places(grid).map(np.int32, dtype=np.int32)
    volumes = volumes_of(runtime, network, *start) if start else volumes
    for sweep in range(sweeps or MOST_SWEEPS):
        kernel = partial(_move, rate, ACTIVE_SHARE if len(grid) > 1 else 1, [seed, 10, sweep])
        inputs = (
            network.matrix,
            network.degrees,
            labels,
            runtime.halo(labels),
            runtime.halo(volumes),
        )
        labels, targets = runtime.allocate(grid, (), np.int32), volumes.grid
        sent = shuffle(runtime, "moves", kernel, grid, *inputs, targets=targets, into=[labels])
        before, volumes = volumes, runtime.allocate(targets, (), np.float64)
        moved = runtime.run(
            "volumes", _changed, targets, before, sent, into=[volumes], merge=np.add
        )
        if moved <= SETTLED_SHARE * grid.n * (not sweeps):
            break
    return labels


def _move(
    rate: float,
    share: float,
    stream: list[int],
    span: Span,
    block: Sparse,
    degrees: Array,
    own: Array,
    labels: Halo,
    volumes: Halo,
) -> tuple[Records, Array]:
    rng, around = np.random.default_rng([*stream, span.number]), labels[block.indices]
    order = np.flatnonzero((degrees > 0) & (rng.random(len(own)) < share))
    order = rng.permutation(order) if share == 1 else order
    volumes.holding(own[order])
    known = around, own, degrees, volumes.holding(around)
    new = move_nodes(block, span.start, *known, rate, order)
    moved = np.flatnonzero(new != own)
    return [np.append(own[moved], new[moved]), np.append(-degrees[moved], degrees[moved])], new


def _changed(span: Span, volumes: Array, records: Records) -> tuple[Array, float]:
    return volumes + np.bincount(records[0] - span.start, records[1], len(volumes)), len(
        records[0]
    ) / 2


def volumes_of(runtime: Runtime, network: Network, labels: Rows, count: int) -> Rows:
    """The sum of each group's degrees."""
    zeros = constant(0, Grid.of(count, 1))
    return reduce_at(runtime, "volumes", np.add, zeros, _members, network.degrees, labels)


def _members(degrees: Array, labels: Array) -> tuple[Array, Array]:
    return labels[degrees > 0], degrees[degrees > 0]


def contract(runtime: Runtime, network: Network, labels: Rows) -> tuple[Rows, Network]:
    """Number the groups that have nodes, and return each node's, and the network of those."""
    grid, volumes = network.matrix.grid, volumes_of(runtime, network, labels, labels.shape[0])
    used = Selection(runtime, volumes.map(np.bool_, dtype=bool))
    numbers = runtime.halo(Restored(places(Grid(count := used.count, count)), used))
    groups = runtime.allocate(grid, (), np.int32)
    runtime.run("contract", _numbered, labels, network.degrees, numbers, into=[groups])
    blocks = sparse_grid(count, min(network.entries // 2, count**2))
    matrix = runtime.allocate(blocks, (count,), np.float32, sparse=True)
    assemble(runtime, matrix, partial(_ties, count), network.matrix, groups, runtime.halo(groups))
    degrees = volumes_of(runtime, network, groups, count)
    return groups, Network(matrix, degrees, network.total, min(network.entries // 2, count**2))


def _numbered(labels: Array, degrees: Array, numbers: Halo) -> Array:
    return np.where(degrees > 0, numbers[labels], NONE)


def _ties(count: int, block: Sparse, own: Array, groups: Halo) -> Entries:
    nodes, columns = np.flatnonzero(own != NONE), np.maximum(groups[block.indices], 0)
    present, rows = np.unique(own[nodes], return_inverse=True)
    places = rows.astype(block.indices.dtype), nodes.astype(block.indices.dtype)
    members = sp.csr_array((np.ones(len(nodes), block.dtype), places), (len(present), len(own)))
    product = (
        members @ sp.csr_array((block.data, columns, block.indptr), (len(own), count))
    ).tocoo()
    return present[product.row], product.col, product.data
