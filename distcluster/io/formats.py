"""Opens files, by their format. Each reader is imported when it is needed."""

import dataclasses
from collections.abc import Sequence

from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.in_place import npy_rows
from distcluster.io.blocks import TiledRows, check_shape
from distcluster.io.dataset import Dataset, origins_of
from distcluster.io.files import File, digests, locate, shared
from distcluster.io.objects import Names, open_object, parse
from distcluster.io.options import TABLE_OPTIONS, TEXT_OPTIONS, Options
from distcluster.io.parsed import Parsed
from distcluster.storage.rows import Rows

PARSER_VERSION = 2  # Raise it when the same bytes give other rows, so that no run resumes on those.


def open_files(paths: Sequence[str], options: Options, runtime: Runtime, names: Names) -> Dataset:
    kind, files, notes = locate(paths, options)
    if len(files) > 1 and kind not in ("csv", "parquet", "libsvm", "npy"):
        raise ValueError(f"Only one {kind} file can be read at a time, but there are {len(files)}.")
    if kind in ("csv", "parquet", "libsvm", "mtx"):
        # By content, so that a moved file resumes and a changed one does not.
        files = shared(files, runtime)
        content = digests(files, runtime) if runtime.work_dir else None
        settings = [PARSER_VERSION, kind, content, options.given(), names]
        parsed = runtime.stage(
            "read input", settings, Parsed, lambda _: _parse(kind, files, options, runtime, names)
        )
        dataset = parsed.dataset(runtime, names=[file.name for file in files])
    else:
        dataset = _open_arrays(kind, files, options, runtime, names)
        dataset = dataclasses.replace(dataset, origins=dataset.origins or [(files[0].name, 0)])
    dataset.description.update(format=kind, files=[file.name for file in files])
    return dataclasses.replace(dataset, notes=notes + dataset.notes)


def _parse(
    kind: str, files: list[File], options: Options, runtime: Runtime, names: Names
) -> Parsed:
    if kind == "csv":
        from distcluster.io.tables.delimited import delimited_table

        options.allow("a delimited file", *TEXT_OPTIONS)
        return parse(delimited_table(files, options, runtime), options, runtime, names)
    if kind == "parquet":
        from distcluster.io.tables.parquet import parquet_table

        options.allow("Parquet", *TABLE_OPTIONS)
        return parse(parquet_table(files, runtime), options, runtime, names)
    if kind == "libsvm":
        from distcluster.io.tables.libsvm import parse_libsvm

        return parse_libsvm(files, options, runtime, names)
    from distcluster.io.graphs.matrix_market import parse_matrix_market

    return parse_matrix_market(files[0], options, runtime)


def _open_arrays(
    kind: str, files: list[File], options: Options, runtime: Runtime, names: Names
) -> Dataset:
    file = files[0]
    if kind == "npy":
        parts = _npy_parts(files)
        whole = TiledRows([[part] for part in parts]) if len(parts) > 1 else parts[0]
        dataset = open_object(whole, options, runtime, names, file.name)
        origins = origins_of([x.name for x in files], [part.shape[0] for part in parts])
        return dataclasses.replace(dataset, origins=origins)
    if kind == "npz":
        from distcluster.io.arrays.npz import npz_rows

        rows = npz_rows(file, options.key, runtime)
        return open_object(rows, dataclasses.replace(options, key=None), runtime, names, file.name)
    if kind == "netcdf" or any(isinstance(dim, str) for dim in options.feature_dims or ()):
        from distcluster.io.arrays.cubes import open_cube, open_xarray

        with open_xarray(file, kind) as cube:
            return open_cube(cube, options, runtime, names, private=file.url is None)
    if kind == "zarr":
        from distcluster.io.arrays.zarr_input import open_zarr

        return open_object(open_zarr(file), options, runtime, names, file.name)
    from distcluster.io.arrays.hdf5 import open_hdf5

    with open_hdf5(file) as root:
        return open_object(root, options, runtime, names, file.name)


def _npy_parts(files: list[File]) -> Sequence[Rows]:
    first, *others = parts = [npy_rows(file) for file in files]
    for file, part in zip(files, parts, strict=True) if others else ():
        check_shape((1, *part.shape[1:]), file.name)
        if (part.shape[1], part.dtype) != (first.shape[1], first.dtype):
            raise ValueError(
                f"{file.name} has {part.shape[1]} columns of {part.dtype}, but {files[0].name} "
                f"has {first.shape[1]} of {first.dtype}."
            )
    return parts
