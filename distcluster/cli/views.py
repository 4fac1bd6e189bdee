"""The parts of a run that are there for plain zarr and xarray: ids, a cube's map, and an index."""

import json
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from distcluster.readers.dataset import Layout, id_texts
from distcluster.storage.rows import Grid, Rows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DenseZarr

if TYPE_CHECKING:
    from distcluster.readers.ids import Ids

MAP_CHUNK_CELLS = 2**22


def write_ids(store: Store, ids: Ids) -> None:
    """Keep whole numbers as they are, and any other id as text."""
    import pyarrow as pa

    grid = Grid.of(len(ids), 1)

    def blocks() -> Any:
        return ((span, ids.read(span.start, span.stop)) for span in grid)

    if all(pa.types.is_integer(x.type) and not x.null_count for _, x in blocks()):
        numbers = DenseZarr(store, grid, (), ids.read(0, 1).to_numpy().dtype)
        for span, values in blocks():
            numbers.put(span, values.to_numpy())
        numbers.publish(["row"])
        return
    array = _create(store, (grid.n,), (grid.step,), str, ["row"], "")
    for span, values in blocks():
        array[span.start : span.stop] = np.array(id_texts(values), object)


def write_map(store: Store, layout: Layout, labels: Rows) -> None:
    """Write the labels again, in the cube's own dimensions and with its coordinates."""
    import zarr

    zarr.create_group(store.url)
    shape = layout.shape
    dims = layout.dims or [f"dim_{axis}" for axis in range(len(shape))]
    # Chunks that are contiguous in C order are ranges of the flat labels.
    tails = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    cut = next(axis for axis, tail in enumerate(tails) if tail <= MAP_CHUNK_CELLS)
    grid = Grid(shape[cut], min(shape[cut], MAP_CHUNK_CELLS // tails[cut]))
    chunks = (*[1] * cut, grid.step, *shape[cut + 1 :])
    array = _create(store / "labels", shape, chunks, np.int32, list(dims), -1)
    for number, place in enumerate(np.ndindex(shape[:cut])):
        for span in grid:
            ends = [(number * grid.n + end) * tails[cut] for end in (span.start, span.stop)]
            block = labels.read(*ends).reshape(-1, *shape[cut + 1 :])
            array[*place, span.start : span.stop] = block
    if layout.coords:
        import xarray as xr

        with warnings.catch_warnings(action="ignore"):  # Zarr 3 has not settled on text yet.
            coords = xr.Dataset(coords=layout.coords).drop_encoding()
            coords.to_zarr(store.url, mode="a", consolidated=False)


def _create(store: Store, shape: Any, chunks: Any, dtype: Any, dims: list[str], fill: Any) -> Any:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    return zarr.create_array(
        store.url,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=fill,
        dimension_names=dims,
        compressors=[ZstdCodec(), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )


def consolidate(store: Store) -> None:
    """List all metadata in the root's own, without which xarray warns.

    `zarr.consolidate_metadata` does the same, but importing it would slow each small run.
    """
    filesystem = store.filesystem
    root = filesystem._strip_protocol(store.url)
    paths = [path for path in filesystem.find(root) if path.endswith("/zarr.json")]
    nodes = {
        path[len(root) : -len("zarr.json")].strip("/"): json.loads(text)
        for path, text in filesystem.cat(paths).items()
    }
    document = nodes.pop("")
    index = {"kind": "inline", "must_understand": False, "metadata": nodes}
    store.write("zarr.json", [json.dumps({**document, "consolidated_metadata": index}).encode()])
