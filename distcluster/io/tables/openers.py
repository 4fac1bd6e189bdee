"""Opens the files that are parsed. Each library is imported when it is needed."""

import dataclasses
from collections.abc import Callable
from functools import partial

from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.files import File, digests, shared
from distcluster.io.objects import Names, parse
from distcluster.io.options import TABLE_OPTIONS, TEXT_OPTIONS, Options
from distcluster.io.parsed import Parsed
from distcluster.io.tables import filters
from distcluster.storage.rows import Rows

PARSER_VERSION = 3  # Raise it when the same bytes give other rows, so that no run resumes on those.


def open_csv(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    options.allow("a delimited file", *TEXT_OPTIONS)
    files, partitions = filters.partitioned(files, options.filters)
    files = shared(files, runtime)

    def build() -> Parsed:
        from distcluster.io.tables.delimited import delimited_table

        table = filters.with_partitions(delimited_table(files, options, runtime), partitions)
        return parse(filters.filtered(table, options), options, runtime, names)

    return _staged(build, files, options, runtime, "csv", names, list(partitions.values()))


def open_parquet(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables.features import rows_in_place
    from distcluster.io.tables.parquet import parquet_table

    options.allow("Parquet", *TABLE_OPTIONS)
    files, partitions = filters.partitioned(files, options.filters)
    files = shared(files, runtime)
    may_pass = partial(filters.may_pass, options.filters) if options.filters else None
    table = parquet_table(files, runtime, may_pass=may_pass)
    table = filters.filtered(filters.with_partitions(table, partitions), options)
    settings = "parquet", names, list(partitions.values()), files[0].here
    build = partial(parse, table, options, runtime, names)
    in_place = partial(rows_in_place, table, options, names)
    return _staged(build, files, options, runtime, *settings, in_place=in_place)


def open_libsvm(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables.libsvm import parse_libsvm

    build = partial(parse_libsvm, files := shared(files, runtime), options, runtime, names)
    return _staged(build, files, options, runtime, "libsvm", names)


def open_matrix_market(files: list[File], options: Options, runtime: Runtime, _: Names) -> Dataset:
    from distcluster.io.graphs.matrix_market import parse_matrix_market

    files = shared(files, runtime)
    build = partial(parse_matrix_market, files[0], options, runtime)
    return _staged(build, files, options, runtime, "mtx")


def _staged(
    build: Callable[[], Parsed],
    files: list[File],
    options: Options,
    runtime: Runtime,
    *more: object,
    in_place: Callable[[list[int]], Rows] | None = None,
) -> Dataset:
    # By content, so that a moved file resumes and a changed one does not.
    content = digests(files, runtime) if runtime.work_dir else None
    settings = [PARSER_VERSION, content, repr(options), more]
    parsed = runtime.stage("read input", settings, Parsed, lambda _: build())
    if in_place and isinstance(parsed.rows, dict) and "heights" in parsed.rows:
        parsed = dataclasses.replace(parsed, rows=in_place(parsed.rows["heights"]))
    return parsed.dataset(runtime, names=[filters.source_name(x.name, options) for x in files])
