"""Opens the files that hold arrays. Each library is imported when it is needed."""

import dataclasses

from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.in_place import npy_rows
from distcluster.io.blocks import TiledRows, check_shape
from distcluster.io.dataset import Dataset, origins_of
from distcluster.io.files import File
from distcluster.io.objects import Names, open_object
from distcluster.io.options import Options


def open_npy(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    first, *others = parts = [npy_rows(file) for file in files]
    for file, part in zip(files, parts, strict=True) if others else ():
        check_shape((1, *part.shape[1:]), file.name)
        if (part.shape[1], part.dtype) != (first.shape[1], first.dtype):
            raise ValueError(
                f"{file.name} has {part.shape[1]} columns of {part.dtype}, but {files[0].name} "
                f"has {first.shape[1]} of {first.dtype}."
            )
    whole = TiledRows([[part] for part in parts]) if others else first
    dataset = open_object(whole, options, runtime, names, files[0].name)
    origins = origins_of([x.name for x in files], [part.shape[0] for part in parts])
    return dataclasses.replace(dataset, origins=origins)


def open_npz(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.arrays.npz import npz_rows

    rows = npz_rows(files[0], options.key, runtime)
    return open_object(rows, dataclasses.replace(options, key=None), runtime, names, files[0].name)


def open_zarr(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.arrays import zarr_input

    if _names_dimensions(options):
        return open_netcdf(files, options, runtime, names, "zarr")
    return open_object(zarr_input.open_zarr(files[0]), options, runtime, names, files[0].name)


def open_hdf5(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.arrays import hdf5

    if _names_dimensions(options):
        return open_netcdf(files, options, runtime, names, "hdf5")
    with hdf5.open_hdf5(files[0]) as root:
        return open_object(root, options, runtime, names, files[0].name)


def open_netcdf(
    files: list[File], options: Options, runtime: Runtime, names: Names, kind: str = "netcdf"
) -> Dataset:
    from distcluster.io.arrays.cubes import open_cube, open_xarray

    with open_xarray(files[0], kind) as cube:
        dataset = open_cube(cube, options, runtime, names, private=files[0].url is None)
        marks = {key for variable in cube.data_vars.values() for key in variable.encoding}
    # Zarr has a fill value whether or not the writer meant anything by it.
    masked = kind != "zarr" and not marks.isdisjoint(("_FillValue", "missing_value"))
    return dataclasses.replace(dataset, masked=masked)


def _names_dimensions(options: Options) -> bool:
    return any(isinstance(dim, str) for dim in options.feature_dims or ())
