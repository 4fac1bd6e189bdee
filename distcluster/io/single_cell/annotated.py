"""AnnData, as an object or as the HDF5 or Zarr group that it was saved to."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.bands import matched
from distcluster.io.dataset import Dataset
from distcluster.io.files import require
from distcluster.io.ids import ids_of
from distcluster.io.options import Options, flag, listing

OBS_OPTIONS = "id_column", "truth", "keep_columns"
type Opener = Callable[[Any, Options], Dataset]
"""Opens a bare matrix or group."""


def open_anndata(
    data: Any, options: Options, runtime: Runtime, fitted: Sequence[str] | None, bare: Opener
) -> Dataset:
    """The rows are `X`, or the matrix that `key` names as in a file: "obsm/X_pca", "raw/X"."""
    options.allow("AnnData", "key", "fill_absent", *OBS_OPTIONS)
    key = (options.key or "X").strip("/")
    plain = Options(fill_absent=options.fill_absent, graph=options.graph)
    of_genes = {"X": "var", "raw": "raw/var", "layers": "var"}.get(key.partition("/")[0])
    if is_a(data, "anndata", "AnnData"):
        matrix = _matrix(data, key)
        dataset = bare(getattr(matrix, "group", matrix), plain)  # A backed sparse matrix has one.
        # Labels that are a NumPy array can be put into `obs` as they are.
        dataset = dataclasses.replace(dataset, row_chunks=None)
        cells = data.obs_names
        genes = of_genes and (data.raw if of_genes == "raw/var" else data).var_names
    else:
        has_default = options.key or "X" in data
        dataset = bare(data, dataclasses.replace(plain, key=key if has_default else None))
        cells = _index(data["obs"])
        genes = _index(data[of_genes]) if of_genes and has_default else None
    if dataset.n_samples != len(cells):  # The matrix of a key such as "varm/PCs".
        return dataset
    dataset.description.setdefault("key", key)
    dataset = with_names(dataset, cells, genes, fitted, runtime)
    wanted = any(getattr(options, name) for name in OBS_OPTIONS)
    return _with_obs(dataset, _obs(data), options, runtime) if wanted else dataset


def with_names(
    dataset: Dataset, cells: Any, genes: Any, fitted: Sequence[str] | None, runtime: Runtime
) -> Dataset:
    """Name the rows and the columns, and take those of the genes that a model was `fitted` on."""
    ids = ids_of("cell", pa.array(np.asarray(cells, object), pa.large_string()), runtime)
    if genes is None or dataset.edges:
        return dataclasses.replace(dataset, ids=ids)
    names, columns = matched(list(map(str, genes)), fitted, "matrix", "genes")
    rows = dataset.rows
    if isinstance(columns, list):
        rows = rows.map(lambda block: block[:, columns], tail=(len(columns),))
    return dataclasses.replace(dataset, rows=rows, ids=ids, feature_names=names)


def _matrix(data: Any, key: str) -> Any:
    groups = {name: getattr(data, name) for name in ("obsm", "layers", "obsp")}
    keys = ["X", *(f"{x}/{name}" for x, its in groups.items() for name in its if name)]
    keys += ["raw/X"] * (data.raw is not None)
    group, _, name = key.partition("/")
    matrix = None
    if key in keys:
        matrix = data.X if key == "X" else data.raw.X if key == "raw/X" else groups[group][name]
    if matrix is None:
        raise ValueError(
            f"The AnnData has no {key!r}. Pick one with {flag('key')}: {listing(keys)}."
        )
    return matrix


def _index(frame: Any) -> Any:
    """It takes no more than h5py or Zarr, so that anndata itself is seldom needed."""
    names = frame[frame.attrs["_index"]]
    names = names if hasattr(names, "dtype") else names["values"]
    return (names.asstr() if is_a(names, "h5py", "Dataset") else names)[:].astype(object)


def _obs(data: Any) -> Any:
    if is_a(data, "anndata", "AnnData"):
        return data.obs
    return require("anndata", "A column of obs", "cells").io.read_elem(data["obs"])


def _with_obs(dataset: Dataset, obs: Any, options: Options, runtime: Runtime) -> Dataset:
    from distcluster.io.tables.frames import to_arrow
    from distcluster.io.tables.truth import join_truth, keep_classes

    if absent := sorted(options.named_columns() - set(obs.columns)):
        raise ValueError(f"obs has no column {listing(absent)}, only {listing(obs.columns, 30)}.")
    table = to_arrow(obs[sorted(options.named_columns())]).combine_chunks()
    classes = [keep_classes(table[x], runtime.keeper(1)) for x in [options.truth] if x]
    dataset.description.update(truth=options.truth, id_column=options.id_column)
    own = options.id_column
    return dataclasses.replace(
        dataset,
        ids=ids_of(own, table[own], runtime) if own else dataset.ids,
        kept=[ids_of(name, table[name], runtime) for name in options.keep_columns or ()],
        **join_truth(classes, runtime),
    )
