"""The report as an object, made from a finished run or from a fitted model."""

import html
import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sklearn.utils.validation import check_is_fitted

from distcluster.base.estimator import Estimator
from distcluster.base.saving import flat_rows, read_run
from distcluster.io.source import open_dataset
from distcluster.report.files import check_page_path
from distcluster.report.findings import examine
from distcluster.report.summary import Summary
from distcluster.storage.record import fingerprint
from distcluster.storage.store import Store


@dataclass(frozen=True)
class Report:
    """One HTML page that needs no network. A notebook displays it."""

    summary: Summary = field(repr=False)
    """What `--json` prints."""
    _profile: dict[str, Any] = field(repr=False)

    @cached_property
    def html(self) -> str:
        from distcluster.report.page import render

        return render(self.summary, self._profile, self._stamp)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page to a path or URL. `overwrite` replaces a report, and nothing else."""
        if not check_page_path(path, overwrite, self._stamp) or overwrite:
            folder, file = Store.holding(path)
            folder.commit(file, self.html.encode(errors="backslashreplace"))

    @property
    def _stamp(self) -> str:
        return fingerprint(self.summary, self._profile["facts"])

    def _repr_html_(self) -> str:
        # In a frame, neither the notebook's styles nor the page's reach the other.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.html)}" title="Clustering report" '
            'style="width:100%;height:800px;border:0"></iframe>'
        )


def report(source: str | os.PathLike[str] | Estimator, X: Any = None) -> Report:
    """Describe a clustering.

    Parameters
    ----------
    source : path, URL or estimator
        A run that the `distcluster` command finished, or a fitted model.
    X : optional
        With a model, the rows to describe. For a spectral or a capped model, as many rows as it was
        fitted on are taken to be those.

    Examples
    --------
    >>> from distcluster import KMeans
    >>> X = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 1]]
    >>> sorted(report(KMeans(2, random_state=0).fit(X), X).summary["sizes"])
    [2, 3]
    """
    if isinstance(source, Estimator):
        return _of_model(source, X)
    if "summary" not in (record := read_run(source)):
        raise ValueError(
            f"{source} is a saved model, which keeps no sample to show. In Python, use "
            "distcluster.report.report(load(path), X)."
        )
    return Report(json.loads(record["summary"]), record["report"])


def _of_model(model: Estimator, X: Any) -> Report:
    check_is_fitted(model)
    if X is None or not hasattr(model, "fit_predict"):
        raise ValueError("A report needs a model that clusters, and the rows X to describe.")
    with model._runtime() as runtime:
        featured = getattr(model, "affinity_", None) != "precomputed"
        dataset = model._open(runtime, X) if featured else open_dataset(X, runtime)
        if not (featured or hasattr(model, "embedding_")):
            raise ValueError("This model was saved without the embedding that a report draws.")
        # These two may give a row of the fit another label than `predict` does.
        own = hasattr(model, "affinity_") or getattr(model, "max_cluster_size", None) is not None
        own = own and (not featured or model.labels_.size == dataset.n_samples)
        names = ["labels"] * own + ["embedding"] * (not featured)
        results = {name: flat_rows(runtime, name, getattr(model, f"{name}_")) for name in names}
        if results and (n := results["labels"].shape[0]) != dataset.n_samples:
            raise ValueError(
                f"The model was fitted on {n:,} rows, but X has {dataset.n_samples:,}."
            )
        findings = examine(runtime, dataset, model, results)
    return Report({**findings.summary, "timings": {}}, findings.profile)
