import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read

MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n% note\n4 4 2\n2 1 0.5\n 3  2 2\n"


def listed(dataset):
    """The edges, by the ids of their nodes."""
    ids, edges = dataset.ids.read(0, dataset.n_samples).to_pylist(), dataset.edges
    assert edges.pairs.dtype == np.int64
    pairs = [(ids[a], ids[b]) for a, b in edges.pairs.whole()]
    if edges.weights is None:
        return pairs
    assert edges.weights.grid == edges.pairs.grid
    return [(*pair, weight) for pair, weight in zip(pairs, edges.weights.whole(), strict=True)]


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("# Nodes: 3\r\n# From\tTo\r\n0\t1\r\n# more\r\n1\t9\r\n", [(0, 1), (1, 9)]),
        ("% sym\n% 2 3\n0 1 {}\n1000000000000000 -4 {}\n", [(0, 1), (10**15, -4)]),
        ("007,7\n7,8\n", [("007", "7"), ("7", "8")]),
        ("ann bob\nbob NA\n", [("ann", "bob"), ("bob", "NA")]),
        ("#a #b\n#b #c\n", [("#a", "#b"), ("#b", "#c")]),
        ("Source,Target\nann, bob\n", [("ann", "bob")]),
        ("weight,kind,to,from\n0.5,x,2,1\n", [(1, 2, 0.5)]),
        ("a b 2\nb c 0.5\n", [("a", "b", 2), ("b", "c", 0.5)]),
        ("user,friend,time\n1,2,1700000000\n", [(1, 2)]),
    ],
)
def test_edge_lists(opened, text, content, edges):
    assert listed(opened(text(content, "edges.txt"), graph=True)) == edges


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,1\n2,3,-1\n", "row 2: an edge has the weight -1"),
        ("1,2,1\n2,3,\n", "row 2: an edge has the weight nan"),
        ("1,2\n2,\n3,4\n", "row 2: the node in column '2' is missing"),
        ("1 2 1 1700000000\n", "--columns"),
        ("100000,2\n1e+05,3\n", "one node in two ways"),
        ("".join(f"{i},{i + 1}\n" for i in range(30)) + "from,to\n", "but also 'from', 'to'"),
        (MATRIX.replace("4 4 2", "4 4 3"), "declares 3 entries, but has 2"),
        (MATRIX.replace("2 1", "5 1"), "integers from 1 to 4"),
        (MATRIX.replace("4 4", "4 5").replace("symmetric", "general"), "must be square"),
        (MATRIX.replace("4 4", f"{10**15} {10**15}"), "would need about"),
    ],
)
def test_faulty_graphs(opened, text, content, message):
    with pytest.raises(ValueError, match=message):
        opened(text(content, "edges.txt"), graph=True)


def test_matrix_market_keeps_isolated_nodes(opened, text):
    dataset = opened(text(MATRIX, "g.mtx"), graph=True)
    assert (listed(dataset), dataset.edges.n_nodes) == ([(2, 1, 0.5), (3, 2, 2)], 4)


@pytest.mark.parametrize("scale", [1, 10**12])
def test_a_large_list_is_stored_and_resumed(tmp_path, small_blocks, scale):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.integers(0, 900, (5000, 2)) * scale, columns=["u", "v"])
    frame.assign(weight=1.5).to_parquet(tmp_path / "edges.parquet")
    for _ in ("parsed", "resumed"):
        with Runtime(tmp_path / "work", "1MB") as runtime:
            dataset = open_dataset(read(tmp_path / "edges.parquet", graph=True), runtime)
            assert not dataset.edges.pairs.in_memory
            assert listed(dataset) == [(u, v, 1.5) for u, v in frame.to_numpy().tolist()]
            assert sum(dataset.row_chunks) == len(np.unique(frame))


def test_graphs_that_a_program_holds(opened):
    edges = [(0, 1, 2.0), (3, 1, 0.5)]
    adjacency = sp.coo_array(([2, 0.5], ([0, 3], [1, 1])), shape=(4, 4))
    arrays = np.array(edges), da.from_array(np.array(edges))
    for source in (*arrays, pd.DataFrame(edges), adjacency, adjacency.toarray()):
        assert listed(opened(source, graph=True)) == edges


IDS = {
    "consecutive": lambda i: i - 7,
    "with gaps": lambda i: 3 * i,
    "in two runs": lambda i: i + 50_000 * (i > 400),
    "far apart": lambda i: (i - 450) * 10**15,
    "unsigned": lambda i: np.uint64(2**63 + 5 * i),
    "words": lambda i: f"é{i}",
    "numbers and words": lambda i: str(i) if i < 800 else f"n{i}",
    "numbers with zeros": lambda i: str(i) if i < 800 else f"0{i}",
}


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_nodes_of_many_pieces_are_numbered_in_order(
    tight, tmp_path, monkeypatch, small_pieces, small_blocks, kind, form
):
    monkeypatch.setattr("distcluster.io.graphs.nodes.SAMPLE_STRIDE", 7)
    monkeypatch.setattr("distcluster.io.graphs.nodes.SAMPLES_PER_BUCKET", 20)
    monkeypatch.setattr("distcluster.storage.rows.MIN_BLOCK_ROWS", 4)
    ends = np.random.default_rng(5).integers(0, 900, (2000, 2))
    ends = np.vstack([ends, np.arange(900).reshape(-1, 2)])
    ends = ends[np.argsort(ends.max(axis=1))]  # So that the first pieces have only numbers.
    frame = pd.DataFrame(ends, columns=["source", "target"]).map(IDS[kind])
    path = tmp_path / f"edges.{form}"
    if form == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, row_group_size=300)
    as_text = (kind, form) == ("unsigned", "csv")
    expected = [tuple(map(str, x)) if as_text else x for x in frame.itertuples(False, None)]
    by_value = (kind, form) == ("numbers with zeros", "csv")
    dataset = open_dataset(read(path, graph=True), tight)
    assert listed(dataset) == expected
    nodes = sorted({x for pair in expected for x in pair}, key=float if by_value else None)
    assert dataset.ids.read(0, dataset.n_samples).to_pylist() == nodes
