"""A column of known classes, numbered in the order that they appear."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.keeping import stacked
from distcluster.io.options import flag
from distcluster.io.tables import cells
from distcluster.storage.rows import Rows

MOST_CLASSES = 100_000


class Classes(NamedTuple):
    """The classes of one batch, numbered by themselves."""

    names: list[str | None]
    codes: Rows


def keep_classes(column: Any, keep: Keeper) -> Classes:
    column = cells.decoded(column)
    if cells.is_list(column.type):
        raise ValueError(f"{flag('truth')} must name a column of classes, not of lists.")
    coded = column.dictionary_encode()
    _require_few(len(coded.dictionary))
    names = cells.tidy(coded.dictionary.cast(pa.string())).to_pylist()
    return Classes(names, keep(coded.indices.fill_null(-1).to_numpy()))


def join_truth(parts: Sequence[Classes], runtime: Runtime) -> dict[str, Any]:
    """Return the fields `truth` and `classes` of a `Parsed`."""
    classes, pieces = dict[str, int](), []
    for names, codes in parts:
        numbers = [-1 if x is None else classes.setdefault(x, len(classes)) for x in names]
        _require_few(len(classes))
        pieces.append(codes.map(partial(np.take, np.array([*numbers, -1], np.int32))))
    return {"truth": stacked(pieces, runtime, "truth"), "classes": list(classes)} if parts else {}


def _require_few(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise ValueError(
            f"The column named by {flag('truth')} has over {MOST_CLASSES:,} different values, "
            "so it does not hold classes."
        )
