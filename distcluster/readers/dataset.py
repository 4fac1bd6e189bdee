"""What an estimator gets from any input."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask
from distcluster.storage.rows import Rows


@dataclass(frozen=True)
class Dataset:
    """Numeric rows, with what is needed to describe them and to hand results back."""

    rows: Rows
    """(n, d) in the input's own real dtype, dense or CSR, with NaN for a missing value."""
    row_chunks: tuple[int, ...] | None = None
    """The input's own row chunks, or None if it was in memory."""
    feature_names: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    """What a user should know about how the input was read."""

    def present(self, name: str, result: Rows, runtime: Runtime) -> Any:
        """Return a result with a row per sample in the form that suits the input."""
        if self.row_chunks is None:
            return runtime.gather(result)
        return as_dask(name, result, self.row_chunks)
