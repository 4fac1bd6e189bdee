"""What a parser yields, in a form that a stage can keep."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import CsrRows
from distcluster.io.dataset import Dataset, Edges, origins_of, place_of
from distcluster.io.ids import Ids
from distcluster.io.keeping import settle, sparse_rows
from distcluster.io.options import Encoding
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
    warnings: list[str] = field(default_factory=list)
    empty: Mapping[str, Any] | None = None
    """The `mask` of a table's empty rows, their `count` and the `first` of them."""
    lengths: list[int] = field(default_factory=list)
    """The rows of each file. Its name is not kept, since it may move before a run resumes."""
    kept: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The fields of an `Ids` for each kept column, by its position."""
    sample_weight: Rows | None = None
    encoding: str | None = None
    """An `Encoding` as JSON, since a stage would take the names of columns for paths."""
    unseen: list[str] = field(default_factory=list)
    units: Mapping[str, str] = field(default_factory=dict)

    def dataset(
        self, runtime: Runtime, in_memory: bool = False, names: Sequence[str] = ()
    ) -> Dataset:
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
        dataset = Dataset(
            rows,
            None if in_memory else grid.sizes,
            self.feature_names,
            [*self.notes, *self.unseen],
            Ids(**self.ids) if self.ids else None,
            self.truth,
            self.classes,
            edges,
            description=description,
            warnings=list(self.warnings),
            empty=settle(self.empty["mask"], runtime, grid) if self.empty else None,
            kept=[Ids(**self.kept[str(i)]) for i in range(len(self.kept))],
            origins=origins_of(dict.fromkeys(names), self.lengths),
            sample_weight=self.sample_weight,
            encoding=Encoding(*json.loads(self.encoding)) if self.encoding else None,
            unseen=list(self.unseen),
            units={int(place): unit for place, unit in self.units.items()},
        )
        if self.empty:
            count, first = self.empty["count"], place_of(self.empty["first"], dataset.origins)
            dataset.notes.append(
                f"{count:,} rows are empty, and get the label -1. The first is {first}."
                if count > 1
                else f"One row is empty, and gets the label -1: {first}."
            )
        return dataset
