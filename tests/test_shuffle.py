"""Moving and looking up rows between blocks, against NumPy and SciPy on the whole."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph

from distcluster.engine import shuffle
from distcluster.engine.runtime import Runtime
from distcluster.spectral.matrices.components import connected_components
from distcluster.spectral.matrices.sparse import multiply
from distcluster.spectral.solvers.aggregation import coarsen
from distcluster.storage.rows import Grid, MemoryRows, constant
from distcluster.storage.store import Store


@pytest.fixture(params=[None, "1MB"], ids=["in memory", "in the store"])
def runtime(request):
    with Runtime(memory_limit=request.param) as runtime:
        if request.param:
            runtime.pool.reserve(runtime.pool.size)
        yield runtime


@pytest.fixture
def requests(monkeypatch):
    """The sizes of what is read from stores."""
    sizes, read = [], Store.read

    def counted(*arguments):
        sizes.append(len(raw := read(*arguments)))
        return raw

    monkeypatch.setattr(Store, "read", counted)
    return sizes


def stored(runtime, values, step):
    rows = MemoryRows(values, Grid(values.shape[0], step))
    runtime.copy(
        rows,
        target := runtime.stored(rows.grid, values.shape[1:], values.dtype, sparse=rows.sparse),
    )
    return target


@pytest.mark.parametrize("seed", range(6))
def test_rows_are_taken_in_any_number_of_rounds(runtime, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(shuffle, "MOST_SECTIONS", rng.integers(2, 6))
    X = sp.random_array((n := rng.integers(50, 300), 5), density=0.5, rng=rng, format="csr")
    index, form = (
        rng.integers(n, size=rng.integers(1, 400)),
        [sp.csr_array, sp.csr_array.toarray][seed % 2],
    )
    rows, wanted = stored(runtime, form(X), 11), MemoryRows(index, Grid(len(index), 23))
    taken = shuffle.take(runtime, rows, wanted).whole()
    assert_array_equal(sp.csr_array(taken).toarray(), X.toarray()[index])


def test_values_are_summed_at_their_places(runtime):
    rng = np.random.default_rng(0)
    places, values = rng.integers(90, size=1000) ** 2 // 90, rng.random(1000)
    inputs = (MemoryRows(x, Grid(1000, 70)) for x in (places, values))
    sums = shuffle.reduce_at(
        runtime, "sum", np.add, constant(1, Grid(95, 8)), lambda *x: x, *inputs
    )
    assert_allclose(sums.whole(), 1 + np.bincount(places, values, 95))


def test_a_shuffle_makes_far_fewer_requests_than_there_are_pairs_of_blocks(monkeypatch, requests):
    monkeypatch.setattr(shuffle, "MOST_SECTIONS", 4)
    with Runtime() as runtime:
        runtime.pool.reserve(runtime.pool.size)
        places = MemoryRows(np.random.default_rng(0).permutation(6400), grid := Grid(6400, 100))
        sent = shuffle.shuffle(runtime, "send", lambda x: [x], places, targets=grid)
        assert runtime.run("count", lambda x: len(x[0]), sent, merge=np.add, grid=grid) == 6400
    assert len(requests) == 3 * 64 * 4 * 2  # Rounds, blocks, sections, and an index for each.


def test_a_block_of_a_banded_product_reads_only_its_halo(requests):
    n, step = 40_960, 4096
    band = sp.diags_array([1.0, 2.0, 3.0], offsets=[-5, 0, 5], shape=(n, n), format="csr")
    X = np.random.default_rng(0).normal(size=(n, 8))
    with Runtime() as runtime:
        tall, own = stored(runtime, X, step), band[3 * step : 4 * step]
        assert_allclose(multiply(runtime, MemoryRows(own), tall).whole(), own @ X)
    assert sum(requests) < 1.2 * X[:step].nbytes


def shuffled_graph(kind, rng, n=900):
    if kind == "random":
        W = sp.random_array((n, n), density=0.6 / n, rng=rng)
    else:  # Three long paths, in an order that no block can follow.
        W = sp.diags_array(np.arange(1.0, n) % 300, offsets=1)
    order = rng.permutation(n) if kind != "interleaved" else np.arange(n).reshape(-1, 9).T.ravel()
    (W := sp.csr_array(W + W.T)[order][:, order]).eliminate_zeros()
    return W.sorted_indices()


@pytest.mark.parametrize("kind", ["random", "paths", "interleaved"])
def test_components_are_scipys(runtime, kind):
    W = shuffled_graph(kind, np.random.default_rng(1))
    labels = csgraph.connected_components(W)[1]
    lowest = np.unique(labels, return_index=True)[1][labels]
    found = connected_components(runtime, MemoryRows(W, Grid(len(labels), 100)))
    assert_array_equal(found.whole(), lowest)


@pytest.mark.parametrize("kind", ["random", "paths"])
def test_a_coarse_graph_is_the_galerkin_product_whatever_the_blocks(runtime, kind):
    W = shuffled_graph(kind, np.random.default_rng(2))
    roots, found = np.sqrt(W.sum(axis=1)), []
    for grid in (Grid(900, 900), Grid(900, 70)):
        level = coarsen(runtime, MemoryRows(W, grid), MemoryRows(roots, grid), W.nnz, 16)
        found.append(P := level.prolong.whole().toarray())
        assert P.shape[1] < 0.6 * len(P)
        assert_allclose(P.T @ P, np.eye(P.shape[1]), atol=1e-12)
        assert_allclose(P @ level.roots.whole(), roots)
        assert_array_equal(level.restrict.whole().toarray(), P.T)
        assert_allclose(level.matrix.whole().toarray(), P.T @ (W @ P))
    assert_allclose(*found)
