import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from distcluster.storage.rows import MemoryRows


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(1), 60
    columns = {
        "customer_id": rng.permutation(10**6)[:n],
        "n": np.arange(n) + 1,
        "height": rng.normal(size=n),
        "city": rng.choice(["Oslo", "Lima"], n),
        "visits": rng.integers(0, 9, n),
        "member": rng.random(n) < 0.5,
        "joined": pd.date_range("2020", periods=n),
    }
    return pd.DataFrame(columns, index=rng.permutation(1000)[:n])


def test_text_dates_an_index_and_row_ids_are_left_out(opened, frame, as_input):
    dataset = opened(as_input(frame))
    assert dataset.feature_names == ["height", "visits", "member"]
    np.testing.assert_array_equal(dataset.rows.whole(), frame[dataset.feature_names].astype(float))
    left_out = dataset.description["left_out"]
    assert [left_out[x] for x in ("customer_id", "n", "city")] == ["a row id", "a row id", "text"]


def test_options_give_columns_their_roles(opened, frame, as_input):
    dataset = opened(
        as_input(frame), columns=["visits", "n"], id_column="customer_id", truth="city"
    )
    np.testing.assert_array_equal(dataset.rows.whole(), frame[["visits", "n"]])
    assert list(map(int, dataset.ids.read(0, 60).to_pylist())) == frame.customer_id.tolist()
    assert [dataset.classes[i] for i in dataset.truth.whole()] == frame.city.tolist()
    assert opened(as_input(frame), exclude="visits").feature_names == ["height", "member"]
    with pytest.raises(ValueError, match=r"no column 'hieght'.*--columns.*'height'"):
        opened(as_input(frame), columns="hieght")


def test_predict_matches_columns_by_name(opened, frame, as_input):
    rows = opened(as_input(frame), ["visits", "height"]).rows.whole()
    np.testing.assert_array_equal(rows, frame[["visits", "height"]])
    with pytest.raises(ValueError, match="no column 'age', which the model needs"):
        opened(as_input(frame), ["age"])


def test_a_stray_word_is_an_error(opened, as_input):
    with pytest.raises(ValueError, match="row 3: column 'a' holds 'oops'"):
        opened(as_input(pd.DataFrame({"a": ["1.5", "2", "oops"], "b": [1, 5, 2]})))


def test_a_late_null_among_integers_is_nan(opened, as_input):
    values = [3, 1] * 5001 + [None]
    rows = opened(as_input(pd.DataFrame({"a": pd.array(values, "Int32"), "b": 1}))).rows.whole()
    np.testing.assert_array_equal(rows[:, 0], np.array(values, float))


def test_a_frame_of_one_dtype_is_not_copied(opened, X):
    dataset = opened(pd.DataFrame(X, copy=False))
    assert np.shares_memory(dataset.rows.whole(), X)
    assert (dataset.feature_names, dataset.row_chunks) == (None, None)


def test_a_named_index_can_be_the_id(opened, frame):
    ids = opened(frame.rename_axis("key"), id_column="key").ids
    assert ids.read(0, 60).to_pylist() == frame.index.tolist()


def test_labels_can_be_assigned_to_a_filtered_dask_frame(opened, runtime, frame):
    lazy = dd.from_pandas(frame.reset_index(drop=True), npartitions=4)
    lazy = lazy[(lazy.n > 20) & (lazy.visits > 2)]
    dataset = opened(lazy, columns="visits")
    lazy["label"] = dataset.present("label", MemoryRows(dataset.rows.whole()[:, 0]), runtime)
    result = lazy.compute()
    assert result.label.tolist() == result.visits.tolist()


def test_labels_fit_a_dask_frame_whose_partitions_dask_would_merge(opened, runtime, X, tmp_path):
    dd.from_pandas(pd.DataFrame(X, columns=list("abcde")), npartitions=10).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy = lazy[lazy.b > 0]
    dataset = opened(lazy[["a"]])
    labels = dataset.present("label", MemoryRows(dataset.rows.whole()[:, 0]), runtime)
    result = lazy.assign(label=labels).compute()
    assert result.label.tolist() == result.a.tolist() == X[X[:, 1] > 0, 0].tolist()


def test_partitions_with_their_columns_in_another_order_are_matched_by_name(opened):
    parts = [pd.DataFrame({"a": [1.5], "b": [2.5]}), pd.DataFrame({"b": [4.5], "a": [3.5]})]
    lazy = dd.from_map(parts.__getitem__, [0, 1], meta=parts[0], enforce_metadata=False)
    assert opened(lazy).rows.whole().tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_whatever_streams_arrow_batches_is_a_table(opened, frame):
    stream = pa.table(frame).to_reader(7)
    np.testing.assert_array_equal(opened(stream, ["visits"]).rows.whole(), frame[["visits"]])


def test_columns_with_names_on_two_levels_are_matched(opened, frame):
    wide = frame.groupby("city").agg({"height": ["min", "max"]})
    rows = opened(wide.iloc[:, ::-1], opened(wide).feature_names).rows.whole()
    np.testing.assert_array_equal(rows, wide)


def test_polars_types(opened):
    frame = pl.DataFrame(
        {"kind": ["u", "v"], "e": [[1.5, 2], [3.0, 4]], "n": [5, None]},
        schema={"kind": pl.Categorical, "e": pl.Array(pl.Float32, 2), "n": pl.Int64},
    )
    dataset = opened(frame, truth="kind")
    np.testing.assert_array_equal(dataset.rows.whole(), [[1.5, 2, 5], [3, 4, np.nan]])
    assert dataset.classes == ["u", "v"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1.5]}, "dict.*pandas"),
        (iter([[1.5]]), "list_iterator.*an array"),
    ],
)
def test_other_objects_are_refused_by_name(opened, X, message):
    with pytest.raises(ValueError, match=message):
        opened(X)


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_a_column_of_tensors(opened, tmp_path, shape):
    values = np.arange(30.0).reshape(5, *shape)
    table = pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    pq.write_table(table, path := tmp_path / "e.parquet")
    for source in (table, path):
        np.testing.assert_array_equal(opened(source).rows.whole(), values.reshape(5, 6))


def test_a_folder_of_parquet_is_read_in_natural_order(opened, assert_rows, X, tmp_path):
    for i, part in enumerate(np.split(X, [0, *range(750, 9000, 750)])):
        pd.DataFrame(part, columns=list("abcde")).to_parquet(tmp_path / f"part.{i}.parquet")
    (tmp_path / "_SUCCESS").touch()
    dataset = opened(tmp_path)
    assert_rows(dataset.rows, X)
    assert dataset.description["files"] == [f"{tmp_path}/part.{i}.parquet" for i in range(13)]


def test_files_may_differ_where_pandas_met_a_missing_integer(opened, tmp_path, small_pieces):
    pd.DataFrame({"a": [3, 1] * 500}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"a": [2.5, None]}).to_parquet(tmp_path / "2.parquet")
    np.testing.assert_array_equal(opened(tmp_path).rows.read(999, 1002).ravel(), [1, 2.5, np.nan])
    pd.DataFrame({"b": [1]}).to_parquet(tmp_path / "3.parquet")
    with pytest.raises(ValueError, match=r"3\.parquet has no column 'a'"):
        opened(tmp_path)


@pytest.mark.parametrize("size", [-1, 5])
def test_a_column_of_lists(opened, assert_rows, X, tmp_path, small_pieces, size):
    X, lists = X[:500], pa.array(list(X[:500]), pa.list_(pa.float32(), size))
    pq.write_table(pa.table({"text": ["a"] * 500, "e": lists}), path := tmp_path / "e.parquet")
    dataset = opened(path)
    assert_rows(dataset.rows, X)
    assert_rows(opened(path, dataset.feature_names).rows, X)


def test_a_null_list_is_missing_and_a_short_one_an_error(opened):
    rows = opened(pd.DataFrame({"e": [[1.0, 2], None]})).rows.whole()
    np.testing.assert_array_equal(rows, [[1, 2], [np.nan, np.nan]])
    with pytest.raises(ValueError, match="row 2: column 'e' has a list of 1 values, not 2"):
        opened(pd.DataFrame({"e": [[1.0, 2], [3.0]]}))


def test_a_sparse_matrix_that_is_a_dict_is_no_table(opened):
    assert opened(sp.dok_array(np.eye(3))).rows.sparse


def test_damaged_parquet(opened, text):
    with pytest.raises(OSError, match="cannot be read as Parquet"):
        opened(text("PAR1 and no more", "t.parquet"))


def test_a_repeated_id_is_left_out_but_a_measurement_with_a_like_name_is_not(opened):
    columns = ["store_id", "userID", "NO", "paid", "row_count"]
    frame = pd.DataFrame(np.tile([[3], [1], [3]], 5), columns=columns)
    assert opened(frame).feature_names == ["NO", "paid", "row_count"]
