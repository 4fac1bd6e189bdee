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
from distcluster.io.tables.columns import Table
from distcluster.storage.rows import Rows

PARSER_VERSION = 4  # Raise it when the same bytes give other rows, so that no run resumes on those.


def open_csv(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    options.allow("a delimited file", *TEXT_OPTIONS)

    def table(files: list[File], runtime: Runtime) -> Table:
        from distcluster.io.tables.delimited import delimited_table

        return delimited_table(files, options, runtime)

    return _open_parsed(table, "csv", files, options, runtime, names)


def open_json(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables.json_lines import json_table

    options.allow("JSON Lines", *TABLE_OPTIONS, "encoding")
    table = partial(json_table, options=options, chosen=bool(names or options.columns))
    return _open_parsed(table, "jsonl", files, options, runtime, names)


def open_arrow(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables.ipc import ipc_table

    options.allow("an Arrow file", *TABLE_OPTIONS)
    return _open_parsed(ipc_table, "arrow", files, options, runtime, names)


def _open_parsed(
    table: Callable[..., Table],
    kind: str,
    files: list[File],
    options: Options,
    runtime: Runtime,
    names: Names,
) -> Dataset:
    files, partitions = filters.partitioned(files, options.filters)
    files = shared(files, runtime)

    def build() -> Parsed:
        return _parse(table(files, runtime=runtime), partitions, options, runtime, names)

    return _staged(build, files, options, runtime, kind, names, list(partitions.values()))


def _parse(
    table: Table, partitions: filters.Partitions, options: Options, runtime: Runtime, names: Names
) -> Parsed:
    options = dataclasses.replace(options, **table.marks)
    table = filters.filtered(filters.with_partitions(table, partitions), options)
    return parse(table, options, runtime, names)


def open_parquet(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    options.allow("Parquet", *TABLE_OPTIONS)
    return _open_parquet(*filters.partitioned(files, options.filters), options, runtime, names)


def open_delta(files: list[File], options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables import delta

    options.allow("a Delta table", *TABLE_OPTIONS)
    log = delta.open_log(folder := files[0])
    if plain := delta.plain_files(folder, log):
        dataset = _open_parquet(*plain, options, runtime, names, evolves=True)
    else:
        parsed = _parse(delta.scanned(folder, log), {}, options, runtime, names)
        dataset = parsed.dataset(runtime, names=[filters.source_name(folder.name, options)])
    dataset.description["version"] = log.version()
    if not (dataset.ids or dataset.edges or (plain and len(plain[0]) == 1)):
        dataset.notes.append(delta.ORDER)
    return dataset


def _open_parquet(
    files: list[File],
    partitions: filters.Partitions,
    options: Options,
    runtime: Runtime,
    names: Names,
    evolves: bool = False,
) -> Dataset:
    """If the table `evolves`, a column that an older file lacks is simply empty there."""
    from distcluster.io.tables.features import rows_in_place
    from distcluster.io.tables.parquet import parquet_table

    files = shared(files, runtime)
    may_pass = partial(filters.may_pass, options.filters) if options.filters else None
    table = parquet_table(files, runtime, may_pass=may_pass)
    table = dataclasses.replace(table, lacking={}) if evolves else table
    table = filters.filtered(filters.with_partitions(table, partitions), options)
    settings = "parquet", names, repr(list(partitions.values())), files[0].here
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
    settings = [PARSER_VERSION, content, repr(options), repr(options.fitted), more]
    parsed = runtime.stage("read input", settings, Parsed, lambda _: build())
    if in_place and isinstance(parsed.rows, dict) and "heights" in parsed.rows:
        parsed = dataclasses.replace(parsed, rows=in_place(parsed.rows["heights"]))
    return parsed.dataset(runtime, names=[filters.source_name(x.name, options) for x in files])
