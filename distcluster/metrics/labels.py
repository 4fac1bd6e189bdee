"""Labels in any form, as numbers from 0, with -1 for the rows that have none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distcluster.arrays import Array, is_a
from distcluster.base.saving import flat_rows
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.options import listing
from distcluster.io.source import open_dataset, read
from distcluster.storage.result import Result
from distcluster.storage.rows import MemoryRows, Rows
from distcluster.storage.store import Store

COUNTED_DIRECTLY = 2**21  # Whole numbers below this index a table, which is quicker than hashing.


class Labels(NamedTuple):
    rows: Rows  # (n,)
    names: Any  # (k,) in order
    sizes: Array  # (k,)


def open_labels(labels: Any, runtime: Runtime) -> Labels:
    """Take an array of numbers or text, a map, a run, or a table with a column "label"."""
    if isinstance(labels, str | os.PathLike) and os.fspath(labels).lower().endswith(".npy"):
        labels = np.load(labels, mmap_mode="r")
    rows, names = _stored(labels, runtime), None
    if rows is None:
        values = labels if is_a(labels, "pandas", "Series", "Categorical") else _flat(labels)
        if not len(values):
            raise ValueError("There are no labels.")
        if not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf"):
            codes, names = pd.factorize(values, sort=True)
            values = np.where(np.isin(codes, np.flatnonzero(pd.Index(names).isin([-1]))), -1, codes)
        rows = MemoryRows(np.asarray(values))
    values, sizes = runtime.run("count labels", _counted, rows, merge=_pooled)
    if rows.dtype.kind != "i" or not np.array_equal(values, np.arange(len(values))):
        rows = rows.map(partial(_numbered, values), dtype=np.int32)
    return Labels(rows, values if names is None else np.asarray(names)[values], sizes)


def _flat(labels: Any) -> Array:
    """An export with further outputs holds records. `ravel` would copy their field."""
    values = np.asarray(labels)
    if values.dtype.names and "label" not in values.dtype.names:
        raise ValueError(f"The records have no field 'label', only {listing(values.dtype.names)}.")
    return (values["label"] if values.dtype.names else values).reshape(-1)


def _stored(labels: Any, runtime: Runtime) -> Rows | None:
    if isinstance(labels, str | os.PathLike):
        store = Store(labels)
        if not store.is_file() and "labels" in (record := Result(store).read() or {}):
            return record["labels"]  # type: ignore[no-any-return]
        return open_dataset(read(labels, columns="label"), runtime).rows.map(np.ravel, tail=())
    labels = labels.data if is_a(labels, "xarray", "DataArray") else labels
    if not (hasattr(labels, "dask") and labels.dtype.kind in "iuf"):
        return None
    if is_a(labels, "dask.dataframe", "Series"):
        return open_dataset(labels.to_dask_array()[:, None], runtime).rows.map(np.ravel, tail=())
    return flat_rows(runtime, "labels", labels)


def _counted(labels: Array) -> tuple[Array, Array]:
    if labels.dtype.kind == "i" and labels.min() >= -1 and labels.max() < COUNTED_DIRECTLY:
        sizes = np.bincount(np.add(labels, 1, dtype=np.int64))[1:]
        return (values := np.flatnonzero(sizes)), sizes[values]
    return np.unique(labels[(labels != -1) & (labels == labels)], return_counts=True)


def _pooled(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    values, places = np.unique(np.concatenate([left[0], right[0]]), return_inverse=True)
    return values, np.bincount(places, np.concatenate([left[1], right[1]])).astype(np.int64)


def _numbered(values: Array, labels: Array) -> Array:
    return pd.Index(values).get_indexer(labels).astype(np.int32)  # type: ignore[no-any-return]


@contextmanager
def labelled(X: Any, labels: Any, graph: bool = False) -> Iterator[tuple[Runtime, Dataset, Labels]]:
    with Runtime() as runtime:
        dataset = open_dataset(read(X, graph=True) if graph else X, runtime)
        if dataset.edges and not graph:
            raise ValueError("A graph has no features. Judge its clusters by modularity.")
        if (found := open_labels(labels, runtime)).rows.shape[0] != dataset.n_samples:
            raise ValueError(
                f"There are {found.rows.shape[0]:,} labels for {dataset.n_samples:,} "
                f"{'nodes' if graph else 'rows'}."
            )
        if not len(found.sizes):
            raise ValueError("Every label is -1, so there is no cluster.")
        yield runtime, dataset, found


def require_clusters(labels: Labels) -> None:
    if not 1 < len(labels.sizes) < labels.sizes.sum():
        raise ValueError(
            f"Number of labels is {len(labels.sizes):,}, but a score needs from 2 clusters to one "
            f"fewer than the {labels.sizes.sum():,} labelled rows."
        )


def incomplete() -> ValueError:
    return ValueError(
        "A labelled row has a missing value, so its distances are not known. Fill it in, or give "
        "it the label -1."
    )
