"""A column that looks like features is used, or named in a warning."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

VALUES = np.random.default_rng(0).normal(size=(40, 3)).round(3)


def beside_a_feature(cells):
    return pd.DataFrame({"a": np.resize(VALUES[:, 0], len(cells)), "x": cells})


def assert_warned(opened, source):
    with pytest.warns(UserWarning, match="Left out.*'x'.*--exclude"):
        assert opened(source).feature_names == ["a"]
    assert opened(source, exclude="x").warnings == []


@pytest.mark.parametrize(
    "cells",
    [
        [str(row.tolist() * (1 + i % 3)) for i, row in enumerate(VALUES)],
        [str(list(row)) for row in VALUES],
        [" ".join(map(str, row)) for row in VALUES],
        [str({"u": float(u), "v": float(v)}) for u, v, _ in VALUES],
        ["not detected"] * 32 + list(map(str, VALUES[:8, 1])),
    ],
    ids=["uneven", "scalars", "bare", "dict", "mostly-words"],
)
def test_numbers_within_text(opened, as_input, cells):
    assert_warned(opened, as_input(beside_a_feature(cells)))


@pytest.mark.parametrize(
    "cells",
    [
        list(map(str, VALUES[:, 1])),
        ["?", *VALUES[1:, 1]],
        [{"u": u, "v": v} for u, v, _ in VALUES],
        [{"size": 3, "indices": [0, 2], "values": list(row[:2])} for row in VALUES],
        [list(map(str, row)) for row in VALUES],
        pd.Categorical(VALUES[:, 1]),
    ],
    ids=["strings", "objects", "struct", "spark", "lists-of-strings", "categories"],
)
def test_numbers_of_another_type(opened, cells):
    assert_warned(opened, beside_a_feature(cells))


def test_a_map_of_numbers(opened):
    column = pa.array([[("u", 1.5)], []], pa.map_(pa.string(), pa.float64()))
    assert_warned(opened, pa.table({"a": [1.5, 2], "x": column}))


def test_a_column_that_is_filled_only_below_the_first_rows(opened, as_input):
    source = as_input(beside_a_feature([np.nan] * 10_000 + [2.5]))
    assert_warned(opened, source)
    assert opened(source, columns=["a", "x"]).rows.whole()[-1, 1] == 2.5


def test_a_column_that_only_later_files_have(opened, tmp_path):
    frame = beside_a_feature([2.5] * 10_000)
    frame[["a"]].to_parquet(tmp_path / "1.parquet")
    frame.to_parquet(tmp_path / "2.parquet")
    assert_warned(opened, tmp_path)
    with pytest.raises(ValueError, match=r"1\.parquet has no column 'x'"):
        opened(tmp_path, columns=["a", "x"])


def test_text_ids_codes_and_columns_that_stay_empty_are_only_noted(opened):
    n = len(VALUES)
    others = {
        "name": [f"sample {i}" for i in range(n)],
        "user_id": [str(7 * i) for i in range(n)],
        "zip": [f"{37 * i:05}" for i in range(n)],
        "phone": [f"(555) 123 {i:04}" for i in range(n)],
        "when": ["01.02.2024 12:30"] * n,
        "month": pd.period_range("2020", periods=n, freq="M"),
        "bin": pd.cut(VALUES[:, 1], 3),
        "tags": [["u", "v"]] * n,
        "address": [{"street": "High", "number": 3}] * n,
        "nothing": [None] * n,
    }
    dataset = opened(pd.DataFrame({"a": VALUES[:, 0], **others}))
    assert (dataset.feature_names, dataset.warnings) == (["a"], [])
    assert list(dataset.description["left_out"]) == list(others)
