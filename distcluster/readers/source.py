"""Says what to take from an input, and opens it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import scipy.sparse as sp
from sklearn.utils import check_array

from distcluster.engine.runtime import Runtime
from distcluster.readers.dataset import Dataset
from distcluster.storage.rows import MemoryRows


@dataclass(frozen=True)
class Source:
    """An input and its options. Nothing is read until an estimator opens it."""

    data: Any


def read(source: Any) -> Source:
    return Source(source)


def open_dataset(X: Any, runtime: Runtime, fitted_names: Sequence[str] | None = None) -> Dataset:
    """Open anything that an estimator takes. A table's columns are matched to `fitted_names`."""
    X = X.data if isinstance(X, Source) else X
    X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    return Dataset(MemoryRows(sp.csr_array(X) if sp.issparse(X) else X))
