import dask.array as da
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.metrics
from numpy.testing import assert_allclose

from distcluster import KMeans, describe, metrics, read

BY_ROWS = ["silhouette_score", "davies_bouldin_score", "calinski_harabasz_score"]
FORMS = [np.asarray, sp.csr_array, lambda X: da.from_array(X, (700, -1))]


@pytest.mark.parametrize("name", BY_ROWS)
@pytest.mark.parametrize("seed", range(6))
def test_scores_of_rows_equal_scikit_learns(name, seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([40, 900, 5000]), rng.integers(1, 20), rng.integers(2, 30)
    labels = 3 * rng.integers(k, size=n)
    X = (rng.normal(size=(n, d)) + rng.normal(size=(3 * k, d))[labels]) * (rng.random((n, d)) < 0.7)
    labels[0], labels[1::9], X[1] = 1000, -1, np.nan
    expected = getattr(sklearn.metrics, name)(X[labels >= 0], labels[labels >= 0])
    given = da.from_array(labels, 300) if seed % 2 else labels
    offset = 1e6 * (seed == 0)
    assert getattr(metrics, name)(FORMS[seed % 3](X + offset), given) == pytest.approx(
        expected, 1e-6, 1e-7
    )


@pytest.mark.parametrize("form", FORMS)
def test_the_cosine_silhouette_equals_scikit_learns(blobs, form):
    X, labels = blobs(1500)
    expected = sklearn.metrics.silhouette_score(X, labels, metric="cosine")
    assert metrics.silhouette_score(form(X), labels, metric="cosine") == pytest.approx(expected)


def test_a_sampled_silhouette_errs_as_its_standard_error_says():
    rng = np.random.default_rng(0)
    labels = rng.choice(5, 20_000, p=[0.7, 0.2, 0.09, 0.009, 0.001])
    X = rng.normal(size=(20_000, 3)) + 2 * rng.normal(size=(5, 3))[labels]
    exact = metrics.silhouette_score(X, labels)
    found = [
        metrics.silhouette_score(X, labels, sample_size=400, random_state=x) for x in range(30)
    ]
    errors = [(x - exact) / x.standard_error for x in found]
    assert exact.standard_error == 0
    assert abs(np.mean(errors)) < 0.5 < np.std(errors) < 1.6


@pytest.mark.parametrize("name", BY_ROWS)
def test_bad_input_is_named(name):
    X, score = np.arange(12.0).reshape(6, 2), getattr(metrics, name)
    for labels, message in (
        ([0] * 6, "from 2 clusters"),
        ([0, 1], "2 labels for 6 rows"),
        ([-1] * 6, "Every label"),
    ):
        with pytest.raises(ValueError, match=message):
            score(X, labels)
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="missing value"):
        score(X, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("seed", range(12))
def test_agreement_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.choice([3, 50, 20_000]), rng.choice([1, 2, 9, 3000])
    truth = rng.integers(k, size=n)
    labels = np.where(rng.random(n) < 0.6, truth, rng.integers(-1, k + seed % 2, n))
    labels[0], kept = 0, np.r_[True, labels[1:] >= 0]
    given = [truth, truth.astype(str), pd.Categorical(truth), da.from_array(truth * 1.5)][seed % 4]
    expected = sklearn.metrics.adjusted_rand_score(truth[kept], labels[kept])
    assert metrics.adjusted_rand_score(given, labels) == pytest.approx(expected, abs=1e-9)
    mean = {"average_method": ["arithmetic", "geometric", "min", "max"][seed % 4]}
    expected = sklearn.metrics.normalized_mutual_info_score(truth[kept], labels[kept], **mean)
    found = metrics.normalized_mutual_info_score(given, labels, **mean)
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_modularity_equals_networkxs(kind):
    rng, graph = np.random.default_rng(0), kind()
    graph.add_nodes_from(rng.permutation(60).tolist())
    graph.add_weighted_edges_from(
        (a, b, rng.random()) for a, b in rng.integers(60, size=(400, 2)).tolist()
    )
    labels, nodes = rng.integers(-1, 4, 60), np.array(list(graph))
    groups, inner = [set(nodes[labels == c]) for c in range(4)], graph.subgraph(nodes[labels >= 0])
    expected = nx.community.modularity(inner, groups, resolution=0.7)
    assert metrics.modularity(graph, labels, resolution=0.7) == pytest.approx(expected)
    if kind is not nx.DiGraph:
        matrix, table = nx.to_scipy_sparse_array(graph), nx.to_pandas_edgelist(graph)
        assert metrics.modularity(matrix, labels, resolution=0.7) == pytest.approx(expected)
        by_id = labels[np.argsort(nodes)]
        assert metrics.modularity(table, by_id, resolution=0.7) == pytest.approx(expected)


@pytest.mark.parametrize("form", FORMS)
def test_describe_equals_pandas(form):
    rng = np.random.default_rng(0)
    X, labels = (
        rng.normal(5, size=(9000, 11)) * (rng.random((9000, 11)) < 0.8),
        rng.integers(-1, 7, 9000),
    )
    X[rng.random(X.shape) < 0.1], X[labels == 2, 3], X[:, 4], labels[0] = np.nan, np.nan, 7, 99
    groups, found = (
        pd.DataFrame(X)[labels >= 0].groupby(labels[labels >= 0]),
        describe(form(X), labels),
    )
    assert found["size"].to_dict() == groups.size().to_dict()
    for name in ("mean", "std", "min", "max", "count"):
        assert_allclose(found[name], groups.agg(name), atol=1e-12, err_msg=name)
    weights = rng.integers(3, size=9000)
    repeated = describe(np.repeat(X, weights, axis=0), np.repeat(labels, weights))
    weighted = describe(form(X), labels, sample_weight=weights).loc[repeated.index]
    assert_allclose(weighted.iloc[:, 1:], repeated.iloc[:, 1:], atol=1e-12)


def test_labels_may_be_a_saved_model_or_a_file(blobs, tmp_path):
    table = pd.DataFrame(blobs(500, 2)[0], columns=["age", "spend"])
    table.to_csv(path := tmp_path / "table.csv", index=False)
    (model := KMeans(3, random_state=0).fit(table)).save(tmp_path / "model")
    table.assign(label=model.labels_).to_parquet(tmp_path / "labels.parquet")
    np.save(tmp_path / "labels.npy", model.labels_)
    for name in ("model", "labels.parquet", "labels.npy"):
        means = describe(read(path, columns="age"), tmp_path / name)["mean"]["age"]
        assert_allclose(means, table.groupby(model.labels_)["age"].mean())
