"""The table of affinities that are made from features."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distcluster.base.survey import Survey
from distcluster.simd.frame import Frame
from distcluster.spectral.affinity import dense, landmarks, neighbors
from distcluster.spectral.embedder import Embedded, Embedder
from distcluster.spectral.extension import frame_of, framed
from distcluster.storage.rows import Rows


class Affinity(NamedTuple):
    description: str
    embed: Callable[[Embedder, Rows, Survey, Any], Embedded]
    """Takes the prepared rows, what was seen of them, and the estimator for its parameters."""
    disk_bytes: Callable[[int, Any], int]
    """For so many rows."""
    dense: bool = False
    factored: bool = False
    """Whether it keeps no training rows, and computes its eigenvectors when they are read."""


def _in_frame(
    embed: Callable[[Embedder, Rows, Frame, Any], Embedded],
) -> Callable[[Embedder, Rows, Survey, Any], Embedded]:
    """Give an affinity float32 points from which the rows' offset and units have dropped out."""

    def on_rows(embedder: Embedder, rows: Rows, seen: Survey, options: Any) -> Embedded:
        frame = frame_of(seen.sample, float(seen.columns.variance.sum()))
        points = rows.map(partial(framed, frame, rows.sparse), dtype=np.float32)
        return embed(embedder, points, frame, options)

    return on_rows


AFFINITIES = {
    "rbf": Affinity(
        "the exact dense affinity (rbf)", _in_frame(dense.gaussian), dense.disk_bytes, dense=True
    ),
    "nearest_neighbors": Affinity(
        "a graph of nearest neighbours", _in_frame(neighbors.neighbors), neighbors.disk_bytes
    ),
    "landmarks": Affinity(
        "landmarks", _in_frame(landmarks.landmarks), landmarks.disk_bytes, factored=True
    ),
    "function": Affinity("a function's affinity", dense.function, dense.disk_bytes, dense=True),
}
