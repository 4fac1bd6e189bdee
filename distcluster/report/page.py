"""Fills the page's template. Every name and id in it is escaped."""

import json
import os
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np

from distcluster.report import charts, phrases
from distcluster.report.charts import Curve, Picture
from distcluster.report.layout import flatten
from distcluster.report.profile import Facts
from distcluster.report.scene import as_image
from distcluster.report.summary import Summary
from distcluster.spectral.embedding import CLEAR_GAP, gap_after
from distcluster.words import count, listed

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distcluster.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(number=phrases.number, count=count, percent=phrases.percent)
_TEMPLATES.filters.update(color=charts.color, shade=charts.shade, whole="{:,}".format)
_TEMPLATES.filters.update(mean=phrases.mean)


def render(summary: Summary, profile: Mapping[str, Any], stamp: str) -> str:
    facts, sizes = json.loads(profile["facts"]), summary["sizes"]
    names = [os.path.basename(x.rstrip("/")) for x in summary["input"].get("files", [])]
    source = listed(names, 1) + " files" * (len(names) > 2)
    clusters = [
        {"label": label, "size": sizes[label], "share": sizes[label] / sum(sizes), **about}
        for label, about in zip(facts["described"], facts["clusters"], strict=True)
    ]
    return _TEMPLATES.get_template("page.html").render(
        summary=summary,
        facts=facts,
        stamp=stamp,
        phrases=phrases,
        title=count(len(sizes), "cluster") + f" in {source}" * bool(source),
        noun="node" if "nodes" in summary["input"] else "row",
        clusters=clusters,
        partial=len(clusters) < np.count_nonzero(sizes),
        size_steps=charts.size_steps(sizes),
        scene=as_image(profile["map"]) if "map" in profile else None,
        shown=len(profile["labels"]),
        **_picture(facts, profile),
        **_evidence(summary, facts),
    )


def _picture(facts: Facts, profile: Mapping[str, Any]) -> dict[str, Any]:
    points, labels, axes, share = profile["points"], profile["labels"], None, None
    if facts["own_axes"]:
        axes, xy = [column["name"] for column in facts["columns"]], points
        if len(axes) == 1:
            xy = np.column_stack([points, np.random.default_rng(0).random(len(points))])
    else:
        xy, share = flatten(points, labels, facts["featured"])
    picture = Picture.of(xy, labels, profile["edges"], facts["described"], bool(axes))
    return {"picture": picture, "axes": axes, "variance": share}


def _evidence(summary: Summary, facts: Facts) -> dict[str, Any]:
    history, values, k = facts["history"], facts["eigenvalues"] or [], summary["n_clusters"]
    # Eigenvalues far from the gap would dwarf it.
    numbers = range(max(1, k - 40), min(len(values), k + 6 + min(k, 20)) + 1)
    levels = [max(1 - values[i - 1], 0.0) for i in numbers]
    found, steps = summary["selection"], range(1, len(history) + 1)
    reseeded = [step + 1 for step in facts["reseeded"]]
    return {
        "spectrum": Curve.of(numbers, levels, range(k + 1)),
        "clear_gap": CLEAR_GAP,
        "gap": gap_after(np.array(values), k) if len(values) > k and history else None,
        "progress": Curve.of(steps, history, reseeded, log=bool(summary["affinity"])),
        "selection": found and Curve.of(found["candidates"], found["scores"], [found["chosen"]]),
    }
