"""What the spectral estimators share: from the input to an embedding, and what it says."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from distcluster.base import parameters as rule
from distcluster.base.em import History
from distcluster.base.estimator import Estimator, Output, warn
from distcluster.base.inputs import require_enough
from distcluster.base.preparation import widened
from distcluster.base.survey import digest
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask, dask_blocks
from distcluster.io.dataset import Dataset
from distcluster.spectral.affinity.dense import given_matrix
from distcluster.spectral.affinity.given import given_graph
from distcluster.spectral.affinity.kinds import AFFINITIES
from distcluster.spectral.affinity.similarity import (
    require_similarities,
    sampled_square,
)
from distcluster.spectral.embedder import Embedded, Embedder
from distcluster.spectral.embedding import levels
from distcluster.spectral.extension import ByFunction, ByNeighbors
from distcluster.spectral.matrices import graph
from distcluster.spectral.matrices.dense import DenseOperator
from distcluster.spectral.matrices.tiles import Tiles
from distcluster.spectral.solvers.eigenpairs import Solver, eigengap
from distcluster.spectral.solvers.krylov import Goal
from distcluster.storage.rows import Rows

# The model keeps the training rows of a neighbour graph, which takes a minute for a million.
MOST_GRAPH_ROWS, MOST_GRAPH_VALUES = 5_000_000, 10**9
# Landmarks cover so few columns densely, and find the same clusters in a tenth of the time. Sparse
# rows have the same limit, since their search is not linear.
FEW_COLUMNS, MOST_NARROW_ROWS = 4, 300_000
TOLERANCE = 0.01  # An angle this small moves only rows that lie on a border.
TIED = 1.002  # Twice what the solver takes for a tie.

RULES = {
    "affinity": rule.one_of("auto", *(x for x in AFFINITIES if x != "function"), "precomputed")
    | rule.FUNCTION,
    "metric": rule.METRIC,
    "gamma": rule.NONE | rule.POSITIVE,
    "n_neighbors": rule.COUNT,
    "n_landmarks": rule.NONE | rule.integer(2),
    "store_affinity": rule.BOOLEAN,
    "eigen_solver": rule.one_of("auto", "power"),
    "eigen_tol": rule.one_of("auto") | rule.FRACTION,
    "max_iter": rule.COUNT,
    "n_power_iter": rule.NONE | rule.integer(0),
    "epsilon": rule.FRACTION,
    "delta": rule.FRACTION,
}


class Spectral(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    embedding_: Any

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `embedding_`."""
        return self._fit(X).embedding_

    def transform(self, X: Any) -> Any:
        """Place new rows in the embedding, by their nearest training rows or landmarks."""
        return self._apply(X, "embedding")

    @property
    def affinity_matrix_(self) -> Any:
        """The whole affinity, or the landmarks' factor, as a Dask array that reads the store."""
        if (affinity := getattr(self, "_affinity", None)) is None:
            raise AttributeError("affinity_matrix_ is there after a fit, and is not saved.")
        if isinstance(affinity, Rows):
            return as_dask("affinity", affinity)
        sizes = affinity.grid.sizes
        return dask_blocks("affinity", affinity.part, [sizes, sizes], np.empty((0, 0), np.float32))

    def _embed(
        self,
        runtime: Runtime,
        dataset: Dataset,
        k: int,
        style: Any,
        name: str,
        least: int,
        **route: Any,
    ) -> tuple[Embedded, Callable[[Rows], Rows]]:
        """Return the embedding, and what gives a result a row for each of the input's."""
        if self.n_power_iter is not None and self.eigen_solver != "power":
            raise ValueError("n_power_iter is the p of eigen_solver='power'. Set that too.")
        tol = TOLERANCE if self.eigen_tol == "auto" else self.eigen_tol
        power = self.eigen_solver == "power", self.n_power_iter, self.epsilon, self.delta
        embedder = Embedder(
            runtime, Solver(Goal(k, k, tol, self.max_iter), self.seed_, *power), style, **route
        )
        self.affinity_ = self._choose_affinity(dataset)
        if dataset.sample_weight:
            raise ValueError("Spectral clustering takes no weights, so weight_column cannot apply.")
        restore: Callable[[Rows], Rows] = lambda rows: rows  # noqa: E731
        if self.affinity_ == "precomputed":
            require_enough(dataset.n_samples, name, max(k, least, 2))
            embedded = self._embed_given(embedder, dataset)
        else:
            prepared = self._prepare(runtime, dataset)
            require_enough(prepared.data.rows.shape[0], name, max(k, least, 2))
            embed, restore = AFFINITIES[self.affinity_].embed, prepared.restore
            embedded = embed(embedder, prepared.data.rows, prepared.seen, self)
        self._describe(embedded, embedded.choice.chosen if embedded.choice else k, least)
        return embedded, restore

    def _choose_affinity(self, dataset: Dataset) -> str:
        if dataset.edges and self.affinity not in ("auto", "precomputed"):
            raise ValueError(
                f"A graph is its own affinity, so affinity={self.affinity!r} cannot apply."
            )
        if self.affinity != "auto":
            return "function" if callable(self.affinity) else str(self.affinity)
        if dataset.edges or self.gamma is not None:
            return "precomputed" if dataset.edges else "rbf"
        n = dataset.rows.shape[0]
        width = 1 if dataset.rows.sparse else self.pca or dataset.rows.width
        most = MOST_GRAPH_ROWS if width > FEW_COLUMNS else MOST_NARROW_ROWS
        small = n <= most and n * width <= MOST_GRAPH_VALUES
        return "nearest_neighbors" if small else "landmarks"

    def _embed_given(self, embedder: Embedder, dataset: Dataset) -> Embedded:
        runtime, (n, columns) = embedder.runtime, dataset.rows.shape
        if self.standardize or self.pca or self.metric != "euclidean":
            raise ValueError("standardize, pca and metric apply to features, not to an affinity.")
        if edges := dataset.edges:
            pairs, weights = edges.pairs, edges.weights
            runtime.depend_on(edges.n_nodes, digest(runtime, pairs, *filter(None, [weights])))
            return given_graph(
                embedder, partial(graph.from_edges, runtime, edges.n_nodes, pairs, weights)
            )
        if n != columns:
            raise ValueError(
                f"A precomputed affinity must be square, but this one is {n:,} × {columns:,}. For "
                "features, leave affinity out; for a list of edges, use graph=True (--graph)."
            )
        matrix = dataset.rows
        require_similarities(sampled_square(runtime, matrix))
        runtime.depend_on(digest(runtime, matrix))
        if matrix.sparse:
            return given_graph(embedder, partial(graph.from_matrix, runtime, widened(matrix)))
        return given_matrix(embedder, matrix, self)

    def _describe(self, embedded: Embedded, k: int, asked: int) -> None:
        spectrum, values = embedded.spectrum, embedded.spectrum.values
        self._affinity: Tiles | Rows | None = embedded.affinity
        self._extension, self._n_features_out = embedded.extension, embedded.rows.width
        self.eigenvalues_, self.residuals_ = values, spectrum.residuals
        self.eigengap_ = eigengap(values, k)
        self.history_, self.converged_ = History(spectrum.history), spectrum.converged
        self.n_passes_, self.n_iter_ = spectrum.products, len(spectrum.history)
        self.notes_ += embedded.notes
        k, noise = embedded.k, 1e-9 if embedded.components else 10 * DenseOperator.noise
        if not spectrum.converged:
            warn(
                f"The eigenvectors had not converged after {spectrum.products} passes: their error "
                f"may be {spectrum.history[-1]:.2g}. That happens when there is no gap in the "
                "spectrum at this number of clusters. Try another, or raise max_iter.",
                ConvergenceWarning,
            )
        elif embedded.components and (parts := embedded.components.census.parts) > asked:
            warn(
                f"The affinity graph has {parts:,} separate components, more than the {asked} "
                "asked for, so which of them go together is arbitrary. Ask for more clusters or, "
                "with features, more neighbours."
            )
        elif embedded.partition:
            return
        elif 1 < k < len(values) and levels(values)[k] <= TIED * levels(values)[k - 1] + noise:
            warn(
                f"Eigenvalues {k} and {k + 1} are tied at {values[k]:.6g}, so the data have no one "
                f"best split into {k}. Look for a gap in eigenvalues_, and ask for that many."
            )

    def _outputs(self) -> dict[str, Output]:
        if self._extension is None:
            raise ValueError(
                "A model that was fitted on a precomputed affinity or a graph has no features to "
                "place new rows by. Fit again with them included."
            )
        return {"embedding": Output(self._extension, (self._n_features_out,), np.float32)}

    def _state(self) -> dict[str, Any]:
        assert not isinstance(self._extension, ByFunction)
        extension = self._extension and self._extension.state()
        return {**super()._state(), "extension": extension, "width": self._n_features_out}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._extension = state["extension"] and ByNeighbors.restored(state["extension"])
        self._n_features_out = state["width"]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may outlive the temporary store, so it carries what `predict` reads."""
        state = dict(super().__getstate__())
        if extension := state.get("_extension"):
            state["_extension"] = extension.in_memory()
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
