import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import rasterio
import xarray as xr
import zarr
from sklearn.metrics import adjusted_rand_score

import distcluster
from distcluster import metrics
from distcluster.cli import flags, parser, views
from distcluster.cli.scheduler import connected
from distcluster.io.options import Options


@pytest.mark.parametrize("method", parser.METHODS)
def test_a_run_has_the_librarys_labels_for_load_zarr_and_xarray(summary_of, table, method):
    summary = summary_of(
        f"{method} table.csv -k 3 -o run.zarr --seed 4 --truth kind --id-column name --labels l.csv"
    )
    estimator = getattr(distcluster, parser.METHODS[method].estimator)
    expected = estimator(3, random_state=4).fit_predict(table[["a", "b", "c"]])
    exported, opened = pd.read_csv("l.csv"), xr.open_zarr("run.zarr")
    for labels in (
        exported["label"],
        opened["labels"],
        zarr.open_group("run.zarr", mode="r")["labels"][:],
        distcluster.load("run.zarr").predict(table),
    ):
        np.testing.assert_array_equal(labels, expected)
    assert exported["name"].tolist() == opened["id"].values.tolist() == table["name"].tolist()
    assert summary["sizes"] == [40, 40, 40]
    assert summary["scores"] == pytest.approx({"ari": 1, "nmi": 1, "purity": 1, "rows": 120})
    assert summary["input"]["columns"] == ["a", "b", "c"]
    assert summary["results"] == {"run": "run.zarr", "labels": "l.csv"}
    assert "work" not in os.listdir("run.zarr")


@pytest.mark.parametrize("method", parser.METHODS)
def test_k_can_be_chosen(summary_of, table, method):
    summary = summary_of(f"{method} table.csv -k auto --max-clusters 6 -o run.zarr --report r.html")
    assert summary["n_clusters"] == summary["selection"]["chosen"] == 3
    assert "The choice of k" in Path("r.html").read_text()


def test_outputs_are_stored_and_exported(summary_of, table):
    summary_of(
        "gmm table.csv -k 3 -o run.zarr --outputs log_density,probability --labels l.parquet"
    )
    model, exported = distcluster.load("run.zarr"), pd.read_parquet("l.parquet")
    np.testing.assert_allclose(exported["log_density"], model.score_samples(table))
    stored = xr.open_zarr("run.zarr")["probability"]
    np.testing.assert_allclose(stored, model.predict_proba(table).max(axis=1))


@pytest.mark.parametrize("spell", [str, lambda node: f"n{node}"], ids=["numbers", "text"])
def test_a_graphs_nodes_come_back_beside_their_labels(summary_of, planted, spell):
    W, y = planted(n=90, mixing=0.02)
    Path("e.txt").write_text(
        "".join(f"{spell(7 * i)} {spell(7 * j)}\n" for i, j in zip(*W.nonzero(), strict=True))
    )
    summary = summary_of("spectral e.txt --graph -k 3 -o run.zarr --seed 0")
    run = xr.open_zarr("run.zarr")
    found = dict(zip(map(str, run["id"].values), run["labels"].values, strict=True))
    assert adjusted_rand_score(y, [found[spell(7 * i)] for i in range(90)]) == 1
    assert summary["input"]["nodes"] == 90


@pytest.mark.parametrize("cells", [4, 13, 1000])
def test_a_cubes_labels_open_as_a_map(summary_of, monkeypatch, cells):
    monkeypatch.setattr(views, "MAP_CHUNK_CELLS", cells)
    wet = np.add.outer(np.arange(5), np.arange(6)) % 3 == 0
    values = np.stack([wet * 9.0, wet * -3.0])
    values[0, 1, 1] = np.nan
    coords = {"y": np.linspace(50, 51, 5), "x": np.arange(6) * 30}
    cube = xr.DataArray(values, coords, ["band", "y", "x"], "light")
    cube.to_zarr("cube.zarr", zarr_format=2)
    summary = summary_of("kmeans cube.zarr --feature-dims band -k 2 -o run.zarr --missing skip")
    labels = xr.open_zarr("run.zarr", group="map")["labels"].load()
    expected = np.where(wet, labels[0, 0], 1 - labels[0, 0])
    expected[1, 1] = -1
    xr.testing.assert_equal(labels, xr.DataArray(expected, coords, ["y", "x"]))
    assert summary["skipped"] == 1


def test_predict_matches_columns_by_name(summary_of, table):
    summary_of("kmeans table.csv -k 3 -o run.zarr --labels fit.npy")
    new = table[["kind", "c", "b", "a"]][:30].copy()
    new.loc[2, "b"] = np.nan
    new.to_csv("new.csv", index=False)
    summary = summary_of("predict run.zarr new.csv --labels new.npy --missing skip --truth kind")
    expected = np.load("fit.npy")[:30]
    expected[2] = -1
    np.testing.assert_array_equal(np.load("new.npy"), expected)
    assert (summary["skipped"], summary["scores"]["ari"]) == (1, 1)


def test_starting_centres_come_from_a_file(summary_of):
    np.save("x.npy", np.array([[0.0], [1.0], [10.0], [11.0]]))
    np.save("start.npy", np.array([[12.0], [2.0]]))
    line = "kmeans x.npy -k 2 -o run.zarr --init start.npy"
    assert summary_of(line)["inertia"] == 1
    assert distcluster.load("run.zarr").cluster_centers_.tolist() == [[10.5], [0.5]]
    assert summary_of(line)["status"] == "already finished"


def test_a_dry_run_predicts_the_dense_affinitys_size_and_writes_nothing(command, summary_of):
    np.save("x.npy", np.zeros((20_000, 2), np.float32))
    line = "spectral x.npy -k 4 -o run.zarr --affinity rbf --memory-limit 1GB --dry-run"
    plan = summary_of(line)
    assert plan["disk"]["parts"]["affinity"] == pytest.approx(2 * 20_000**2, rel=0.15)
    assert plan["memory"]["estimate"] < plan["memory"]["limit"] == 10**9
    assert "affinity" not in summary_of(f"{line} --no-store-affinity")["disk"]["parts"]
    assert "exact dense affinity" in command(line).out
    assert os.listdir() == ["x.npy"]


def test_names_from_a_file_cannot_drive_the_terminal(command, table):
    table.rename(columns={"a": "[red]\x1b[2J", "kind": "\u202eb"}).to_csv("odd.csv", index=False)
    outcome = command("kmeans odd.csv -k 3 -o run.zarr")
    assert r"[red]\x1b[2J, b, c" in outcome.out
    assert not {"\x1b", "\u202e"} & set(outcome.out + outcome.err)


def test_a_warning_is_said_once_and_without_source_code(command):
    np.save("x.npy", np.eye(4).repeat(5, axis=0))
    outcome = command("kmeans x.npy -k 7 -o run.zarr --quiet --report r.html")
    (line,) = outcome.err.splitlines()
    assert (outcome.status, outcome.out) == (0, "")
    assert line.startswith("warning: Only 4 of the 7 clusters")


@pytest.mark.parametrize("method", parser.METHODS.values(), ids=parser.METHODS)
def test_every_parameter_and_option_is_a_flag(method):
    parameters = set(inspect.signature(getattr(distcluster, method.estimator)).parameters)
    declared = {flag.name for flag in method.flags + flags.PREPARATION + flags.RESOURCES}
    assert declared == parameters - {"verbose", "warm_start"}
    assert {x.name for x in flags.READ} == {x.name for x in dataclasses.fields(Options)} - {
        "fitted"
    }


@pytest.mark.parametrize("method", parser.METHODS.values())
def test_the_help_states_the_librarys_defaults(method):
    defaults = getattr(distcluster, method.estimator)().get_params()
    for flag in method.flags:
        if stated := re.search(r"\(default: ([^,)\s]+)[,)]", flag.settings["help"]):
            default = defaults[flag.name]
            assert default is None or type(default)(stated[1]) == default, flag.name


def test_the_examples_in_the_help_parse(command):
    for name in ["", *parser.METHODS, "predict", "report"]:
        examples = [
            x for x in command(f"{name} --help").out.splitlines() if x.startswith("  distc")
        ]
        assert examples
        for line in examples:
            assert parser.parse(line.split()[1:]).command == line.split()[1]


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "distcluster", "kmeans", "--help"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert not {"numpy", "dask", "rich"} & {x.split("|")[-1].strip() for x in imports.splitlines()}


def test_local_workers_listen_on_loopback_alone(summary_of, blobs):
    np.save("x.npy", blobs(n=9000)[0])
    summary_of("kmeans x.npy -k 3 -o threads.zarr --seed 0 --labels threads.npy")
    me = psutil.Process()
    before = set(me.children(recursive=True))
    with connected(parser.parse(["kmeans", "x.npy", "-k", "3", "-o", "o", "--workers", "1"])):
        summary_of("kmeans x.npy -k 3 -o workers.zarr --seed 0 --labels workers.npy")
        processes = {me, *me.children(recursive=True)} - before
        sockets = [x for process in processes for x in process.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}
    np.testing.assert_array_equal(np.load("workers.npy"), np.load("threads.npy"))


@pytest.mark.parametrize(
    ("name", "options", "samples"),
    [
        ("as20graph.txt", "--graph -k 4", 6474),
        ("karate.mtx", "--graph -k 2", 34),
        ("fcps_chainlink.data.gz", "-k 2", 1000),
        ("penguins.csv", "-k 3 --missing skip --truth species", 342),
        ("vehicle.scale", "-k 4 --truth label", 846),
        ("vowel.scale", "-k 11 --truth label", 528),
    ],
)
def test_published_files_cluster(summary_of, data_folder, name, options, samples):
    summary = summary_of(f"spectral {options} -o run.zarr --seed 0", data_folder / "files" / name)
    assert sum(summary["sizes"]) == samples
    assert min(summary["sizes"]) > 0


def test_a_graphs_communities_are_chosen_saved_and_reported(summary_of, planted, tmp_path):
    W, y = planted(3000, 100, mixing=0.2)
    np.savetxt("edges.txt", np.column_stack(W.nonzero()), "%d")
    found = summary_of("spectral edges.txt --graph -k auto -o run.zarr --report page.html")
    assert (found["n_clusters"], found["selection"]["criterion"]) == (100, "modularity")
    assert len(set(zip(distcluster.load("run.zarr").labels_.compute(), y, strict=True))) < 110
    assert "chosen by modularity" in (tmp_path / "page.html").read_text()
    plans = [summary_of(f"spectral edges.txt --graph -k {k} -o x.zarr --dry-run") for k in (9, 900)]
    assert plans[1]["disk"]["estimate"] < plans[0]["disk"]["estimate"]


def test_a_dry_run_counts_a_copy_of_a_cube_but_not_of_a_scene(summary_of):
    bands, place = np.ones((3, 15, 20), np.float32), rasterio.Affine.scale(2, -2)
    np.save("cube.npy", bands)
    with rasterio.open("scene.tif", "w", "GTiff", 20, 15, 3, None, place, bands.dtype) as scene:
        scene.write(bands)
    for source, size in {"scene.tif": None, "cube.npy --feature-dims 0": bands.nbytes}.items():
        plan = summary_of(f"kmeans {source} -k 2 -o run.zarr --dry-run")
        assert plan["disk"]["parts"].get("copy of the input") == size


@pytest.mark.parametrize("name", ["l.npy", "l.NPY", "l.csv", "l.parquet", "l/"])
def test_an_export_with_further_outputs_serves_as_labels(summary_of, table, name):
    summary_of(f"kmeans table.csv -k 3 -o run.zarr --labels {name} --outputs distance")
    assert metrics.adjusted_rand_score(table["kind"], name) == 1
    if name == "l.npy":
        assert metrics.adjusted_rand_score(table["kind"], np.load(name)) == 1
