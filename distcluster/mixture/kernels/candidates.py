"""Each row's few likeliest components, which a truncated E-step keeps up to date."""

import numpy as np

from distcluster.arrays import Array
from distcluster.simd.jit import compiled, frozen

KEPT = 16  # The most components that share a row.
ALWAYS_KEPT = 6  # Runners-up, which may yet win the row as the components move.
NEGLIGIBLE_NATS = 25.0  # A component so far behind adds under 2e-11 to the row's bound.
# Neighbours of a row's best component that an iteration tries: the nearest, some of the near ones
# in turn, and some of all in turn. On embeddings, the last close a gap of 2% to exact EM's gain.
NEAREST, OF_NEAR, TRIED = 4, 4, 18
NEAR, NEIGHBORS = 64, 800


def proposed(kept: Array, neighbors: Array, turn: int) -> Array:
    """Add to each row's `kept` components (b, KEPT) some `neighbors` (k, ·) of the first."""
    result = np.full((len(kept), KEPT + TRIED), -1, np.int32)
    _propose(frozen(kept), frozen(neighbors), turn, np.full(len(neighbors), -1), result)
    return result


@compiled
def _propose(kept: Array, neighbors: Array, turn: int, taken: Array, result: Array) -> None:
    rest = neighbors.shape[1] - NEAREST
    for i in range(len(kept)):
        for j in range(KEPT):
            c = kept[i, j]
            if c >= 0:
                result[i, j], taken[c] = c, i
        for j in range(TRIED):
            place = j
            if j >= NEAREST + OF_NEAR:
                place = NEAREST + (turn * (TRIED - NEAREST - OF_NEAR) + j) % rest
            elif j >= NEAREST:
                place = NEAREST + (turn * OF_NEAR + j - NEAREST) % min(rest, NEAR)
            c = neighbors[kept[i, 0], place]
            if taken[c] != i:
                result[i, KEPT + j], taken[c] = c, i


def best(candidates: Array, joints: Array) -> tuple[Array, Array]:
    """The components to keep (b, KEPT), likeliest first, and their log joint densities."""
    kept, logs = np.full((len(joints), KEPT), -1, np.int32), np.full((len(joints), KEPT), -np.inf)
    _select(candidates, joints, kept, logs)
    return kept, logs


@compiled
def _select(candidates: Array, joints: Array, kept: Array, logs: Array) -> None:
    for i in range(len(joints)):
        count = 0
        for j in range(joints.shape[1]):
            joint = joints[i, j]
            if candidates[i, j] < 0 or (count == KEPT and joint <= logs[i, -1]):
                continue
            at = min(count, KEPT - 1)
            while at and logs[i, at - 1] < joint:
                kept[i, at], logs[i, at] = kept[i, at - 1], logs[i, at - 1]
                at -= 1
            kept[i, at], logs[i, at], count = candidates[i, j], joint, min(count + 1, KEPT)
        for j in range(ALWAYS_KEPT, count):
            if logs[i, j] < logs[i, 0] - NEGLIGIBLE_NATS:
                kept[i, j], logs[i, j] = -1, -np.inf
