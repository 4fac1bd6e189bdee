import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics

from distcluster import GaussianMixture, KMeans, SpectralClustering, read
from distcluster.cli import main
from distcluster.report import report, sample
from distcluster.report.charts import Axis
from distcluster.report.contingency import Contingency
from distcluster.report.layout import flatten

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "</svg>{{ 7*7 }}&amp;"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.add(data.strip())


def facts_of(made):
    return json.loads(made._profile["facts"])


@pytest.mark.parametrize(("k", "classes"), [(1, 1), (1, 3), (4, 7), (30, 2)])
def test_merged_scores_are_scikit_learns(k, classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, k, 500)
    truth = np.where(rng.random(500) < 0.6, labels % classes, rng.integers(-1, classes, 500))
    parts = [Contingency.of(k, classes, labels[part], truth[part]) for part in np.s_[:77, 77:]]
    scores, known = parts[0].merge(parts[1]).scores(), (labels >= 0) & (truth >= 0)
    pair = truth[known], labels[known]
    assert scores["ari"] == pytest.approx(metrics.adjusted_rand_score(*pair))
    assert scores["nmi"] == pytest.approx(metrics.normalized_mutual_info_score(*pair))
    table = metrics.cluster.contingency_matrix(*pair)
    assert scores["purity"] == pytest.approx(table.max(axis=0).sum() / known.sum())


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
def test_means_are_exact_and_the_sample_is_bounded_but_has_a_rare_cluster(form):
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    X[:10_000, 1] += 20
    X[-5:, 2] -= 900
    X[7, 0] = np.nan
    model = KMeans(3, missing="skip", random_state=0).fit(form(X))
    made = report(model, form(X))
    facts, labels = facts_of(made), model.labels_
    for label, cluster in zip(facts["described"], facts["clusters"], strict=True):
        np.testing.assert_allclose(
            [x["mean"] for x in cluster["means"]], X[labels == label].mean(0)
        )
        assert {labels[int(row["name"])] for row in cluster["typical"]} == {label}
    np.testing.assert_allclose([x["spread"] for x in facts["columns"]], X[labels >= 0].std(axis=0))
    assert [x["traits"][0]["name"] for x in facts["clusters"]] == [
        "column 1",
        "column 1",
        "column 2",
    ]
    assert len(made._profile["labels"]) < 1.1 * sample.SAMPLE_ROWS
    assert (made._profile["labels"] == labels[-1]).sum() == 5
    assert made.summary["skipped"] == 1


def test_hostile_names_ids_and_classes_appear_as_text(tmp_path, blobs):
    X, y = blobs(n=60, d=2)
    frame = pd.DataFrame(X, columns=HOSTILE[:2])
    frame["<b>id"], frame["<u>"] = "<iframe>", np.array(HOSTILE)[y]
    frame.to_csv(source := tmp_path / "<embed>.csv", index=False)
    run, path = str(tmp_path / "run.zarr"), tmp_path / "r.html"
    main(["gmm", str(source), "-k", "3", "-o", run, "--id-column", "<b>id", "--truth", "<u>"])
    source.unlink()  # The run alone is enough.
    assert main(["report", run, "-o", str(path)]) == 0
    page = Page(path.read_text())
    assert {*HOSTILE, "<iframe>", "3 clusters in <embed>.csv"} <= page.texts
    assert not page.tags & {"script", "img", "iframe", "embed", "u", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert Page(report(run)._repr_html_()).tags == {"iframe"}


def test_a_graph_shows_its_hubs_and_the_edges_that_stay_inside():
    cliques = [(f"{c}{i}", f"{c}{j}") for c in "ab" for i in range(5) for j in range(i)]
    graph = read(pd.DataFrame([*cliques, ("a3", "b1")], columns=["source", "target"]), graph=True)
    made = report(SpectralClustering(2, random_state=0).fit(graph), graph)
    clusters = facts_of(made)["clusters"]
    assert [x["inside"] for x in clusters] == pytest.approx([20 / 21] * 2)
    assert {tuple(x["hubs"][0].values()) for x in clusters} == {("a3", 5), ("b1", 5)}
    assert len(made._profile["edges"]) == 21
    assert {"a3", "The spectrum"} <= Page(made.html).texts


def test_a_graph_of_many_blocks_is_described_as_numpy_counts_it(monkeypatch):
    monkeypatch.setattr("distcluster.storage.rows.MAX_BLOCK_ROWS", 64)
    rng = np.random.default_rng(1)
    pairs = rng.integers(0, 100, (3000, 2)) + 100 * (rng.random((3000, 2)) < 0.02)
    pairs = np.vstack([pairs, 199 - pairs])
    graph = read(pairs, graph=True)
    model = SpectralClustering(2, random_state=0).fit(graph)
    facts, labels = facts_of(report(model, graph)), np.asarray(model.labels_)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    degrees = np.bincount(pairs.ravel())
    for label, cluster in zip(facts["described"], facts["clusters"], strict=True):
        own = np.where(labels == label, degrees, 0)
        inside = 2 * (labels[pairs] == label).all(axis=1).sum() / own.sum()
        assert cluster["inside"] == pytest.approx(inside, rel=1e-4)
        hubs = np.argsort(-own, kind="stable")[:6].tolist()
        assert cluster["hubs"] == [{"name": str(x), "degree": degrees[x]} for x in hubs]


def test_of_many_clusters_a_selection_is_described():
    X = np.random.default_rng(0).random((3000, 2))
    made = report(KMeans(300, random_state=0).fit(X), X)
    sizes, described = np.array(made.summary["sizes"]), facts_of(made)["described"]
    assert made.html.count("<article") == len(described) == 24
    assert (sizes[described[0]], sizes[described[-1]]) == (sizes.max(), sizes.min())
    assert len(made.html) < 250_000


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:.*too few rows for a full covariance")
@pytest.mark.parametrize(
    "X",
    [np.ones((30, 3)), np.arange(9.0)[:, None], np.eye(2, 50), 1e12 + np.eye(4), 1e-20 * np.eye(2)],
    ids=["constant", "one column", "two rows", "far from zero", "tiny"],
)
@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_degenerate_data_still_give_a_page(estimator, X):
    html = report(estimator(2, random_state=0).fit(X), X).html
    assert not re.search(r"\b(nan|inf|None)\b", html)


def test_a_projection_is_used_only_where_it_keeps_clusters_apart(blobs):
    assert flatten(*blobs(n=90, d=8, k=3), True).share > 0.8
    X, y = blobs(n=120, d=12, k=12, apart=9)
    xy, share = flatten(X, y, True)
    assert share is None
    assert metrics.silhouette_score(xy, y) > 0.5


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1], ["0", "0.2", "0.4", "0.6", "0.8", "1"]),
        ([-5000, 12_000], ["-5,000", "0", "5,000", "10,000"]),
        ([100.001, 100.004], ["100.001", "100.002", "100.003", "100.004"]),
    ],
)
def test_ticks_are_round_and_distinct(values, expected):
    assert [text for _, text in Axis.around(values, 0, 100).ticks] == expected
