"""Turns a `GaussianMixture`'s options into the family that it fits, and its starts."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distcluster.base.choice import Choice
from distcluster.base.inputs import Prepared
from distcluster.base.parameters import finite_array
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import viewed
from distcluster.kmeans.fitting import random_starts
from distcluster.mixture.choosing import by_bic, choice_of
from distcluster.mixture.covariances import COVARIANCES
from distcluster.mixture.em import from_centers
from distcluster.mixture.family import Family
from distcluster.mixture.given import checked_spreads, checked_weights
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.starts import starts_for
from distcluster.mixture.views import plain_view

MOST_CANDIDATE_VALUES = 2**23  # "auto" leaves out a type with more, on any machine alike.


class Outset(NamedTuple):
    family: Family
    starts: list[Gaussians]
    choice: Choice | None
    """Of the number of components, if that was "auto"."""
    scores: dict[str, float] | None
    """The least BIC of each covariance type, if that was "auto"."""


def outset(
    runtime: Runtime, prepared: Prepared, options: Any, family: Family, k: int, streaming: bool
) -> Outset:
    """Settle all that is "auto" in the estimator `options`. `k` is then only the most."""
    choosing, scores = options.n_components == "auto", None
    if choosing or family.kind == "auto":
        families, counts = _candidates(family, k), range(1 if choosing else k, k + 1)
        found = by_bic(runtime, prepared.data, prepared.seen, families, counts, options.seed_)
        best = int((least := found.scores.min(axis=1)).argmin())
        if family.kind == "auto":
            scored = zip(families, least.tolist(), strict=True)
            scores = {x.kind: bic for x, bic in scored if bic < math.inf}
        family = families[best]
        if choosing:
            return Outset(family, [Gaussians(**found.model)], choice_of(found.scores[best]), scores)
    return Outset(family, _starts(runtime, prepared, options, family, k, streaming), None, scores)


def _candidates(family: Family, k: int) -> list[Family]:
    if family.kind != "auto":
        return [family]
    families = (replace(family, kind=kind) for kind in COVARIANCES)
    return [x for x in families if x.kind == "diag" or x.values(k) <= MOST_CANDIDATE_VALUES]


def _starts(
    runtime: Runtime, prepared: Prepared, options: Any, family: Family, k: int, streaming: bool
) -> list[Gaussians]:
    data, seen, seed = prepared.data, prepared.seen, options.seed_
    if len(given := _given(prepared, options, family, k)) == 3:
        return [family.member(Gaussians(**given))]
    if "means" in given:
        starts = from_centers(runtime, data, family, seen, [given["means"]])
    elif options.init_params in ("kmeans", "k-means++"):
        starts = starts_for(runtime, prepared, family, k, options.n_init, seed, streaming)
    else:
        whole = viewed(data, plain_view(family, seen))
        centers = random_starts(runtime, whole, seen.columns.weight, k, options.n_init, seed)
        starts = from_centers(runtime, data, family, seen, centers)
    return [replace(start, **given) for start in starts]


def _given(prepared: Prepared, options: Any, family: Family, k: int) -> dict[str, Any]:
    d, given = prepared.data.rows.width, {}
    if options.weights_init is not None:
        given["weights"] = checked_weights("weights_init", options.weights_init, k)
    if options.means_init is not None:
        means = finite_array("means_init", options.means_init, (k, d))
        given["means"] = means + prepared.preparation.origin
    if options.precisions_init is not None:
        precisions = checked_spreads("precisions_init", options.precisions_init, family.kind, k, d)
        given["covariances"] = family.nearest(
            np.linalg.inv(precisions) if precisions.ndim == 3 else 1 / precisions
        )
    return given
