"""The formats that are read: how each is recognised, and what opens it."""

from typing import NamedTuple


class Format(NamedTuple):
    suffixes: str
    opener: str
    """A function of `(files, options, runtime, fitted_names)` that returns a `Dataset`.

    It is named here, and imported with its libraries only when it is needed.
    """
    start: bytes | None = None
    """A pattern for its first bytes, for a file whose name says nothing or only that it is text."""
    several: bool = False
    """Whether several files can be one input."""
    in_place: bool = False
    """Whether its rows are read where they lie, with no copy in the store."""


_TABLES, _ARRAYS = "distcluster.io.tables.openers:", "distcluster.io.arrays.openers:"
FORMATS = {
    "csv": Format("csv tsv txt data dat edges edgelist", _TABLES + "open_csv", several=True),
    "parquet": Format("parquet pq parq", _TABLES + "open_parquet", rb"PAR1", several=True),
    "arrow": Format(
        "arrow arrows feather ipc", _TABLES + "open_arrow", rb"ARROW1\0|\xff{4}...\0", several=True
    ),
    "jsonl": Format(
        "jsonl ndjson", _TABLES + "open_json", rb'\s*\{\s*".*\}\s*\n\s*\{', several=True
    ),
    "delta": Format("", _TABLES + "open_delta"),
    "geotiff": Format(
        "tif tiff",
        "distcluster.io.scenes.geotiff:open_geotiff",
        rb"II[*+]\0|MM\0[*+]",
        in_place=True,
    ),
    "10x": Format("", "distcluster.io.single_cell.ten_x:open_10x"),
    "zarr": Format("zarr", _ARRAYS + "open_zarr", in_place=True),
    "npy": Format("npy", _ARRAYS + "open_npy", rb"\x93NUMPY", several=True, in_place=True),
    "npz": Format("npz", _ARRAYS + "open_npz"),
    "hdf5": Format("h5 hdf5 hdf h5ad", _ARRAYS + "open_hdf5", in_place=True),
    "netcdf": Format("nc nc4", _ARRAYS + "open_netcdf"),
    "libsvm": Format("libsvm svm svmlight", _TABLES + "open_libsvm", several=True),
    "mtx": Format("mtx", _TABLES + "open_matrix_market", rb"(?i)\s*%%matrixmarket"),
}
