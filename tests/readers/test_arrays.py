import pickle
import zipfile

import dask.array as da
import fsspec
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.dask_input import map_rows
from distcluster.io.arrays.zarr_input import DirectRows
from distcluster.io.source import open_dataset, read
from distcluster.storage.rows import MemoryRows


def test_an_array_in_memory_is_not_copied(opened, X, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for values in (X, np.asfortranarray(X), np.load(tmp_path / "x.npy", mmap_mode="r")):
        dataset = opened(values)
        assert np.shares_memory(dataset.rows.whole(), values)
        assert dataset.row_chunks is None


def test_values_come_in_a_plain_dtype(opened):
    assert opened(np.eye(2, dtype=bool)).rows.dtype == np.uint8
    assert opened(np.eye(2, dtype=">f4")).rows.whole().dtype == np.dtype("=f4")
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    for values in (masked, [[1, None], [3, 4]]):
        np.testing.assert_array_equal(opened(values).rows.whole(), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((2, 2), complex), "Complex"),
        (np.ones((2, 2, 2)), "--feature-dims"),
        (da.ones(3), "Reshape your data"),
        (da.ones((0, 3)), "no rows"),
    ],
)
def test_what_is_no_matrix_is_refused(opened, values, message):
    with pytest.raises(ValueError, match=message):
        opened(values)


def test_sparse_rows_are_made_canonical_without_changing_the_input(opened):
    given = sp.csr_matrix(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    rows = opened(given).rows.whole()
    assert isinstance(rows, sp.csr_array)
    assert (rows.data.tolist(), given.data.tolist()) == ([2, 4], [1, 2, 3])


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (1000, 5)},
        {"chunks": (9000, 5), "compressors": None},
        {"chunks": (2500, 2), "compressors": None},
        {"chunks": (5000, 3), "compressors": zarr.codecs.BloscCodec()},
        {"chunks": (5000, 5), "compressors": zarr.codecs.GzipCodec()},
        {"chunks": (3000, 5), "serializer": zarr.codecs.BytesCodec(endian="big")},
        {"chunks": (1500, 5), "shards": (4500, 5)},
        {"chunks": (3000, 4), "zarr_format": 2},
        {"chunks": (3000, 4), "zarr_format": 2, "order": "F"},
    ],
)
def test_zarr_is_read_in_place_whatever_its_layout(opened, assert_rows, X, tmp_path, layout):
    zarr.create_array(tmp_path / "x", data=X, **layout)
    dataset = opened(tmp_path / "x")
    assert dataset.row_chunks[0] == layout["chunks"][0]
    pickled = pickle.dumps(dataset.rows)
    assert len(pickled) < 5000
    assert_rows(pickle.loads(pickled), X)


def test_consecutive_blocks_decode_a_chunk_once(opened, X, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x", data=X, chunks=(5000, 5))
    rows, decode, decoded = opened(tmp_path / "x").rows, DirectRows.decode, []
    monkeypatch.setattr(DirectRows, "decode", lambda *a: decoded.append(a[1:]) or decode(*a))
    np.testing.assert_array_equal(np.vstack([rows.block(span) for span in rows.grid]), X)
    assert decoded == [(0, 5000), (5000, 9000)]


def test_chunks_too_tall_to_read_by_row_are_copied(tight, assert_rows, X, tmp_path):
    dataset = open_dataset(zarr.create_array(tmp_path / "x", data=X, chunks=(9000, 1)), tight)
    assert "copied" in dataset.notes[0]
    assert_rows(dataset.rows, X)


@pytest.mark.parametrize(
    "layout",
    [{}, {"compressors": None}, {"compressors": zarr.codecs.GzipCodec()}, {"shards": (3000, 5)}],
    ids=["zstd", "raw", "gzip", "shards"],
)
def test_a_damaged_chunk_is_reported(opened, X, tmp_path, layout):
    zarr.create_array(tmp_path / "x", data=X, chunks=(3000, 5), **layout)
    (tmp_path / "x/c/2/0").write_bytes(b"cut")
    with pytest.raises(OSError, match="cut short"):
        opened(tmp_path / "x").rows.whole()


@pytest.mark.parametrize("compressors", ["auto", None])
def test_chunks_of_unequal_sizes_are_read(runtime, tight, assert_rows, X, tmp_path, compressors):
    layout = {"chunks": [[100, 6000, 2900], [2, 3]], "compressors": compressors}
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.open_group(tmp_path / "g").create_array("x", data=X, **layout)
    assert_rows(pickle.loads(pickle.dumps(open_dataset(tmp_path / "g/x", runtime).rows)), X)
    assert_rows(open_dataset(tmp_path / "g", tight).rows, X)
    assert_rows(open_dataset(read(tmp_path / "g", feature_dims=1), runtime).rows, X)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_stale_consolidated_metadata_is_not_used(opened, assert_rows, X, tmp_path, zarr_format):
    array = zarr.open_group(tmp_path / "g", zarr_format=zarr_format).create_array("x", data=X[:10])
    zarr.consolidate_metadata(tmp_path / "g")
    array.append(X[10:50])
    assert_rows(opened(tmp_path / "g").rows, X[:50])


def test_a_misspelt_path_creates_nothing(opened, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"typo\.zarr does not exist"):
        opened(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [np.array, np.asfortranarray, lambda x: x.astype(">f4")])
def test_npy(opened, assert_rows, X, tmp_path, change):
    np.save(tmp_path / "x.npy", change(X))
    assert_rows(pickle.loads(pickle.dumps(opened(tmp_path / "x.npy").rows)), X)


def test_several_npy_files_are_stacked_in_natural_order(opened, assert_rows, X, tmp_path):
    for number, part in zip((2, 3, 10), np.split(X, [10, 10]), strict=True):
        np.save(tmp_path / f"part{number}.npy", part)
    assert_rows(opened(tmp_path).rows, X)


def test_bad_npy_files_are_refused_at_once(opened, X, tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(OSError, match="cut short"):
        opened(path)
    np.save(path, np.array([[{}]]))
    with pytest.raises(ValueError, match="not real numbers"):
        opened(path)
    np.save(path, 1.0)
    with pytest.raises(ValueError, match="rows and columns are needed"):
        opened(path)
    with path.open("wb") as file:
        np.save(file, X), np.save(file, X)
    with pytest.raises(ValueError, match="several arrays"):
        opened(path)


def test_what_is_no_array_in_a_file_is_passed_over(opened, assert_rows, X, tmp_path):
    np.savez(tmp_path / "x.npz", data=X, shape=X.shape, format="mine")
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("README", "Rows.")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.update(x=X, kind=X.dtype, null=h5py.Empty("f"), link=h5py.SoftLink("/nowhere"))
    for path in tmp_path.iterdir():
        assert_rows(opened(path).rows, X)


@pytest.mark.parametrize("layout", [{}, {"chunks": (700, 5)}, {"compression": "gzip"}], ids=str)
def test_hdf5(opened, assert_rows, X, tmp_path, layout):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        assert_rows(opened(file.create_dataset("a/x", data=X, **layout)).rows, X)
    assert_rows(pickle.loads(pickle.dumps(opened(tmp_path / "x.h5").rows)), X)


def _twelve_bits():
    (kind := h5py.h5t.STD_I16LE.copy()).set_precision(12)
    return kind


def _other_bias():
    (kind := h5py.h5t.IEEE_F32LE.copy()).set_ebias(120)
    return kind


@pytest.mark.parametrize(
    "layout",
    ["twelve bits", "other bias", "big-endian", "user block", "external", "compact", "enum", "lzf"],
)
def test_hdf5_is_read_as_h5py_reads_it(opened, tmp_path, layout):
    values = np.arange(-30, 30).reshape(20, 3)
    (compact := h5py.h5p.create(h5py.h5p.DATASET_CREATE)).set_layout(h5py.h5d.COMPACT)
    settings = {
        "twelve bits": {"dtype": h5py.Datatype(_twelve_bits())},
        "other bias": {"dtype": h5py.Datatype(_other_bias())},
        "big-endian": {"dtype": ">f8"},
        "external": {"external": [(tmp_path / "x.bin", 16, values.nbytes)]},
        "compact": {"dcpl": compact},
        "enum": {"dtype": h5py.enum_dtype({f"n{x}": x for x in values.flat}, "i2")},
        "lzf": {"compression": "lzf", "shuffle": True, "fletcher32": True},
    }.get(layout, {})
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512 * (layout == "user block")) as file:
        file.create_dataset("x", values.shape, **{"dtype": "i8", **settings})[:] = values
    for options in ({}, {"feature_dims": 1}):
        np.testing.assert_array_equal(opened(tmp_path / "x.h5", **options).rows.whole(), values)


@pytest.mark.parametrize("name", ["cells.zarr", "cells.h5ad"])
def test_key_picks_from_a_group_as_anndata_stores_it(opened, assert_rows, X, tmp_path, name):
    path, counts = tmp_path / name, sp.csr_array(X * (X > 1))
    root = zarr.open_group(path) if "zarr" in name else h5py.File(path, "w")
    create = "create_array" if "zarr" in name else "create_dataset"
    for key, kind in (("X", "csr_matrix"), ("raw", "coo_matrix")):
        root.create_group(key).attrs.update({"encoding-type": kind, "shape": X.shape})
        for part in ("data", "indices", "indptr"):
            getattr(root[key], create)(part, data=getattr(counts, part))
    getattr(root.create_group("obsm"), create)("X_pca", data=X)
    del root
    assert_rows(opened(path, key="X").rows, counts)
    assert_rows(opened(path, key="obsm/X_pca").rows, X)
    for key in (None, "typo"):
        with pytest.raises(ValueError, match=r"--key.*'X' \(9000, 5\), 'obsm/X_pca'"):
            opened(path, key=key)
    with pytest.raises(ValueError, match="not marked as CSR"):
        opened(path, key="raw")


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_npz(opened, assert_rows, X, tmp_path, form):
    sp.save_npz(tmp_path / "x.npz", sp.coo_array(X * (X > 1)).asformat(form))
    assert_rows(opened(tmp_path / "x.npz").rows, sp.csr_array(X * (X > 1)))


def test_large_npz_goes_to_the_store(tight, assert_rows, X, tmp_path, small_blocks):
    sp.save_npz(tmp_path / "sparse.npz", sp.csr_array(X))
    np.savez(tmp_path / "dense.npz", X=X, y=X[:, 0])
    for name, expected in (("sparse.npz", sp.csr_array(X)), ("dense.npz", X)):
        rows = open_dataset(tmp_path / name, tight).rows
        assert not rows.in_memory
        assert_rows(rows, expected)


@pytest.mark.parametrize("fault", [{"indices": [7]}, {"shape": [5, 2]}])
def test_sparse_arrays_that_do_not_fit_together_are_refused(opened, tmp_path, fault):
    parts = {"data": [1.0], "indices": [0], "indptr": [0, 1], "shape": [1, 2], "format": "csr"}
    np.savez(tmp_path / "x.npz", **parts | fault)
    with pytest.raises(ValueError, match="damaged"):
        opened(tmp_path / "x.npz")


@pytest.mark.parametrize("chunks", [(4000, 5), (9000, 1), ((0, 1, 8000, 0, 999), (2, 3))], ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_dask_chunking_changes_nothing(runtime, tight, assert_rows, X, chunks, sparse):
    X = X * (X > 0)
    lazy = da.from_array(X, chunks).map_blocks(sp.csr_matrix if sparse else np.array)
    for each in (runtime, tight):
        dataset = open_dataset(lazy, each)
        assert_rows(dataset.rows, sp.csr_array(X) if sparse else X)
        labels = dataset.present("label", MemoryRows(np.arange(len(X))), each)
        assert labels.chunks == lazy.chunks[:1]


def test_unknown_chunk_sizes_cost_no_second_computation(opened, assert_rows, X):
    calls = []

    def keep(block):
        calls.append(len(block))
        return block[block[:, 0] > 0]

    lazy = da.from_array(X, (3000, 5)).map_blocks(keep, chunks=((np.nan,) * 3, (5,)), meta=X[:0])
    assert_rows(opened(lazy).rows, X[X[:, 0] > 0])
    assert calls == [3000] * 3


def test_only_a_plain_view_of_zarr_is_unwrapped(opened, assert_rows, X, tmp_path):
    zarr.create_array(tmp_path / "x", data=X, chunks=(1000, 5))
    view = da.from_zarr(str(tmp_path / "x"), chunks=(2000, 5))
    dataset = opened(view)
    assert isinstance(dataset.rows, DirectRows)
    assert dataset.row_chunks == view.chunks[0]
    assert_rows(opened(view[::-1]).rows, X[::-1])
    stored = zarr.open_array(tmp_path / "x")
    assert_rows(opened(da.from_array(stored, getitem=lambda x, at: -x[at])).rows, -X)
    locked = opened(da.from_array(stored, lock=True)).rows
    assert not isinstance(locked, DirectRows)
    assert_rows(locked, X)


def test_chunks_keep_values_that_their_arrays_dtype_cannot_hold(opened):
    whole = da.arange(6, chunks=2).reshape(3, 2)
    halves = whole.map_blocks(lambda x: x / 2, dtype=int)
    masked = whole.map_blocks(lambda x: np.ma.masked_equal(x, 3), meta=np.empty((0, 0), int))
    for lazy, expected in ((halves, [0, 1, 2]), (masked, [0, 2, 4])):
        rows = opened(lazy).rows.whole()
        np.testing.assert_array_equal(rows, np.ma.filled(lazy.compute().astype(float), np.nan))
        assert rows[:, 0].tolist() == expected
        np.testing.assert_array_equal(map_rows(lazy, np.array, (2,), float), rows)


def test_map_rows_is_lazy_and_takes_any_chunking(X):
    lazy = da.from_array(X, ((0, 5000, 4000), (2, 3)))
    lazy = lazy[lazy[:, 0] > 0]
    kept = X[X[:, 0] > 0]
    labels = map_rows(lazy, lambda block: block.argmax(axis=1), (), np.int32)
    np.testing.assert_array_equal(labels.compute(), kept.argmax(axis=1))
    doubled = map_rows(lazy, lambda block: 2 * block[:, :2], (2,), np.float32)
    np.testing.assert_array_equal(doubled.compute(), 2 * kept[:, :2])


def test_storage_options_stay_in_this_process(tight, assert_rows, X, tmp_path):
    folder = f"memory://{tmp_path.name}"
    with fsspec.open(f"{folder}/x.npy", "wb") as file:
        np.save(file, X)
    zarr.create_array(f"{folder}/x.zarr", data=X, chunks=(1000, 5))
    for name in ("x.npy", "x.zarr"):
        source = read(f"{folder}/{name}", storage_options={"token": "hunter2"})
        dataset = open_dataset(source, tight)
        assert b"hunter2" not in pickle.dumps(dataset) + repr(source).encode()
        assert_rows(dataset.rows, X)
    fsspec.filesystem("memory").rm(folder, recursive=True)
    with pytest.raises(FileNotFoundError) as error:
        open_dataset("memory://me:hunter2@bucket/x.npy?signature=hunter2", tight)
    assert "hunter2" not in str(error.value)


def test_workers_compute_collections_and_read_files(X, tmp_path):
    import dask.dataframe as dd
    from distributed import Client

    zarr.create_array(tmp_path / "x", data=X, chunks=(1000, 5))
    lazy = da.from_array(X, (4000, 3)) + 0
    with (
        Client(processes=False, n_workers=1, protocol="inproc", dashboard_address="127.0.0.1:0"),
        Runtime(memory_limit="1MB") as runtime,
    ):
        for source in (lazy, dd.from_dask_array(lazy), tmp_path / "x"):
            rows = open_dataset(source, runtime).rows
            assert runtime.run("max", np.max, rows, merge=max) == X.max()


def test_an_option_that_would_be_ignored_is_refused(opened, X):
    with pytest.raises(ValueError, match=r"--columns .* does not apply to an array"):
        opened(X, columns=["a"])
