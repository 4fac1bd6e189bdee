"""Spectral clustering with only k given: quality on public data, and time at scale."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.contenders import dask_ml, opt_in, ours, sklearn_spectral, slow
from benchmarks.generated import EdgeFile, Points, SparseGraph, ZarrPoints
from benchmarks.generators import PlantedPartition, Rings
from benchmarks.inputs import Public, halved, times

REAL_NMI = {"pendigits": 0.85, "letter": 0.43, "mnist": 0.80}
RECOVERED = Metric("ARI", scores.ari, at_least=0.99)
NEIGHBORS = {"affinity": "nearest_neighbors"}
PRECOMPUTED = {"affinity": "precomputed"}
# At 200,000 rows the 10-neighbour graph is only just connected. With a tenth more noise, even its
# exact eigenvectors no longer tell the rings apart.
TOUCHING_RINGS = Rings(noise=0.1)


def spectral(**options: Any) -> Contender:
    return ours("SpectralClustering", **options)


# A tiny input alone would not reach the code that "auto" picks for a large one.
DEFAULT = replace(
    spectral(),
    warm_ups=tuple(
        spectral(affinity=a).prepare for a in ("auto", "nearest_neighbors", "landmarks")
    ),
)


def edge_list(problem: Problem) -> Any:
    from distcluster import read

    return read(problem.X, graph=True)


def predict_held_out(problem: Problem) -> Callable[[], Any]:
    model = DEFAULT.prepare(problem)()
    return lambda: SimpleNamespace(labels_=model.predict(problem.held_out.X), fitted=model)


def held_out_nmi(problem: Problem, result: Any) -> float:
    return scores.nmi(problem.held_out, result)


def nmi_lost(problem: Problem, result: Any) -> float:
    return scores.nmi(problem, result.fitted) - held_out_nmi(problem, result)


def solvers(affinity: dict[str, str], arpack: Callable[[Contender], Contender]) -> list[Contender]:
    """Return scikit-learn with each solver. Its arpack factorises the graph, which can fill in."""
    return [
        *(slow(sklearn_spectral(solver, **affinity)) for solver in ("lobpcg", "amg")),
        arpack(sklearn_spectral("arpack", **affinity)),
    ]


def rings_in_zarr(d: int, rows: int) -> ZarrPoints:
    return ZarrPoints(Rings(d), rows, work_bytes=lambda rows: 150 * rows)


CASES = [
    *(
        Case(
            f"shapes/suite{suffix}",
            Public("suite/*", alter=times(factor)),
            [spectral(), sklearn_spectral("arpack", **NEIGHBORS)],
            [Metric("mean ARI", scores.ari, at_least=0.86)],
        )
        for suffix, factor in {"": 1, "-x1e-3": 1e-3, "-x1e3": 1e3}.items()
    ),
    *(
        Case(
            f"real/{name}",
            Public(f"real/{name}"),
            [DEFAULT, *solvers(NEIGHBORS, arpack=opt_in if name == "mnist" else slow)],
            [Metric("NMI", scores.nmi, at_least=bar)],
        )
        for name, bar in REAL_NMI.items()
    ),
    Case(
        "graphs/public",
        Public("graphs/*"),
        [spectral(**PRECOMPUTED), slow(sklearn_spectral("arpack", **PRECOMPUTED))],
        [Metric("mean AMI", scores.ami, at_least=0.53)],
    ),
    Case(
        "graphs/planted-10M-edges",
        SparseGraph(PlantedPartition(k=20, edges_per_node=10), 1_000_000),
        [spectral(**PRECOMPUTED), *solvers(PRECOMPUTED, arpack=opt_in)],
        [RECOVERED],
    ),
    Case(
        "graphs/planted-100M-edges",
        EdgeFile(PlantedPartition(k=20, edges_per_node=20), 5_000_000, lambda nodes: 4000 * nodes),
        # Every id from 0 appears, so labels in the order of the ids line up with the truth.
        [slow(spectral(feed=edge_list))],
        [RECOVERED],
    ),
    Case(
        "rings/1M",
        Points(Rings(), 1_000_000),
        [DEFAULT, dask_ml("SpectralClustering")],
        [RECOVERED],
    ),
    Case("rings/10M", rings_in_zarr(2, 10_000_000), [DEFAULT], [RECOVERED]),
    Case(
        "rings/100M",
        rings_in_zarr(2, 100_000_000),
        [slow(DEFAULT)],
        [RECOVERED],
        grows_from="rings/10M",
    ),
    Case("rings/1Mx128", rings_in_zarr(128, 1_000_000), [DEFAULT], [RECOVERED]),
    Case(
        "rings/10Mx128",
        rings_in_zarr(128, 10_000_000),
        [slow(DEFAULT)],
        [RECOVERED],
        grows_from="rings/1Mx128",
    ),
    Case(
        "neighbors/200k",
        Points(TOUCHING_RINGS, 200_000),
        [spectral(**NEIGHBORS), sklearn_spectral("arpack", **NEIGHBORS)],
        [RECOVERED, Metric("sine", scores.sine_to_sparse, at_most=0.01)],
    ),
    Case(
        "neighbors/2M",
        Points(TOUCHING_RINGS, 2_000_000, work_bytes=lambda rows: 1000 * rows),
        [slow(spectral(**NEIGHBORS))],
        # No bar: more rows build more bridges, so the exact answer need not be the rings.
        [Metric("ARI", scores.ari)],
        grows_from="neighbors/200k",
    ),
    *(
        Case(
            f"predict/{name}",
            Public(f"real/{name}", alter=halved),
            [Contender("distcluster", predict_held_out, role="ours")],
            [Metric("NMI", held_out_nmi), Metric("below the fit by", nmi_lost, at_most=0.02)],
        )
        for name in ("pendigits", "mnist")
    ),
]
