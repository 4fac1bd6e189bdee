"""What a parser yields, in a form that a stage can keep."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from distcluster.engine.runtime import Runtime
from distcluster.readers.blocks import CsrRows
from distcluster.readers.dataset import Dataset, Edges, even_chunks
from distcluster.readers.ids import Ids
from distcluster.readers.spool import settle, sparse_rows
from distcluster.storage.rows import Grid, Rows


@dataclass(frozen=True)
class Parsed:
    """The fields of a `Dataset` and of its `Edges`."""

    rows: Rows | Mapping[str, Any]
    """Dense rows, or the arguments of a `CsrRows`."""
    feature_names: list[str] | None = None
    ids: Mapping[str, Any] | None = None
    truth: Rows | None = None
    classes: list[str] | None = None
    weights: Rows | None = None
    n_nodes: int | None = None
    notes: list[str] = field(default_factory=list)
    description: dict[str, Any] = field(default_factory=dict)

    def dataset(self, runtime: Runtime, in_memory: bool = False) -> Dataset:
        if isinstance(self.rows, Rows):
            rows = settle(self.rows, runtime)
        else:
            rows = sparse_rows(CsrRows(**self.rows), runtime)
        edges, grid = None, rows.grid
        if self.n_nodes is not None:
            weights = self.weights and settle(self.weights, runtime, grid)
            edges, grid = Edges(rows, weights, self.n_nodes), Grid.of(self.n_nodes, 1)
        description = dict(self.description)
        if "left_out" in description:  # Pairs in a stage, where a dict's keys would be paths.
            description["left_out"] = dict(description["left_out"])
        return Dataset(
            rows,
            None if in_memory else even_chunks(grid.n, grid.step),
            self.feature_names,
            list(self.notes),
            Ids(**self.ids) if self.ids else None,
            self.truth,
            self.classes,
            edges,
            description=description,
        )
