"""A summary in words, for the terminal and the page alike."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from distcluster.spectral.affinity.kinds import AFFINITIES
from distcluster.words import count, listed

Values = Mapping[str, Any]

TIE = "\N{NO-BREAK SPACE}"


def number(value: float | None) -> str:
    """About four digits, and all those of a whole number of ordinary size."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 1 else f"{value + 0.0:.3g}"


def mean(value: float | None, spread: float | None) -> str:
    """With the decimals that a column of this spread deserves, so that its means line up."""
    if value is None or not spread or not 1e-4 < spread < 1e9 or abs(value) >= 1e12:
        return number(value)
    return f"{value:z,.{max(0, 1 - math.floor(math.log10(spread)))}f}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.995 <= share < 1 else f"{share:.0%}"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def reading(read: Values) -> Iterator[tuple[str, str | None]]:
    if "nodes" in read:
        size = f"{count(read['nodes'], 'node')}, {count(read['edges'], 'listed edge')}"
    else:
        size = f"{count(read['rows'], 'row')} of {count(read['features'], 'feature')}"
    kind = [read["format"], read.get("key"), "sparse" if read["sparse"] else None]
    if "map_shape" in read:
        kind.append(f"a map of {' x '.join(map(str, read['map_shape']))}")
    files = listed(read.get("files", ["memory"]), 3)
    yield "Input", f"{files} ({', '.join(filter(None, kind))}): {size}"
    yield "Columns", listed(read.get("columns") or [])
    yield "Left out", listed([f"{name} ({why})" for name, why in read.get("left_out", {}).items()])


def method(summary: Values) -> str:
    given = summary["parameters"]
    if kind := AFFINITIES.get(summary["affinity"]):
        name = f"spectral clustering on {kind.description}"
    elif summary["affinity"]:
        name = "spectral clustering on the given graph or affinity"
    elif "covariance_type" in given:
        chosen = summary.get("covariance_type", given["covariance_type"])
        name = f"a Gaussian mixture with {chosen} covariances"
        name += " and noise" * given.get("noise", False)
    else:
        name = "k-means"
    steps = [
        given["standardize"] and "after standardising",
        given["pca"] and f"on {count(given['pca'], 'principal component')}",
        given.get("metric") == "cosine" and "by cosine distance",
    ]
    return ", ".join(filter(None, [name, *steps]))


def choice(summary: Values) -> str | None:
    if not (found := summary.get("selection")):
        return None
    tried = f"{min(found['candidates'])} to {max(found['candidates'])}"
    verdict = "stands out" if found["clear"] else "is the best, but none stands out"
    others = ", ".join(map(str, found.get("levels", ())))
    others = f"; other good levels: {others}" if others and found["clear"] else ""
    return f"among {tried}, by {found['criterion']}, k = {found['chosen']} {verdict}{others}"


def unlabelled(summary: Values) -> str:
    """What the rows with the label -1 are."""
    return "in no component" if summary["parameters"].get("noise") else "skipped"


def spread(sizes: Sequence[int]) -> str:
    return f"{min(sizes):,} to {max(sizes):,}, with a median of {statistics.median_low(sizes):,}"


def convergence(summary: Values) -> str | None:
    if "converged" not in summary:
        return None
    steps = count(summary["n_iter"], "iteration")
    if summary["affinity"]:
        steps = f"{count(summary['n_passes'], 'product')} with the affinity"
    state = f"converged in {steps}" if summary["converged"] else f"not converged after {steps}"
    names = {"inertia": "inertia", "log_likelihood": "mean log-likelihood", "eigengap": "eigengap"}
    found = [f"{name} {summary[x]:,.7g}" for x, name in names.items() if summary.get(x) is not None]
    return "; ".join([state, *found])


def scores(summary: Values) -> str | None:
    if not (found := summary["scores"]):
        return None
    return (
        f"ARI {found['ari']:.3f}, NMI {found['nmi']:.3f}, purity {found['purity']:.3f} against "
        f"{summary['input'].get('truth') or 'the truth'}, on {count(found['rows'], 'row')}"
    )


def timings(summary: Values) -> str:
    times = summary["timings"].items()
    return ", ".join(f"{name} {seconds:.2f} s".replace(" ", TIE) for name, seconds in times)
