"""Writes labels on the grid of their input, as GeoTIFF or NetCDF."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.io.dataset import Layout
from distcluster.io.files import require

MARK, NO_LABEL = "distcluster", -1
TILE = 256  # GDAL's own default.
SLAB_CELLS = 2**22
_ACROSS = {"x", "lon", "longitude", "easting"}
_DEGREES = {"lon", "longitude"}
type Slabs = Iterator[tuple[int, Array]]
"""Parts of the map along its first axis, each with where it starts."""


def check_map(suffix: str, layout: Layout | None) -> None:
    """Raise now whatever would stop a map from being written."""
    if layout is None:
        raise ValueError(
            f"A {suffix} map needs a scene or a cube as input. Export a table instead."
        )
    if suffix == ".nc":
        require("xarray", "A NetCDF map", "scenes")
        require("netCDF4", "A NetCDF map", "scenes")
        _coordinates(layout)
        return
    require("rasterio", "A GeoTIFF map", "scenes")
    if len(layout.shape) != 2:
        raise ValueError(f"A GeoTIFF has two axes, but the labels have shape {layout.shape}.")
    _placement(layout)


def slab_lines(layout: Layout) -> int:
    """Whole tiles, so that none is compressed twice."""
    lines = max(1, SLAB_CELLS // math.prod(layout.shape[1:]))
    return -(-lines // TILE) * TILE if len(layout.shape) == 2 else lines


def is_turned(layout: Layout) -> bool:
    """Whether the first axis is the one that a map has across."""
    return bool(layout.dims) and str((layout.dims or "")[0]).lower() in _ACROSS


def _placement(layout: Layout) -> dict[str, Any]:
    from rasterio.transform import Affine

    if layout.transform or not layout.dims or not set(layout.dims) <= set(layout.coords):
        return {"crs": layout.crs, "transform": layout.transform and Affine(*layout.transform)}
    (down, across), edges = layout.dims[:: -1 if is_turned(layout) else 1], []
    for dim in (across, down):
        centers = np.asarray(layout.coords[dim].values)
        if even := centers.dtype.kind in "fiu" and len(centers) > 1:
            step = (float(centers[-1]) - float(centers[0])) / (len(centers) - 1)
            even = (
                np.abs(centers - centers[0] - step * np.arange(len(centers))).max() < abs(step) / 10
            )
        if not even:
            raise ValueError(f"A GeoTIFF needs even steps, and {dim!r} has none. Export to .nc.")
        edges.append((step, float(centers[0]) - step / 2))
    (width, left), (height, top) = edges
    crs = layout.crs or ("EPSG:4326" if str(across).lower() in _DEGREES else None)
    return {"crs": crs, "transform": Affine(width, 0, left, 0, height, top)}


def write_geotiff(path: Path, layout: Layout, slabs: Slabs) -> None:
    import rasterio

    turned = is_turned(layout)
    height, width = layout.shape[:: -1 if turned else 1]
    storage = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
    form = {"count": 1, "dtype": "int32", "nodata": NO_LABEL, **_placement(layout), **storage}
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=2**26, GDAL_PAM_ENABLED=False),
        rasterio.open(path, "w", driver="GTiff", width=width, height=height, **form) as scene,
    ):
        scene.update_tags(TIFFTAG_SOFTWARE=MARK)
        scene.set_band_description(1, "label")
        for start, labels in slabs:
            window = (start, start + len(labels)), (0, labels.shape[1])
            scene.write(labels.T if turned else labels, 1, window=window[:: -1 if turned else 1])


def _coordinates(layout: Layout) -> Any:
    import xarray as xr

    coords = {k if k != "label" else "input_label": v for k, v in layout.coords.items()}
    if layout.transform:
        width, skew, left, shear, height, top = layout.transform
        if skew or shear:
            raise ValueError("The scene is rotated, which NetCDF's axes cannot be. Export to .tif.")
        degrees = (layout.crs or "").startswith("GEOG")
        for dim, size, step, edge, name, unit in (
            ("y", layout.shape[0], height, top, "latitude", "degrees_north"),
            ("x", layout.shape[1], width, left, "longitude", "degrees_east"),
        ):
            about = {"standard_name": f"projection_{dim}_coordinate", "axis": dim.upper()}
            about |= {"standard_name": name, "units": unit} if degrees else {}
            coords[dim] = xr.Variable(dim, edge + step * (np.arange(size) + 0.5), about)
        if layout.crs:
            coords["crs"] = xr.Variable((), 0, {"crs_wkt": layout.crs, "spatial_ref": layout.crs})
    return xr.Dataset(coords=coords, attrs={"source": MARK})


def write_netcdf(path: Path, layout: Layout, slabs: Slabs) -> None:
    import netCDF4

    (frame := _coordinates(layout)).to_netcdf(path, engine="netcdf4")
    plain = ("y", "x") if len(layout.shape) == 2 else [f"dim_{i}" for i in range(len(layout.shape))]
    dims = list(map(str, layout.dims or plain))
    with netCDF4.Dataset(path, "a") as file:
        for dim, size in zip(dims, layout.shape, strict=True):
            if dim not in file.dimensions:
                file.createDimension(dim, size)
        chunks = [min(slab_lines(layout), TILE, layout.shape[0]), *layout.shape[1:]]
        variable = file.createVariable(
            "label", "i4", dims, "zlib", complevel=1, chunksizes=chunks, fill_value=NO_LABEL
        )
        mappings = [str(name) for name, x in frame.coords.items() if is_mapping(x)]
        if others := [str(x) for x in frame.coords if x not in (*dims, *mappings)]:
            variable.coordinates = " ".join(others)
        if mappings:
            variable.grid_mapping = mappings[0]
        for start, labels in slabs:
            variable[start : start + len(labels)] = labels


def is_mapping(variable: Any) -> bool:
    return not {"crs_wkt", "spatial_ref", "grid_mapping_name"}.isdisjoint(variable.attrs)


def is_map(suffix: str, file: Any) -> bool:
    """Whether this open file is one that we wrote."""
    if suffix == ".nc":
        try:
            with require("h5py", "A NetCDF map", "scenes").File(file) as root:
                return bool(root.attrs.get("source") == MARK.encode())
        except OSError:
            return False
    rasterio = require("rasterio", "A GeoTIFF map", "scenes")
    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(file, driver="GTiff") as scene:
            return bool(scene.tags().get("TIFFTAG_SOFTWARE") == MARK)
    except rasterio.errors.RasterioError, ValueError:
        return False
