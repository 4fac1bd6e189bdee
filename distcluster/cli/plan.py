"""What a fit would do and need, estimated from the input's shape."""

import math
from collections.abc import Sequence
from typing import Any

from dask.utils import format_bytes

from distcluster.base.estimator import Estimator
from distcluster.base.inputs import require_enough, require_rows
from distcluster.engine.memory import LIBRARIES
from distcluster.engine.passes import TASK_BYTES
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.formats import FORMATS
from distcluster.report.summary import described
from distcluster.spectral.affinity.kinds import AFFINITIES
from distcluster.spectral.embedding import vectors_wanted
from distcluster.spectral.matrices.tiles import packed_grid, tile_grid
from distcluster.spectral.routes import MOST_EIGENVECTORS, SKETCH_COLUMNS
from distcluster.storage.rows import size_of
from distcluster.storage.store import Store

BYTES_PER_LISTED_EDGE = 16  # A 32-bit column and weight, in each direction.
SOLVER_BLOCKS = 6  # The tall float64 matrices that a solver and its checkpoints hold at once.


def plan(model: Estimator, X: Any, outputs: Sequence[str] = ()) -> dict[str, Any]:
    """Open the input, and return plain values. Nothing is written to the model's `work_dir`."""
    with Runtime(None, model.memory_limit) as runtime:
        dataset = model._open_to_fit(runtime, X)
        rows, n, k = dataset.rows, dataset.n_samples, getattr(model, "n_clusters", None)
        k = k or model.n_components
        k = model._most(k, "k", n) if k == "auto" else k
        affinity = model._choose_affinity(dataset) if hasattr(model, "affinity") else None
        if not affinity:
            require_rows(dataset)
        require_enough(n, "k", k)
        block = size_of(rows.block(rows.grid.span(0)))

    size, half = block * rows.shape[0] // rows.grid.step, runtime.budget.half
    form = FORMATS.get(kind := dataset.description["format"])
    in_place = form is None or form.in_place or (rows.costly and size < half)
    copied = not in_place or (dataset.layout and kind != "geotiff")  # A cube is flattened once.
    parts, dense = {"copy of the input": size if copied else 0}, _is_dense(dataset, affinity)
    if affinity:
        if not (dense or model._needs_eigenvectors) and k > MOST_EIGENVECTORS:
            k = SKETCH_COLUMNS // 4  # Which asks for as many vectors as a sketch has.
        parts |= _spectral_bytes(model, dataset, affinity, k, size)
    widths = [vectors_wanted(n, k) if name == "embedding" else 2 for name in outputs]
    parts["results"] = 4 * n * (2 + sum(widths))  # The labels are in the work and in the result.
    # A dense affinity is streamed, and all else is cached as far as the limit allows.
    cached = size + sum(parts.values()) - parts["copy of the input"]
    cached -= parts["affinity"] if dense else 0
    tasks = runtime.threads * (TASK_BYTES + 2 * block)
    memory = (
        LIBRARIES
        + min(cached, half)
        + min(tasks, half)
        + model._model_bytes(k, model.pca or rows.width)
    )

    disk, free = sum(parts.values()), Store(model.work_dir or ".").free_bytes()
    warnings = []
    if disk > free:
        advice = "--affinity landmarks, --no-store-affinity or " * dense
        warnings.append(f"That is more disk than is free. Use {advice}--work-dir on a larger disk.")
    if memory > runtime.budget.limit:
        warnings.append(f"That is more memory than the limit. Allow {format_bytes(memory)}.")
    return {
        "input": dataset.description,
        **described(model, affinity),
        "blocks": {
            "count": len(rows.grid),
            "rows": rows.grid.step,
            "bytes": block,
            "tiles": len(packed_grid(tile_grid(n))) if dense else 0,
        },
        "memory": {"estimate": memory, "limit": runtime.budget.limit},
        "disk": {
            "estimate": disk,
            "free": None if math.isinf(free) else free,
            "parts": {name: size for name, size in parts.items() if size},
        },
        "notes": dataset.notes,
        "warnings": warnings,
    }


def _is_dense(dataset: Dataset, affinity: str | None) -> bool:
    if affinity == "precomputed":
        return not (dataset.edges or dataset.rows.sparse)
    return bool(affinity and AFFINITIES[affinity].dense)


def _spectral_bytes(
    model: Estimator, dataset: Dataset, affinity: str, k: int, size: int
) -> dict[str, int]:
    n, kind = dataset.n_samples, AFFINITIES.get(affinity)
    if kind or _is_dense(dataset, affinity):
        stored = (kind or AFFINITIES["rbf"]).disk_bytes(n, model)
    else:
        stored = BYTES_PER_LISTED_EDGE * dataset.rows.shape[0] if dataset.edges else 2 * size
    if kind and kind.factored:
        return {"affinity": stored}
    vectors = SOLVER_BLOCKS * 8 * n * vectors_wanted(n, k)
    return {"affinity": stored, "eigenvectors": vectors, "training rows": 2 * size if kind else 0}
