"""A row keeps its place, and messages give that place in one way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import place_of
from distcluster.io.source import open_dataset


def empty_rows(dataset):
    return np.flatnonzero(dataset.empty.whole()).tolist() if dataset.empty else []


@pytest.fixture
def frame():
    """Rows 0, 7 and 29 are empty. Row 12 has no features, but has a name."""
    i = np.arange(30)
    frame = pd.DataFrame({"n": i + 1.0, "a": i / 4, "b": i % 3 + 0.5, "name": [f"r{x}" for x in i]})
    frame["kind"] = np.where(i % 2, "u", "v")
    frame.loc[[0, 7, 29]] = np.nan
    frame.loc[12, ["a", "b"]] = np.nan
    return frame


@pytest.mark.parametrize("columns", [None, ["a", "b"]])
def test_empty_rows_keep_their_places_in_any_table(opened, as_input, frame, columns):
    dataset = opened(as_input(frame), columns=columns)
    assert_array_equal(dataset.rows.whole(), frame[["a", "b"]])
    assert empty_rows(dataset) == [0, 7, 29]
    assert dataset.notes[-1].startswith("3 rows are empty")
    assert dataset.notes[-1].endswith(", row 1.")


def test_an_empty_row_has_no_id_and_no_class(opened, as_input, frame):
    dataset = opened(as_input(frame), id_column="name", truth="kind")
    assert [x or None for x in dataset.ids.read(6, 9).to_pylist()] == ["r6", None, "r8"]
    assert np.flatnonzero(dataset.truth.whole() < 0).tolist() == empty_rows(dataset) == [0, 7, 29]


@pytest.mark.parametrize("ids", [[7, 5], ["u", "v"]])
def test_ids_keep_their_type_through_a_file_of_empty_rows(opened, tmp_path, ids):
    pd.DataFrame({"id": ids * 5000, "a": 1.5}).to_parquet(tmp_path / "1.parquet")
    nothing = np.nan if ids[0] == 7 else None
    pd.DataFrame({"id": [nothing], "a": np.nan}).to_parquet(tmp_path / "2.parquet")
    assert opened(tmp_path, id_column="id").ids.read(9998, 10_001).to_pylist() == [*ids, None]


@pytest.mark.parametrize(
    ("content", "n", "empty"),
    [
        ("a,b\n,\n1,2\n\n , \n3,4\n,\n\n,\n", 4, [0, 2]),
        ('a;b;c\r\n1;2;3\r\n;\r\n""\r\n"";"";""\r\n4;5;6', 5, [1, 2, 3]),
        ("a\tb\n1\t2\n\t\n \n3\t4\n\t\n", 3, [1]),
        ('a\n1.5\n""\n\n  \n2.5\n""\n', 3, [1]),
        (",\n1.5,2\n3.5,4\n", 3, [0]),
        ("a,b\n1,2\nNA,NA\n3,4\n", 3, []),
    ],
    ids=["commas", "short", "tabs", "one-column", "no-header", "missing-values"],
)
def test_what_is_an_empty_row_in_text(opened, text, content, n, empty):
    dataset = opened(text(content))
    assert (dataset.n_samples, empty_rows(dataset)) == (n, empty)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("footer", ["", "Total,9\n"])
def test_runs_of_empty_rows_may_span_pieces(opened, text, footer):
    run = ",\n" * 3000
    content = "a,b\n" + "1.5,2\n" * 9 + run + "3.5,4\n" + run + footer + run
    dataset = opened(text(content), footer=bool(footer))
    assert (dataset.n_samples, empty_rows(dataset)) == (3010, list(range(9, 3009)))


def test_a_footer_may_be_a_comment(opened, text):
    assert opened(text("a,b\n1,2\n3,4\n# end\n"), footer=True).n_samples == 2


def test_rows_are_counted_within_their_file(opened, text, tmp_path):
    first = text("a,b\n1,2\n3,4\n,\n", "1.csv")
    text("a,b\n", "2.csv")
    third = text("a,b\n5,6\n\n,\n7,8\n", "3.csv")
    dataset = opened(tmp_path)
    assert dataset.origins == [(str(first), 0), (str(third), 2)]
    assert dataset.notes == [f"One row is empty, and gets the label -1: {third}, row 2."]
    text("a,b\n5,6\n\n,\n7,oops\n", "3.csv")
    with pytest.raises(ValueError, match=r"3\.csv, row 3: column 'b'"):
        opened(tmp_path)


def test_files_of_arrays_and_of_libsvm_have_origins_too(opened, text, tmp_path):
    for name, n in (("1.npy", 2), ("2.npy", 3)):
        np.save(tmp_path / name, np.ones((n, 2)))
        text("1 1:2 2:3\n" * n, name.replace("npy", "svm"))
    for suffix in ("npy", "svm"):
        assert (
            place_of(4, opened(tmp_path / f"*.{suffix}").origins) == f"{tmp_path}/2.{suffix}, row 3"
        )


def test_empty_rows_of_an_edge_list_are_no_edges(opened, as_input):
    edges = pd.DataFrame({"source": ["a", None, "b"], "target": ["b", None, "c"]})
    dataset = opened(as_input(edges), graph=True)
    assert dataset.edges.pairs.whole().tolist() == [[0, 1], [1, 2]]
    assert "1 of them were passed over" in dataset.notes[-1]
    with pytest.raises(ValueError, match="row 3: the node in column 'target' is missing"):
        opened(as_input(edges.assign(target=["b", None, None])), graph=True)


def test_a_file_without_the_ends_is_not_taken_for_empty_rows(opened, tmp_path):
    pd.DataFrame({"source": [1], "target": [2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"u": [2], "v": [3]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet has no column 'source'"):
        opened(tmp_path, graph=True)


@pytest.mark.parametrize("limit", [None, "1MB"])
@pytest.mark.usefixtures("small_blocks")
def test_a_resumed_run_knows_all_that_the_first_did(text, tmp_path, monkeypatch, limit):
    def open_in_work_dir(name):
        path = text("a,e\n" + '1.5,"1.5 2"\n,\n' * 20_000, name)
        with Runtime(tmp_path / "work", limit) as runtime:
            with pytest.warns(UserWarning, match="'e'"):
                dataset = open_dataset(path, runtime)
            assert dataset.notes[-1].endswith(f"{name}, row 2.")
            assert dataset.empty.grid == dataset.rows.grid
            return empty_rows(dataset)

    assert open_in_work_dir("first.csv") == list(range(1, 39_999, 2))
    monkeypatch.delattr("distcluster.io.tables.delimited.delimited_table")
    assert open_in_work_dir("moved.csv") == list(range(1, 39_999, 2))
