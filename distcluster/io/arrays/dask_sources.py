"""Looks into a Dask array's graph for the arrays that it reads."""

import copy
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from distcluster.arrays import is_a
from distcluster.io.arrays.stored import Stored, is_stored_array

# Steps through which a NaN stays a NaN. A comparison or a mask would turn it into data.
KEEPS_NAN = {"getitem", "transpose", "rechunk", "reshape", "concatenate", "stack", "astype"}
KEEPS_NAN |= {"add", "sub", "mul", "truediv"}


def empty_chunk(X: Any) -> Any:
    from dask.array.utils import meta_from_array

    return meta_from_array(X)


def viewed_array(X: Any) -> Any:
    """The array that `X` is proven to be a plain `from_array` or `from_zarr` view of, or None."""
    from dask.array.core import getter, getter_nofancy

    layers, original = getattr(X.__dask_graph__(), "layers", {}), f"original-{X.name}"
    if set(layers) != {X.name, original}:
        return None
    array, task = layers[original][original], getattr(layers[X.name], "task", None)
    if task is None or task.func not in (getter, getter_nofancy) or task.kwargs.get("lock"):
        return None
    # A subclass may be indexed in its own way.
    known = is_stored_array(array) and type(array).__module__.startswith(("zarr.", "h5py."))
    if not (known or type(array) in (np.ndarray, np.memmap)):
        return None
    return array if (array.shape, array.dtype) == (X.shape, X.dtype) else None


def with_absent_missing(X: Any, fill_absent: bool) -> tuple[Any, list[str]]:
    """Have the absent chunks of the Zarr arrays that `X` reads be NaN. Also return notes on them.

    The chunks of the result may then be floats, whatever its dtype.
    """
    from dask.highlevelgraph import HighLevelGraph

    if is_stored_array(viewed := viewed_array(X)):
        stored = Stored.of(viewed, "The array", fill_absent, scaled=False)
        return stored.as_dask(X.chunksize).rechunk(X.chunks) if stored.notes else X, stored.notes
    graph, notes = X.__dask_graph__(), []
    if fill_absent or not isinstance(graph, HighLevelGraph):
        return X, []

    def gapped(array: Any, decoded: bool) -> Any:
        from distcluster.io.arrays.zarr_chunks import ChunkFiles, with_gaps
        from distcluster.io.arrays.zarr_input import zarr_packing

        if array.dtype.kind not in "biuf" or not array.ndim:
            return array
        fill = array.fill_value or 0
        if np.isnan(fill) or (decoded and fill in zarr_packing(array).no_data):
            return array
        name = f"The Zarr array {array.path!r}" if array.path else "The Zarr array"
        if not (absence := ChunkFiles(array, name).absence()):
            return array
        notes.extend(absence)
        if not _keeps_nan(graph) or (array.dtype.kind == "b" and X.dtype.kind != "b"):
            raise ValueError(
                f"{absence[0]} Missing values cannot be followed through the steps of this Dask "
                "array. To skip their rows, pass the stored array itself."
            )
        return with_gaps(array)

    layers = {name: _layer_with(gapped, name, layer) for name, layer in graph.layers.items()}
    if not notes:
        return X, []
    return _renamed(X, dict(HighLevelGraph(layers, graph.dependencies))), notes


def _renamed(X: Any, graph: dict[Any, Any]) -> Any:
    """Under the old keys, a scheduler would hand back chunks that it has computed before.

    Dask's public `clone` leaves the old keys inside the tasks of a rechunk.
    """
    from dask._task_spec import convert_legacy_graph
    from dask.base import clone_key

    tasks, seed = convert_legacy_graph(graph), uuid.uuid4().hex
    keys = {key: clone_key(key, seed) for key in tasks}
    renamed = {keys[key]: task.substitute(keys, keys[key]) for key, task in tasks.items()}
    return type(X)(renamed, clone_key(X.name, seed), X.chunks, meta=empty_chunk(X))


def _keeps_nan(graph: Any) -> bool:
    for name, layer in graph.layers.items():
        step, needs = name.partition("-")[0], graph.dependencies[name]
        if step not in KEEPS_NAN and not needs <= {f"original-{name}"}:
            return False
        dtype = (layer.collection_annotations or {}).get("dtype", int)
        if step == "astype" and np.dtype(dtype).kind != "f":
            return False
    return True


def _layer_with(change: Callable[[Any, bool], Any], name: str, layer: Any) -> Any:
    from dask.blockwise import Blockwise

    if name.startswith("original-") and name in layer:
        return {name: _source_with(change, layer[name])}
    if not isinstance(layer, Blockwise):
        return layer
    indices = [(_source_with(change, x), axes) for x, axes in layer.indices]  # `inline_array`
    rest = "numblocks", "concatenate", "new_axes", "output_blocks", "annotations", "io_deps"
    kept = {name: getattr(layer, name) for name in rest}
    return Blockwise(layer.output, layer.output_indices, layer.task, indices, **kept)


def _source_with(change: Callable[[Any, bool], Any], source: Any, decoded: bool = False) -> Any:
    """Replace a Zarr array, also where xarray has wrapped it in its layers of decoding."""
    if is_a(source, "zarr", "Array"):
        return change(source, decoded)
    for inner in ("array", "_array") if type(source).__module__.startswith("xarray.") else ():
        if hasattr(source, inner):
            source = copy.copy(source)
            setattr(source, inner, _source_with(change, getattr(source, inner), decoded=True))
            break
    return source
