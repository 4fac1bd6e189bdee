"""Checks the parameters that users give."""

from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.parameters import finite_array
from distcluster.mixture.covariances import COVARIANCES
from distcluster.mixture.family import LEAST_WEIGHT
from distcluster.mixture.kernels.gaussians import Gaussians


def checked_weights(name: str, value: Any, k: int) -> Array:
    weights = finite_array(name, value, (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
        raise ValueError(
            f"{name} must not be negative, and must sum to 1. The least is {weights.min():g}, and "
            f"the sum is {weights.sum():.7g}."
        )
    return np.maximum(weights, LEAST_WEIGHT)


def shown_shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    form = COVARIANCES[kind]
    return form.shown(np.broadcast_to(0, form.shape(k, d))).shape


def checked_spreads(name: str, value: Any, kind: str, k: int, d: int) -> Array:
    """Covariances or precisions, from scikit-learn's shape."""
    values = COVARIANCES[kind].taken(finite_array(name, value, shown_shape(kind, k, d)), d)
    for j, one in enumerate(values):
        which = name if kind == "tied" else f"{name}[{j}]"
        if (diagonal := one.diagonal() if one.ndim == 2 else one).min() <= 0:
            raise ValueError(f"{which} must be positive definite, but has {diagonal.min():g}.")
        if one.ndim == 2:
            unit = one / np.sqrt(np.outer(diagonal, diagonal))
            if np.abs(unit - unit.T).max() > 1e-4:
                raise ValueError(f"{which} must be symmetric.")
            if np.linalg.eigvalsh(unit)[0] <= d * np.finfo(float).eps:
                raise ValueError(f"{which} must be positive definite.")
    return values


def checked_mixture(
    weights: Any, means: Any, covariances: Any, kind: str | None, loadings: Any
) -> tuple[str, Gaussians]:
    """The covariance type, which the shapes show if it is not given, and the mixture."""
    if len(shape := np.shape(means)) != 2 or not all(shape):
        raise ValueError(f"means must have shape (k, d), but it has shape {shape}.")
    k, d = shape
    if loadings is not None:
        kind, rank = kind or "lowrank", max(np.shape(loadings)[2:], default=1)
        loadings = finite_array("loadings", loadings, (k, d, max(rank, 1)))
    if (kind == "lowrank") != (loadings is not None):
        raise ValueError("covariance_type='lowrank' needs loadings, and no other type takes them.")
    if kind is None:
        shapes = {x: shown_shape(x, k, d) for x in COVARIANCES if x != "lowrank"}
        if not (kinds := [x for x in shapes if shapes[x] == np.shape(covariances)]):
            listed = ", ".join(f"{shape} if {x}" for x, shape in shapes.items())
            raise ValueError(f"covariances must have shape {listed}, not {np.shape(covariances)}.")
        if len(kinds) > 1 and d > 1:
            raise ValueError(f"covariances could be {' or '.join(kinds)}. Give covariance_type.")
        kind = kinds[0]
    if kind not in COVARIANCES:
        raise ValueError(f"covariance_type must be one of {', '.join(COVARIANCES)}, not {kind!r}.")
    weights, means = checked_weights("weights", weights, k), finite_array("means", means, shape)
    spreads = checked_spreads("covariances", covariances, kind, k, d)
    return kind, Gaussians(weights, means, spreads, loadings)
