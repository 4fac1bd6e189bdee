"""The parts of a run that are there for plain zarr and xarray: ids, a cube's map, and an index."""

import json
import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset, Layout, id_texts
from distcluster.storage.ownership import own_files
from distcluster.storage.rows import Grid, Rows, Span
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DenseZarr, write_node

MAP_CHUNK_CELLS = 2**22  # 16 MB of labels, which is quick to read for a small window.


class Views:
    """Made before the fit, so that coordinates which Zarr cannot hold cost no work."""

    def __init__(self, dataset: Dataset) -> None:
        self._ids, self._layout = dataset.ids, dataset.layout
        self._coordinates = _coordinates(dataset.layout) if dataset.layout else {}
        self.parts = ["id"] * bool(dataset.ids) + ["map"] * bool(dataset.layout)

    def write(self, runtime: Runtime, store: Store, labels: Rows) -> None:
        if self._ids:
            _write_ids(runtime, store / "id", self._ids, labels)
        if self._layout:
            _move(self._coordinates, store / "map")
            _write_map(runtime, store / "map" / "labels", self._layout, labels)


def _write_ids(runtime: Runtime, store: Store, ids: Any, labels: Rows) -> None:
    """Keep whole numbers as they are, and any other id as text."""
    grid = Grid.of(labels.shape[0], 1)
    each = partial(runtime.each, "write ids", items=list(grid), here=labels.in_memory)
    if all(dtypes := each(partial(_integer_type, ids))):
        numbers = DenseZarr(store, grid, (), dtypes[0])
        each(lambda span: numbers.put(span, ids.read(span.start, span.stop).to_numpy()))
        numbers.publish(["row"])
        return
    texts = _Array(store, (grid.n,), (grid.step,), str, ["row"], "").created()

    def write(span: Span) -> None:
        values = np.array(id_texts(ids.read(span.start, span.stop)), object)
        texts.put(slice(span.start, span.stop), values)

    each(write)


def _integer_type(ids: Any, span: Span) -> str:
    """The name of their type, if these ids are all whole numbers."""
    import pyarrow as pa

    values = ids.read(span.start, span.stop)
    return str(values.type) if pa.types.is_integer(values.type) and not values.null_count else ""


def _map_name(name: Any) -> str:
    """The labels keep their name, and a coordinate that has it gives way."""
    return "input_labels" if name == "labels" else str(name)


def _coordinates(layout: Layout) -> dict[str, Any]:
    """The files of a Zarr group with a cube's coordinates."""
    import zarr

    files: dict[str, Any] = {}
    if not layout.coords:
        zarr.create_group(files)
        return files
    import xarray as xr

    coords = xr.Dataset(coords=layout.coords).drop_encoding()
    coords = coords.rename(
        {x: _map_name(x) for x in {*coords.dims, *coords.coords} if x != _map_name(x)}
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # Zarr 3 has not settled on text yet.
            coords.to_zarr(zarr.storage.MemoryStore(files), consolidated=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(
            f"The cube's coordinates cannot be stored beside its labels ({error}). Drop or "
            "convert that coordinate."
        ) from None
    return files


def _write_map(runtime: Runtime, store: Store, layout: Layout, labels: Rows) -> None:
    """Write the labels again, in the cube's own dimensions."""
    shape = layout.shape
    dims = [_map_name(dim) for dim in layout.dims or [f"dim_{axis}" for axis in range(len(shape))]]
    # Chunks that are contiguous in C order are ranges of the flat labels.
    tails = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    cut = next(axis for axis, tail in enumerate(tails) if tail <= MAP_CHUNK_CELLS)
    grid = Grid(shape[cut], min(shape[cut], MAP_CHUNK_CELLS // tails[cut]))
    chunks = (*[1] * cut, grid.step, *shape[cut + 1 :])
    array = _Array(store, shape, chunks, np.int32, dims, -1).created()

    def write(chunk: int) -> None:
        number, span = chunk // len(grid), grid.span(chunk % len(grid))
        ends = [(number * grid.n + end) * tails[cut] for end in (span.start, span.stop)]
        place = *np.unravel_index(number, shape[:cut]), slice(span.start, span.stop)
        array.put(place, labels.read(*ends).reshape(-1, *shape[cut + 1 :]))

    count = math.prod(shape[:cut]) * len(grid)
    runtime.each("write map", write, range(count), here=labels.in_memory)


@dataclass(frozen=True)
class _Array:
    """A compressed array. zarr only encodes it, since it would not take every path literally."""

    store: Store
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: Any
    dims: list[str]
    fill: Any

    def created(self) -> _Array:
        files: dict[str, Any] = {}
        self._in_memory(files)
        _move(files, self.store)
        return self

    def put(self, place: Any, values: Any) -> None:
        """Write whole chunks."""
        files: dict[str, Any] = {}
        self._in_memory(files)[place] = values
        del files["zarr.json"]
        _move(files, self.store)

    def _in_memory(self, files: dict[str, Any]) -> Any:
        import zarr
        from zarr.codecs import Crc32cCodec, ZstdCodec

        return zarr.create_array(
            files,
            shape=self.shape,
            chunks=self.chunks,
            dtype=self.dtype,
            fill_value=self.fill,
            dimension_names=self.dims,
            compressors=[ZstdCodec(), Crc32cCodec()],
            config={"write_empty_chunks": True},
        )


def _move(files: dict[str, Any], store: Store) -> None:
    """Write what zarr has encoded. Metadata goes first, since it shows the chunks to be ours."""
    for name in sorted(files, key=lambda name: not name.endswith("zarr.json")):
        content = files.pop(name).to_bytes()
        if name.endswith("zarr.json"):
            write_node(store / name.removesuffix("zarr.json"), **json.loads(content))
        else:
            store.write(name, [content])


def consolidate(store: Store) -> None:
    """List all metadata in the root's own, without which xarray warns.

    `zarr.consolidate_metadata` does the same, but takes no literal path, and would list a
    user's arrays too, which a later run would then take for ours.
    """
    names = [x for x in own_files(store, sorted(store.files())) if x.endswith("zarr.json")]
    nodes = {
        name.removesuffix("zarr.json").rstrip("/"): json.loads(raw.tobytes())
        for name, raw in zip(names, store.each(store.read, names), strict=True)
    }
    document = nodes.pop("")
    index = {"kind": "inline", "must_understand": False, "metadata": nodes}
    store.commit("zarr.json", json.dumps({**document, "consolidated_metadata": index}).encode())
