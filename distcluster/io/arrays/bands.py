"""Names the features of a cube, and matches them to those of a fit."""

import itertools
from collections.abc import Sequence
from typing import Any

from distcluster.io.options import listing


def feature_names(variables: Sequence[Any], dims: Sequence[Any]) -> list[str] | None:
    """Name each variable's cells along `dims`: "red", or "light: band=red, time=3"."""
    if not dims:
        return [str(x.name) for x in variables]
    labels = [_labels(variables[0], dim) for dim in dims]
    if len(variables) == len(dims) == 1:
        return labels[0]
    axes = [
        [f"{dim}={label}" for label in given or range(variables[0].sizes[dim])]
        for dim, given in zip(dims, labels, strict=True)
    ]
    # Sorted, so that a name does not depend on the order of the dimensions.
    cells = [", ".join(sorted(cell)) for cell in itertools.product(*axes)]
    return cells if len(variables) == 1 else [f"{x.name}: {y}" for x in variables for y in cells]


def _labels(variable: Any, dim: Any) -> list[str] | None:
    """The dimension's own coordinate, or else the first that holds text along it."""
    texts = [x for x in variable.coords.values() if x.dims == (dim,) and x.dtype.kind in "OSTU"]
    if dim not in variable.coords and not texts:
        return None
    coordinate = variable.coords[dim] if dim in variable.coords else texts[0]
    if coordinate.dtype.kind == "M":  # NumPy's own text depends on the unit.
        return list(map(str, coordinate.to_index()))
    return [
        x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in coordinate.values
    ]


def named_variables(variables: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Those of the variables that these features come from."""
    used = {*names, *(name.rpartition(": ")[0] for name in names)}
    return [x for x in variables if str(x) in used]


def matched(
    names: list[str] | None, fitted: Sequence[str] | None, what: str = "cube", parts: str = "bands"
) -> tuple[list[str] | None, slice | list[int]]:
    """Return the names of the columns to take, and their places."""
    if names is None or fitted is None or names == list(fitted):
        return names, slice(None)
    places = {name: place for place, name in enumerate(names)}
    if absent := [name for name in fitted if name not in places]:
        problem = f"The {what} lacks {listing(absent)}, which the model was fitted on"
    elif len(places) < len(names) or len(set(fitted)) < len(fitted):
        problem = f"The {what}'s {parts} cannot be matched to the model's, as a name is repeated"
    else:
        return list(fitted), [places[name] for name in fitted]
    raise ValueError(
        f"{problem}. Its {parts} are {listing(names)}. Give it the names of the fit or, to go by "
        f"position, pass a plain array{' with axis numbers as feature_dims' * (what == 'cube')}."
    )
