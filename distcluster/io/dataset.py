"""What an estimator gets from any input."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask
from distcluster.io.options import Encoding
from distcluster.storage.rows import Rows

if TYPE_CHECKING:
    from distcluster.io.ids import Ids


@dataclass(frozen=True)
class Edges:
    """A graph's edges as they were listed: perhaps directed, repeated or loops."""

    pairs: Rows
    """(m, 2) int64 node numbers, from 0 to `n_nodes` - 1."""
    weights: Rows | None
    """(m,) float64, finite and not negative, on the grid of `pairs`."""
    n_nodes: int


@dataclass(frozen=True)
class Layout:
    """The dimensions of a cube that were flattened, in C order, into rows."""

    shape: tuple[int, ...]
    dims: tuple[str, ...] | None = None
    """None for a plain array."""
    coords: Mapping[str, Any] = field(default_factory=dict)
    crs: str | None = None
    """The coordinate reference system, as well-known text."""
    transform: tuple[float, ...] | None = None
    """Of a raster: from a pixel's column and line to its corner, in rasterio's order."""

    def restore(self, name: str, flat: Any) -> Any:
        values = flat.reshape(*self.shape, *flat.shape[1:])
        if self.dims is None:
            return values
        import xarray as xr

        extra = [f"{name}_{axis}" for axis in range(1, flat.ndim)]
        return xr.DataArray(values, self.coords, [*self.dims, *extra], name)


@dataclass(frozen=True)
class Dataset:
    """Numeric rows, with what is needed to describe them and to hand results back."""

    rows: Rows
    """(n, d) in the input's own real dtype, dense or CSR, with NaN for a missing value."""
    row_chunks: tuple[int, ...] | None = None
    """The input's own row chunks, or None if it was in memory."""
    feature_names: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    """What a user should know about how the input was read."""
    ids: Ids | None = None
    """An id for each row or node, as it was written."""
    truth: Rows | None = None
    """(n,) int32 positions in `classes`, or -1 where the truth is missing."""
    classes: list[str] | None = None
    edges: Edges | None = None
    """The graph, if the input is one. Then `rows` are its pairs, and results are by node."""
    layout: Layout | None = None
    description: dict[str, Any] = field(default_factory=dict)
    """Plain values, for a summary."""
    warnings: list[str] = field(default_factory=list)
    """Doubts about how the input was read, which no one should have to look for."""
    empty: Rows | None = None
    """(n,) whether each row of a table has nothing in any cell, or None if no row is like that.

    Their features are NaN, and they get the label -1 whatever `missing` says.
    """
    origins: list[tuple[str, int]] = field(default_factory=list)
    """The name and the first row of each file or table, in order. An array in memory has none."""
    kept: list[Ids] = field(default_factory=list)
    """The input's columns that are to be copied beside the labels."""
    sample_weight: Rows | None = None
    """(n,) float64, from the table's own column."""
    encoding: Encoding | None = None
    unseen: list[str] = field(default_factory=list)
    """The notes on categories that the model has not seen."""
    units: Mapping[int, str] = field(default_factory=dict)
    """Of the features that have one, by their places."""
    masked: bool = False
    """Whether the file marks the cells that have no data, so that they are no mistake."""
    nouns: tuple[str, str] = "row", "column"
    """What its owner calls a row and a column."""

    @property
    def n_samples(self) -> int:
        """The number of rows that a result has."""
        return self.edges.n_nodes if self.edges else self.rows.shape[0]

    def present(self, name: str, result: Rows, runtime: Runtime) -> Any:
        """Return a result with a row per sample in the form that suits the input."""
        if self.row_chunks is None:
            flat = runtime.gather(result)
        else:
            flat = as_dask(name, result, self.row_chunks)
        return self.layout.restore(name, flat) if self.layout else flat


def id_texts(ids: Any) -> list[str]:
    """Spell out an Arrow array of any type."""
    return [
        "" if x is None else x.hex() if isinstance(x, bytes) else str(x) for x in ids.to_pylist()
    ]


def place_of(row: int, origins: Sequence[tuple[str, int]]) -> str:
    """Name a row as every message does: by its file, and counted from 1 within it."""
    if not origins:
        return f"row {row}"
    name, first = next(origin for origin in reversed(origins) if origin[1] <= row)
    return f"{name}, row {row - first + 1:,}"


def origins_of(names: Iterable[str], lengths: Sequence[int]) -> list[tuple[str, int]]:
    starts = itertools.accumulate(lengths, initial=0)
    return [(name, start) for name, start, n in zip(names, starts, lengths, strict=False) if n]
