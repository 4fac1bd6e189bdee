import gzip
import json

import numpy as np
import pandas as pd
import pytest

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read

CLEAN = "name,größe,b\nann,1.5,-2\nbob,3.25,4e3\ncy,,6\n"
VALUES = [[1.5, -2], [3.25, 4000], [np.nan, 6]]

FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  name  größe\tb \n ann 1.5   -2\n bob 3.25 4e3\ncy NA 6",
    "bom-crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quotes": '"name","größe","b"\n"a,\nnn","1.5","-2"\n"b""ob","3.25","4e3"\n"cy","","6"\n',
    "spaces": CLEAN.replace(",", " , "),
    "blank-lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty-rows-around": ",,\n" * 400 + CLEAN + ',,\n"","",""\n,\n# end\n,,\n',
    "long-preamble": "# made today\n" * 400 + CLEAN,
    "title": "Sizes, by name\n\n" + CLEAN,
    "padded-titles": "Sizes,,\nYear,2024,\n,,\n" + CLEAN,
    "comments": "# made today\n" + CLEAN + "# end\n",
    "commented-header": "# " + CLEAN,
    "row-names": CLEAN.removeprefix("name,"),
    "last-delimiter": CLEAN.replace("\n", ",\n"),
    "minus-sign": CLEAN.replace("-", "−"),
    "hash-in-a-cell": CLEAN.replace("bob", "# 2").replace("ann", "#1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_variations_read_the_same(opened, text, form):
    dataset = opened(text(FORMS[form]))
    np.testing.assert_array_equal(dataset.rows.whole(), VALUES)
    assert dataset.feature_names == ["größe", "b"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (CLEAN.partition("\n")[2], VALUES),
        ("Sizes, now\n1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1,\n2,3\n4,5\n", [[1, np.nan], [2, 3], [4, 5]]),
        ("sep=,\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("Sizes, now\n1.5,2,3\n4,5,6\n", [[1.5, 2, 3], [4, 5, 6]]),
        ("1.5\n2.5\n", [[1.5], [2.5]]),
        ("0,1\n5,7\n", [[0, 1], [5, 7]]),
    ],
)
def test_without_a_header_no_row_is_lost(opened, text, content, values):
    dataset = opened(text(content))
    np.testing.assert_array_equal(dataset.rows.whole(), values)
    assert dataset.feature_names is None


@pytest.mark.parametrize("index", [False, True])
def test_the_numbers_that_pandas_writes_as_names_are_no_row(opened, text, index):
    dataset = opened(text(pd.DataFrame(VALUES).to_csv(index=index)))
    np.testing.assert_array_equal(dataset.rows.whole(), VALUES)


@pytest.mark.parametrize(
    ("content", "message", "options", "values"),
    [
        ("1,5 2,5\n3,5 4,5\n", "--decimal ','", {"decimal": ","}, [[1.5, 2.5], [3.5, 4.5]]),
        ('a,b\n"1,5",2\n"3,5",4\n', "--decimal ','", {"decimal": ","}, [[1.5, 2], [3.5, 4]]),
        ('a,b\n"1,500.5",2\n', "--thousands ','", {"thousands": ","}, [[1500.5, 2]]),
        ("n,2019,2020,2021\nu,1,2,4\n", "--header", {"header": True}, [[1, 2, 4]]),
        ("a,b\n1,2\n5,7\nTotal,9\n", "line 4.*--footer", {"footer": True}, [[1, 2], [5, 7]]),
        ("2 3\n1 2 3\n4 5 6\n", "--skip-rows 1", {"skip_rows": 1}, [[1, 2, 3], [4, 5, 6]]),
        ("a,b\n1 kg,2\n3 kg,4\n", "'1 kg'.*--exclude", {"exclude": "a"}, [[2], [4]]),
    ],
)
def test_doubt_is_an_error_that_names_what_settles_it(
    opened, text, content, message, options, values
):
    with pytest.raises(ValueError, match=message):
        opened(text(content))
    np.testing.assert_array_equal(opened(text(content), **options).rows.whole(), values)


def test_a_point_among_decimal_commas_is_not_guessed_at(opened, text):
    path = text("a;b\n1,5;1.234\n")
    with pytest.raises(ValueError, match=r"--thousands '\.'"):
        opened(path, decimal=",")
    assert opened(path, decimal=",", thousands=".").rows.whole().tolist() == [[1.5, 1234]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_option(opened, text, encoding):
    with pytest.raises(ValueError, match=r"line 1.*--encoding"):
        opened(path := text(CLEAN, encoding=encoding))
    assert opened(path, encoding=encoding).feature_names == ["größe", "b"]


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", "# only this\n"])
def test_no_rows(opened, text, content):
    with pytest.raises(ValueError, match="has no rows"):
        opened(text(content))


def long_table(n=12_000):
    return ["id,a,b,kind", *(f'"0{i}\n",{i % 7}.5,{i % 11},k{i % 3}' for i in range(n))]


def test_many_pieces_keep_their_order_in_the_store(
    tight, assert_rows, text, small_pieces, small_blocks
):
    path = text("\r\n".join(long_table(5000)))
    dataset, i = open_dataset(read(path, id_column="id", truth="kind"), tight), np.arange(5000)
    assert not dataset.rows.in_memory
    assert_rows(dataset.rows, np.column_stack([i % 7 + 0.5, i % 11]))
    assert dataset.ids.read(7, 4000).to_pylist() == [f"0{i}\n" for i in range(7, 4000)]
    assert dataset.classes == ["k0", "k1", "k2"]
    np.testing.assert_array_equal(dataset.truth.whole(), i % 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x,oops,1,k", "row 11,000: column 'a' holds 'oops'"),
        ("x,1,2", "line 22,000: expected 4 values but found 3"),
    ],
)
def test_a_fault_far_down_is_given_its_place(opened, text, monkeypatch, line, message):
    monkeypatch.setattr("distcluster.io.tables.text.PIECE_BYTES", 20_000)
    lines = long_table()
    lines[11_000] = line
    with pytest.raises(ValueError, match=message):
        opened(text("\n".join(lines)))


def test_gzip(opened, tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(packed := gzip.compress(CLEAN.encode()))
    np.testing.assert_array_equal(opened(path).rows.whole(), VALUES)
    path.write_bytes(packed[:-12])
    with pytest.raises(OSError, match="cut short"):
        opened(path)


def test_several_files_are_matched_by_column_name(opened, text, tmp_path):
    text("a,b\n1,2\n", "part2.csv")
    text("b,a\n4,3\n", "part10.csv")
    assert opened(tmp_path / "part*.csv").rows.whole().tolist() == [[1, 2], [3, 4]]
    text("a,c\n4,3\n", "part11.csv")
    with pytest.raises(ValueError, match=r"part11\.csv has the columns 'a', 'c'"):
        opened(tmp_path)


@pytest.mark.parametrize("limit", [None, "1MB"])
@pytest.mark.usefixtures("small_blocks")
def test_a_resumed_run_parses_again_only_if_the_bytes_changed(text, tmp_path, monkeypatch, limit):
    def open_in_work_dir(path):
        with Runtime(tmp_path / "work", limit) as runtime:
            found = open_dataset(read(path, id_column="id", truth="kind"), runtime)
            json.dumps(found.description)
            del found.description["files"]
            values = found.rows.whole(), found.truth.whole()
            return [x.tolist() for x in values], found.ids.read(0, 9), found.description

    content = "\n".join(long_table(5000))
    first = open_in_work_dir(text(content))
    assert open_in_work_dir(text(content.replace("1.5", "9.5"))) != first
    monkeypatch.delattr("distcluster.io.tables.delimited.delimited_table")
    assert open_in_work_dir(text(content, "moved.csv")) == first


def test_published_files(opened, data_folder):
    files = data_folder / "files"
    for name, other in {
        "vehicle.scale": "real/vehicle.npz",
        "vowel.scale": "real/vowel.npz",
        "fcps_chainlink.data.gz": "suite/fcps_chainlink.npz",
    }.items():
        expected = np.load(data_folder / other)["X"]
        np.testing.assert_allclose(opened(files / name).rows.whole(), expected)
    penguins = pd.read_csv(files / "penguins.csv").select_dtypes("number")
    np.testing.assert_array_equal(opened(files / "penguins.csv").rows.whole(), penguins)
    for name, size in {"as20graph.txt": (6474, 26467), "karate.mtx": (34, 78)}.items():
        edges = opened(files / name, graph=True).edges
        assert (edges.n_nodes, edges.pairs.shape[0]) == size
