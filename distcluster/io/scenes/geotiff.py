"""GeoTIFF scenes, with a row for each pixel and a column for each band."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.bands import matched
from distcluster.io.blocks import PerThread, gapped_dtype, plain_dtype
from distcluster.io.dataset import Dataset, Layout
from distcluster.io.files import File, redact, require, shared
from distcluster.io.keeping import keep
from distcluster.io.options import Options, flag, listing
from distcluster.storage.outage import PatientFile, patiently
from distcluster.storage.rows import Grid, Rows

STRIP_BYTES = 2**27  # The most that a thread decodes at once: a row of the usual tiles.
STRIP_PIXELS = 2**19  # The least, so that opening the file takes little of the time.
GDAL_CACHE_MEGABYTES = 16  # Each tile is read once, so GDAL's default of 5% of memory is wasted.


class _PatientFileSystem:
    """Repeats what GDAL asks of a file system, about a scene and the files beside it."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, method: str) -> Any:
        return partial(patiently, getattr(self._filesystem, method))

    def open(self, path: str, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(PatientFile(partial(self._filesystem.open, path)))


@contextmanager
def opened(file: File) -> Iterator[Any]:
    rasterio = require("rasterio", "A GeoTIFF", "scenes")
    remote = {} if file.is_local else {"opener": _PatientFileSystem(file.filesystem)}
    try:
        # Only this driver, since a file of another kind could name files and URLs to fetch.
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_MEGABYTES * 2**20):
            with warnings.catch_warnings(
                action="ignore", category=rasterio.errors.NotGeoreferencedWarning
            ):
                scene = rasterio.open(file.path, driver="GTiff", **remote)
            with scene:
                yield scene
    except rasterio.errors.RasterioError as error:
        raise OSError(
            f"{file.name} cannot be read as GeoTIFF: {redact(str(error.__cause__ or error))}"
        ) from None


class SceneRows(Rows):
    """Each thread keeps the strip of lines that it decoded last, as it is stored."""

    def __init__(self, file: File, scene: Any, bands: list[int]) -> None:
        from rasterio.enums import MaskFlags

        self.file, self.stamp, self.bands, self._strip = file, file.stamp(), bands, PerThread()
        self.lines, self.across = scene.shape
        self.scales, self.offsets = (np.take(x, bands) for x in (scene.scales, scene.offsets))
        flags = {flag for band in bands for flag in scene.mask_flag_enums[band]}
        self.has_mask = MaskFlags.per_dataset in flags
        self.no_data = None if scene.nodata is None or np.isnan(scene.nodata) else scene.nodata
        self.scaled = bool((self.scales != 1).any() or self.offsets.any())
        stored = plain_dtype(np.dtype(scene.dtypes[0].replace("complex_int16", "c8")), file.name)
        changed = self.has_mask or self.no_data is not None or self.scaled
        self.dtype = gapped_dtype(stored) if changed else stored
        self.shape, self.in_memory = (self.lines * self.across, len(bands)), file.here
        self.grid, tall = Grid.of(*self.shape), scene.block_shapes[0][0]
        fits = max(1, STRIP_BYTES // (self.across * len(bands) * stored.itemsize))
        self.step = min(tall * -(-STRIP_PIXELS // (tall * self.across)), fits)

    def read(self, start: int, stop: int) -> Block:
        result = np.empty((stop - start, len(self.bands)), self.dtype)
        strips = Grid(self.shape[0], self.step * self.across)
        for first, last in strips.cut(start, stop):
            values, valid = self._decoded(first // strips.step)
            own = slice(first % strips.step, first % strips.step + last - first)
            part = result[first - start : last - start]
            part[:] = values[own]
            if self.no_data is not None:
                np.copyto(part, np.nan, where=values[own] == self.no_data)
            if valid is not None:
                part[valid[own] == 0] = np.nan
        if self.scaled:
            result *= self.scales.astype(self.dtype)
            result += self.offsets.astype(self.dtype)
        return result

    def _decoded(self, number: int) -> tuple[Array, Array | None]:
        if not (self._strip.held and self._strip.held[0] == number):
            self._strip.held, top = None, number * self.step
            window = (top, min(top + self.step, self.lines)), (0, self.across)
            with self.file.unchanged(self.stamp), opened(self.file) as scene:
                pixels = np.empty(
                    (window[0][1] - top, self.across, len(self.bands)), scene.dtypes[0]
                )
                indexes = [band + 1 for band in self.bands]
                scene.read(indexes, window=window, out=pixels.transpose(2, 0, 1))
                valid = (
                    scene.read_masks(indexes[0], window=window).ravel() if self.has_mask else None
                )
            self._strip.held = number, pixels.reshape(-1, len(self.bands)), valid
        return self._strip.held[1:]  # type: ignore[no-any-return]


def open_geotiff(
    files: list[File], options: Options, runtime: Runtime, fitted: Sequence[str] | None
) -> Dataset:
    options.allow("a GeoTIFF", "columns", "exclude")
    if options.graph:
        raise ValueError(f"{flag('graph', True)} does not apply to a GeoTIFF.")
    with opened(file := shared(files, runtime)[0]) as scene:
        if scene.subdatasets:
            raise ValueError(f"{file.name} has several pages. Save them as the bands of one.")
        names = [name or str(band) for band, name in enumerate(scene.descriptions, 1)]
        bands = _chosen(scene, names, options)
        named = any(scene.descriptions) or len(bands) < len(names)
        found, places = matched([names[x] for x in bands] if named else None, fitted, "scene")
        rows = SceneRows(file, scene, bands := np.array(bands)[places].tolist())
        placed = scene.crs or not scene.transform.is_identity
        crs, transform = scene.crs and scene.crs.to_wkt(), tuple(scene.transform)[:6]
        layout = Layout(scene.shape, crs=crs or None, transform=transform if placed else None)
        units = {j: scene.units[band] for j, band in enumerate(bands) if scene.units[band]}
        masked = rows.has_mask or scene.nodata is not None
    return Dataset(
        keep(rows, runtime) if file.here else rows,
        rows.grid.sizes,
        found,
        layout=layout,
        description={"map_shape": list(layout.shape), "map_dims": None},
        units=units,
        masked=masked,
        nouns=("pixel", "band"),
    )


def _chosen(scene: Any, names: list[str], options: Options) -> list[int]:
    """Bands go by their descriptions, or by their numbers from 1. One for alpha is a mask."""
    places = {str(band + 1): band for band in range(len(names))}
    places |= {name: band for band, name in enumerate(names)}
    if absent := [
        x for x in (*(options.columns or ()), *(options.exclude or ())) if x not in places
    ]:
        raise ValueError(f"The scene has no band {listing(absent)}, only {listing(names)}.")
    usual = [band for band, kind in enumerate(scene.colorinterp) if kind.name != "alpha"]
    bands = [places[name] for name in options.columns] if options.columns else usual
    if not (bands := [x for x in bands if x not in map(places.get, options.exclude or ())]):
        raise ValueError(f"{flag('exclude')} leaves no band.")
    return bands
