"""The parts of a run that are there for plain zarr and xarray: ids, a cube's map, and an index."""

import json
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from distcluster.io.dataset import Dataset, Layout, id_texts
from distcluster.storage.ownership import own_files
from distcluster.storage.rows import Grid, Rows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DenseZarr, write_node

if TYPE_CHECKING:
    from distcluster.io.ids import Ids

MAP_CHUNK_CELLS = 2**22


class Views:
    """Made before the fit, so that coordinates which Zarr cannot hold cost no work."""

    def __init__(self, dataset: Dataset) -> None:
        self._ids, self._layout = dataset.ids, dataset.layout
        self._coordinates = _coordinates(dataset.layout) if dataset.layout else {}
        self.parts = ["id"] * bool(dataset.ids) + ["map"] * bool(dataset.layout)

    def write(self, store: Store, labels: Rows) -> None:
        if self._ids:
            _write_ids(store / "id", self._ids)
        if self._layout:
            _move(self._coordinates, store / "map")
            _write_map(store / "map" / "labels", self._layout, labels)


def _write_ids(store: Store, ids: Ids) -> None:
    """Keep whole numbers as they are, and any other id as text."""
    import pyarrow as pa

    grid = Grid.of(len(ids), 1)

    def blocks() -> Iterator[Any]:
        return ((span, ids.read(span.start, span.stop)) for span in grid)

    if all(pa.types.is_integer(x.type) and not x.null_count for _, x in blocks()):
        numbers = DenseZarr(store, grid, (), ids.read(0, 1).to_numpy().dtype)
        for span, values in blocks():
            numbers.put(span, values.to_numpy())
        numbers.publish(["row"])
        return
    write = _create(store, (grid.n,), (grid.step,), str, ["row"], "")
    for span, values in blocks():
        write(slice(span.start, span.stop), np.array(id_texts(values), object))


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


def _write_map(store: Store, layout: Layout, labels: Rows) -> None:
    """Write the labels again, in the cube's own dimensions."""
    shape = layout.shape
    dims = [_map_name(dim) for dim in layout.dims or [f"dim_{axis}" for axis in range(len(shape))]]
    # Chunks that are contiguous in C order are ranges of the flat labels.
    tails = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    cut = next(axis for axis, tail in enumerate(tails) if tail <= MAP_CHUNK_CELLS)
    grid = Grid(shape[cut], min(shape[cut], MAP_CHUNK_CELLS // tails[cut]))
    chunks = (*[1] * cut, grid.step, *shape[cut + 1 :])
    write = _create(store, shape, chunks, np.int32, dims, -1)
    for number, place in enumerate(np.ndindex(shape[:cut])):
        for span in grid:
            ends = [(number * grid.n + end) * tails[cut] for end in (span.start, span.stop)]
            block = labels.read(*ends).reshape(-1, *shape[cut + 1 :])
            write((*place, slice(span.start, span.stop)), block)


def _create(store: Store, shape: Any, chunks: Any, dtype: Any, dims: list[str], fill: Any) -> Any:
    """Make an array, and return a function that writes whole chunks of it.

    The zarr library only encodes them: it would not take every path literally.
    """
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    files: dict[str, Any] = {}
    array = zarr.create_array(
        files,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=fill,
        dimension_names=dims,
        compressors=[ZstdCodec(), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )

    def write(place: Any, values: Any) -> None:
        array[place] = values
        _move(files, store)

    return write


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

    `zarr.consolidate_metadata` does the same, but importing it would slow each small run.
    """
    names = [x for x in own_files(store, sorted(store.files())) if x.endswith("zarr.json")]
    nodes = {
        name.removesuffix("zarr.json").rstrip("/"): json.loads(raw.tobytes())
        for name, raw in zip(names, store.each(store.read, names), strict=True)
    }
    document = nodes.pop("")
    index = {"kind": "inline", "must_understand": False, "metadata": nodes}
    store.commit("zarr.json", json.dumps({**document, "consolidated_metadata": index}).encode())
