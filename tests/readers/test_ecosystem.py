"""Each format, as its own library writes it, against the plain array."""

import gzip
import json

import anndata
import deltalake
import distributed
import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import rasterio
import scipy.io
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distcluster
from distcluster import GaussianMixture, KMeans, SpectralClustering, read
from distcluster.cli import main
from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset

N, NAMES = 12_000, ["a", "b.c", 'd "e"', "^f$"]
rng = np.random.default_rng(0)
X = ((rng.normal(size=(N, 4)) + 6 * rng.integers(2, size=(N, 1))) * 8).round() / 8
X[rng.random(X.shape) < 0.2] = 0
FRAME = pd.DataFrame(X, columns=NAMES).assign(note="text")
TABLE = pa.Table.from_pandas(FRAME, preserve_index=False)
GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}


def rows_of(source):
    with Runtime() as runtime:
        rows = open_dataset(source, runtime).rows.whole()
    return rows.toarray() if sp.issparse(rows) else rows


def cells(matrix=X):
    obs = pd.DataFrame(
        {"kind": pd.Categorical(np.where(X[:, 0] > 3, "B", "T"))}, [f"c{i}" for i in range(N)]
    )
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=NAMES), obsm={"X_pca": X[:, :2]})


def spark(rows, sparse):
    vectors = [
        {"type": 0, "size": len(x), "indices": np.flatnonzero(x), "values": x[x != 0]}
        if i % sparse == 0
        else {"type": 1, "size": None, "indices": None, "values": x}
        for i, x in enumerate(rows)
    ]
    lists = ("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))
    kind = pa.struct([("type", pa.int8()), ("size", pa.int32()), *lists])
    return pa.table({"features": pa.array(vectors, kind)})


def arrow(path, new=pa.ipc.new_file):
    with new(path, TABLE.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(TABLE, 1000)


def delta(path, **configuration):
    """What is deleted has a file of its own, since rewriting one would shuffle its rows."""
    kept = TABLE.rename_columns(list("abcdn"))
    deltalake.write_deltalake(path, kept, configuration=configuration)
    deltalake.write_deltalake(path, kept.set_column(4, "n", [["gone"] * N]), mode="append")
    deltalake.DeltaTable(path).delete("n = 'gone'")


def ten_x(path):
    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sp.coo_array(np.c_[np.ones(N), X].T))
    kinds = ["Antibody Capture"] + ["Gene Expression"] * 4
    features = pd.DataFrame({"id": range(5), "name": list("pabcd"), "kind": kinds})
    for name, table in (("features", features), ("barcodes", cells().obs_names.to_frame())):
        table.to_csv(path / f"{name}.tsv.gz", sep="\t", header=False, index=False)


def geotiff(path, values=X, **settings):
    form = {"width": 100, "height": N // 100, "count": 4, "dtype": values.dtype, **GRID}
    with rasterio.open(path, "w", driver="GTiff", **form, **settings) as scene:
        scene.write(values.T.reshape(4, -1, 100))


def netcdf(path, values=X):
    coords = {"lat": 40 + np.arange(N // 100) / 4, "lon": np.arange(100) / 2}
    variables = {
        name: (("lat", "lon"), x.reshape(-1, 100), {"units": "K"})
        for name, x in zip("abcd", values.T, strict=True)
    }
    packed = {"dtype": "int16", "scale_factor": 0.125, "_FillValue": -9999}
    xr.Dataset(variables, coords).to_netcdf(path, encoding=dict.fromkeys("abcd", packed))


FILES = {
    "x.arrow": arrow,
    "x.arrows": lambda path: arrow(path, pa.ipc.new_stream),
    "x.feather": lambda path: pl.from_arrow(TABLE).write_ipc(path),
    "x.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "x.json.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "vectors.jsonl": lambda path: pl.DataFrame({"v": X}).write_ndjson(path),
    "delta": delta,
    "delta with vectors": lambda path: delta(path, **{"delta.enableDeletionVectors": "true"}),
    "spark.parquet": lambda path: pq.write_table(spark(X, 3), path),
    "json.csv": lambda path: pd.DataFrame({"v": map(json.dumps, X.tolist())}).to_csv(path),
    "numpy.csv": lambda path: pd.DataFrame({"v": list(X)}).to_csv(path),
    "commas.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False),
    "bare.csv": lambda path: FRAME[NAMES].to_csv(
        path, sep=";", decimal=",", index=False, header=False
    ),
    "dense.h5ad": lambda path: cells().write_h5ad(path),
    "csc.h5ad": lambda path: cells(sp.csc_array(X)).write_h5ad(path),
    "csr.zarr": lambda path: cells(sp.csr_array(X)).write_zarr(path),
    "10x": ten_x,
    "strips.tif": geotiff,
    "tiles.tif": lambda path: geotiff(
        path, tiled=True, blockxsize=32, blockysize=32, compress="lzw", interleave="band"
    ),
    "x.nc": netcdf,
}
OBJECTS = {
    "polars": lambda path: pl.from_arrow(TABLE),
    "lazy": lambda path: pl.from_arrow(TABLE).lazy(),
    "duckdb": lambda path: duckdb.from_arrow(TABLE),
    "dataset": lambda path: pq.write_table(TABLE, path) or pa.dataset.dataset(path),
    "filtered": lambda path: pa.dataset.dataset(TABLE).filter(pa.dataset.field("a") < 99),
    "anndata": lambda path: cells(sp.csc_array(X)),
    "backed": lambda path: (
        cells(sp.csr_array(X)).write_h5ad(path) or anndata.read_h5ad(path, backed="r")
    ),
    "backed by column": lambda path: (
        cells(sp.csc_array(X)).write_h5ad(path) or anndata.read_h5ad(path, backed="r")
    ),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ecosystem")
    for name, write in FILES.items():
        write(folder / name)
    objects = {name: make(folder / f"{name}.h5ad") for name, make in OBJECTS.items()}
    return {name: folder / name for name in FILES} | objects


@pytest.fixture(scope="module")
def expected():
    return KMeans(2, random_state=0).fit_predict(X)


def assert_same_clusters(labels, expected):
    labels = np.ravel(labels)
    assert_array_equal(labels == labels[0], expected == expected[0])


@pytest.mark.parametrize("name", [*FILES, *OBJECTS])
def test_every_input_gives_the_rows_of_the_plain_array(inputs, expected, name):
    assert_array_equal(rows_of(inputs[name]), X)
    model = KMeans(2, random_state=0).fit(inputs[name])
    assert_same_clusters(model.labels_, expected)
    assert_same_clusters(model.predict(inputs[name]), expected)


@pytest.mark.parametrize("name", FILES)
def test_the_command_reads_every_file(inputs, expected, name, tmp_path):
    outputs = [
        "-o",
        tmp_path / "run",
        "--labels",
        tmp_path / "l.npy",
        "--report",
        tmp_path / "r.html",
    ]
    assert not main(list(map(str, ["kmeans", inputs[name], "-k", 2, "--seed", 0, "-q", *outputs])))
    assert_same_clusters(np.load(tmp_path / "l.npy"), expected)


@pytest.mark.slow
def test_workers_read_every_input(inputs, expected):
    with distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0"):
        for source in inputs.values():
            assert_same_clusters(KMeans(2, random_state=0).fit_predict(source), expected)


@pytest.mark.parametrize(
    "name", ["x.arrow", "x.arrows", "x.jsonl", "strips.tif", "tiles.tif", "csc.h5ad"]
)
def test_a_file_that_is_cut_short_is_named(inputs, name, tmp_path):
    whole = inputs[name].read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2 + 3])
    with pytest.raises((OSError, ValueError), match=name):
        KMeans(2).fit(tmp_path / name)


def test_a_delta_table_with_partitions_and_a_new_column_is_as_deltalake_has_it(tmp_path):
    for i, extra in enumerate(({}, {"b": [5.5, 6.5]})):
        table = pa.table({"a": [i + 0.5, i + 0.25], "place": ["x y", "z/%"], **extra})
        deltalake.write_deltalake(
            tmp_path, table, mode="append", partition_by="place", schema_mode="merge"
        )
    own = deltalake.DeltaTable(tmp_path).to_pyarrow_dataset().to_table().to_pandas()
    assert_array_equal(rows_of(read(tmp_path, columns=["a", "b"])), own[["a", "b"]])
    wanted = read(tmp_path, columns="a", filters=[("place", "=", "z/%")])
    assert_array_equal(rows_of(wanted), own.query("place == 'z/%'")[["a"]])


def test_wide_spark_vectors_stay_sparse():
    rows = sp.random_array((300, 5000), density=0.002, rng=0).toarray()
    with Runtime() as runtime:
        found = open_dataset(spark(rows, 1).append_column("x", [rows[:, 0] + 0.5]), runtime).rows
        assert found.sparse
        assert_array_equal(found.whole().toarray(), np.c_[rows, rows[:, 0] + 0.5])


def test_json_may_have_nan_as_python_writes_it_and_a_fault_has_its_line(tmp_path):
    lines = [json.dumps({"a": x, "NaN": 2.5}) for x in (1.5, np.nan)]
    (path := tmp_path / "x.jsonl").write_text("\n".join(lines))
    assert_array_equal(rows_of(read(path, columns=["a", "NaN"])), [[1.5, 2.5], [np.nan, 2.5]])
    path.write_text("\n".join([*lines, "", '{"a": 1,}']))
    with pytest.raises(ValueError, match="line 4"):
        rows_of(path)


def test_numbers_under_a_late_key_are_not_dropped_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr("distcluster.io.tables.text.PIECE_BYTES", 2**14)
    lines = ['{"a": 1, "at": "2020-01-01"}'] * 20_000 + ['{"a": 2.5, "b": 3.5}']
    (path := tmp_path / "x.jsonl").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="row 20,001: 'b' holds numbers"):
        rows_of(path)
    assert rows_of(read(path, exclude="b"))[-2:].tolist() == [[1], [2.5]]


@pytest.mark.parametrize(
    ("cell", "value"), [("1,5", 1.5), ("1.234,56", 1234.56), ("0,125", 0.125), ("1,234", None)]
)
def test_commas_mark_decimals_only_if_they_cannot_mark_thousands(tmp_path, cell, value):
    (path := tmp_path / "x.csv").write_text(f"a;b\n{cell};1\n7;3\n")
    if value:
        assert rows_of(path)[0, 0] == value
    else:
        with pytest.raises(ValueError, match="--decimal"):
            rows_of(path)


@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_a_model_remembers_categories_weights_and_means(estimator, tmp_path):
    own = np.random.default_rng(0)
    table = FRAME[["a"]].assign(
        land=own.choice(["NA", "de", "fr"], N), w=own.random(N), paid=X[:, 1] > 3
    )
    table.loc[::7, "a"], table.loc[5, "land"] = np.nan, None
    table.to_csv(path := tmp_path / "x.csv", index=False)
    plain = pd.get_dummies(
        table.drop(columns="w"), prefix_sep="=", columns=["land", "paid"]
    ).to_numpy(float)
    plain[5, 1:4] = np.nan
    plain = np.where(
        np.isnan(plain), np.ma.average(np.ma.masked_invalid(plain), 0, table["w"]).data, plain
    )
    model = estimator(
        3, missing="impute", standardize=True, random_state=0, work_dir=tmp_path / "w"
    )
    source = read(path, categories=["land", "paid"], weight_column="w")
    labels = model.fit_predict(source)
    other = estimator(3, standardize=True, random_state=0)
    assert_array_equal(labels, other.fit_predict(plain, sample_weight=table["w"]))
    assert_array_equal(model.fit_predict(source), labels)
    assert list(model.feature_names_in_) == [
        "a",
        "land=NA",
        "land=de",
        "land=fr",
        "paid=false",
        "paid=true",
    ]

    model.save(tmp_path / "model")
    model = distcluster.load(tmp_path / "model")
    assert_array_equal(model.predict(table[["paid", "land", "a"]]), labels)
    assert model.score(table) == pytest.approx(other.score(plain, sample_weight=table["w"]))
    plain[:, 1:4] = 0
    with pytest.warns(UserWarning, match="'land' has a category .* 'it', in 12,000"):
        assert_array_equal(model.predict(table.assign(land="it")), other.predict(plain))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categories": "many"}, "over 1,000 different"),
        ({"categories": "a", "exclude": "a"}, "cannot be a feature"),
        ({"weight_column": "w"}, "row 2: column 'w' has -1"),
        ({"weight_column": "absent"}, "no column 'absent'"),
    ],
)
def test_bad_categories_and_weights_are_named(options, message):
    table = FRAME[["a"]].assign(many=np.arange(N).astype(str), w=-np.arange(N) / 1)
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(read(table, **options))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_imputing_is_filling_in_the_means_of_the_fit(form):
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)[:2000]
    whole = np.where(np.isnan(holes), np.nanmean(holes, axis=0), holes)
    for estimator in (KMeans, SpectralClustering):
        model, other = (
            estimator(2, missing="impute", pca=3, random_state=0),
            estimator(2, pca=3, random_state=0),
        )
        assert_array_equal(model.fit_predict(form(holes)), other.fit_predict(form(whole)))
        assert_array_equal(model.predict(form(holes[:50])), other.predict(form(whole[:50])))


def test_cells_and_genes_keep_their_names(inputs, expected, tmp_path):
    data, model = inputs["backed"], KMeans(2, random_state=0)
    data.obs["cluster"] = model.fit_predict(data)
    assert list(model.feature_names_in_) == NAMES
    assert_array_equal(model.predict(cells()[:, ::-1]), data.obs["cluster"])
    assert_array_equal(rows_of(read(data, key="obsm/X_pca")), X[:, :2])
    with pytest.raises(ValueError, match="lacks 'a'"):
        model.predict(cells()[:, 1:])
    flags = [
        "-k",
        2,
        "-q",
        "-o",
        tmp_path / "run",
        "--labels",
        tmp_path / "l.csv",
        "--truth",
        "kind",
    ]
    assert not main(
        list(map(str, ["kmeans", inputs["csc.h5ad"], *flags, "--keep-columns", "kind"]))
    )
    written = pd.read_csv(tmp_path / "l.csv")
    assert (list(written["cell"]), list(written["kind"])) == (
        list(data.obs_names),
        list(data.obs["kind"]),
    )


def test_a_graphs_labels_are_in_the_order_of_its_nodes():
    graph, planted = nx.Graph(), nx.planted_partition_graph(3, 40, 0.5, 0.01, seed=0)
    graph.add_nodes_from((x, "node") for x in np.random.default_rng(0).permutation(120).tolist())
    graph.add_edges_from(((a, "node"), (b, "node")) for a, b in planted.edges)
    labels = SpectralClustering(3, random_state=0).fit_predict(graph)
    assert len({(node // 40, label) for (node, _), label in zip(graph, labels, strict=True)}) == 3
    igraph = pytest.importorskip("igraph")
    assert_array_equal(
        SpectralClustering(3, random_state=0).fit_predict(igraph.Graph.from_networkx(graph)), labels
    )


def test_a_scenes_note_speaks_of_pixels_and_bands(tmp_path):
    values = X.copy()
    values[:3, 2] = -9999
    geotiff(path := tmp_path / "scene.tif", values, nodata=-9999)
    (note,) = KMeans(2).fit(path).notes_
    assert note.startswith("Skipped 3 pixels with missing values: band ")


@pytest.mark.parametrize("suffix", ["tif", "nc"])
@pytest.mark.parametrize("source", ["tif", "nc"])
def test_a_map_lies_on_its_scenes_grid(tmp_path, source, suffix):
    values, path = X.copy(), tmp_path / f"scene.{source}"
    values[150:420], values[7, 2] = np.nan, np.nan
    if source == "tif":
        geotiff(path, np.nan_to_num(8 * values - 16, nan=-9999).astype(np.int16), nodata=-9999)
        with rasterio.open(path, "r+") as scene:
            scene.scales, scene.offsets, scene.descriptions = [0.125] * 4, [2] * 4, NAMES
    else:
        netcdf(path, values)
    assert_array_equal(rows_of(path), values)
    target = tmp_path / f"map.{suffix}"
    labels = KMeans(2, missing="skip", random_state=0).fit_predict(values)
    options = ["-k", 2, "--seed", 0, "-q", "-o", tmp_path / "run", "--labels", target]
    command = list(map(str, ["kmeans", path, *options]))
    assert not main(command)
    assert not main(command)  # The same map is no obstacle, but another file is.
    assert main([*command[:-1], str(path), "--overwrite"])
    with rasterio.open(target) as found:
        centers = (5e5 + 15, 4e6 - 15) if source == "tif" else (0, 40)
        line, column = found.index(*centers)
        assert_allclose(found.xy(line, column), centers, atol=1e-9)
        assert_array_equal(found.read(1)[:: -1 if line else 1].ravel(), labels)
        assert found.nodata == -1
        assert (source, suffix) == ("nc", "nc") or found.crs == (
            GRID["crs"] if source == "tif" else "EPSG:4326"
        )
    page = KMeans(2, random_state=0).fit(path).report(path).html
    assert "data:image/png" in page
    assert source == "tif" or "a (K)" in page
