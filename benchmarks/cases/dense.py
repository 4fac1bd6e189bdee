"""Exact spectral clustering, with the n × n affinity on disk."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.contenders import SKLEARN, opt_in, ours, plain_read, sklearn_spectral, slow
from benchmarks.generated import Points
from benchmarks.generators import Blobs
from benchmarks.inputs import Public

PAPER_PASSES = {"satimage": 12, "segment": 16, "vehicle": 12, "vowel": 12}
LETTER = {"affinity": "rbf", "gamma": 0.03}
LARGE = Blobs(d=16, k=10)
FOUND = [Metric("ARI", scores.ari), Metric("passes", scores.attribute("n_passes_"))]
COLUMNS = 32  # As in the default fit with this k.


def one_product(work_dir: Path, X: np.ndarray) -> None:
    """Multiply a tall block by the affinity of `X` that an earlier fit left in `work_dir`."""
    from distcluster.engine.runtime import Runtime
    from distcluster.spectral.matrices.dense import DenseOperator
    from distcluster.spectral.matrices.tiles import StoredTiles, tile_grid
    from distcluster.spectral.solvers import tall
    from distcluster.storage.record import read_record
    from distcluster.storage.store import Store

    stored = read_record(Store(next(work_dir.glob("affinity-*"))))
    operator = DenseOperator(StoredTiles(tile_grid(len(X)), stored["packed"]), stored["degrees"])
    with Runtime() as runtime:
        operator.multiply(runtime, tall.gaussian(runtime, operator.grid, COLUMNS, np.float64, 0))


def on_disk(**parameters: object) -> Contender:
    return ours(
        "SpectralClustering", given=lambda problem: {"work_dir": problem.work_dir}, **parameters
    )


def matrix_bytes(rows: int) -> float:
    """Return the size of one float32 triangle, with room for the diagonal tiles."""
    return 2.1 * rows**2


class FittedPoints(Points):
    """Points, and the work folder of a finished fit to them."""

    def size(self, rows: int) -> float:
        return matrix_bytes(rows)

    def write(self, folder: Path, rows: int) -> None:
        super().write(folder, rows)
        with warnings.catch_warnings(action="ignore"):  # Only the matrix is wanted.
            fit = on_disk(affinity="rbf", max_iter=1)
            fit.prepare(replace(self.open(folder), work_dir=folder / "work"))()

    def open(self, folder: Path) -> Problem:
        return replace(super().open(folder), folder=folder / "work")


CASES = [
    *(
        Case(
            f"dense/{name}",
            Public(f"real/{name}"),
            [ours("SpectralClustering", affinity="rbf", embedding="plain")],
            [
                Metric("sine", scores.sine_to_dense, at_most=0.01),
                Metric("passes", scores.attribute("n_passes_"), at_most=passes),
                Metric("NMI", scores.nmi),
            ],
        )
        for name, passes in PAPER_PASSES.items()
    ),
    Case(
        "dense/letter",
        Public("real/letter"),
        [
            on_disk(**LETTER),
            slow(sklearn_spectral("lobpcg", **LETTER)),
            *(opt_in(sklearn_spectral(solver, **LETTER)) for solver in ("arpack", "amg")),
        ],
        [
            Metric("NMI", scores.nmi, at_least=-0.01, versus=f"{SKLEARN}-lobpcg"),
            Metric("passes", scores.attribute("n_passes_")),
        ],
    ),
    Case("dense/10k", Points(LARGE, 10_000), [on_disk(affinity="rbf")], FOUND),
    Case(
        "dense/100k",
        Points(LARGE, 100_000, work_bytes=matrix_bytes),
        [slow(on_disk(affinity="rbf"))],
        FOUND,
        grows_from="dense/10k",
    ),
    Case(
        "dense/100k-cold-pass",
        FittedPoints(LARGE, 100_000),
        [
            Contender("distcluster", lambda p: lambda: one_product(p.folder, p.X), role="ours"),
            plain_read("affinity-*"),
        ],
    ),
]
