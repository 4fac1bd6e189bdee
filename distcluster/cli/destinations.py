"""The files that a command writes beside its run: checked first, and never replaced by mistake."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fsspec.registry import known_implementations

from distcluster.cli.parser import Request
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.export import check_export_path, export, is_folder
from distcluster.io.files import redact
from distcluster.io.locate import locate
from distcluster.io.options import Options
from distcluster.report.files import check_page_path
from distcluster.storage.rows import Rows
from distcluster.storage.store import Store


def _place(path: str) -> str:
    """One spelling for all the links and protocols that lead to a file or folder."""
    store = Store(redact(path))
    if store.is_local:
        return os.path.realpath(store.url).rstrip("/") + "/"
    protocol, _, rest = store.url.partition("://")
    return f"{known_implementations.get(protocol, {}).get('class', protocol)}://{rest}/"


def check_apart(flag: str, path: str, others: Sequence[str], what: str) -> None:
    """Refuse a path that is one of the others, or lies in one or around one."""
    here = _place(path)
    exists = os.path.exists(file := here[:-1])
    for other, there in zip(others, map(_place, others), strict=True):
        # Hard links, mounts and disks that ignore case give one file several real paths.
        same = exists and os.path.exists(there[:-1]) and os.path.samefile(file, there[:-1])
        if same or here.startswith(there) or there.startswith(here):
            raise ValueError(
                f"{flag} {redact(path)} overlaps {what}, {redact(other)}. Choose another place."
            )


def check_inputs(request: Request, options: Options) -> None:
    """Refuse to write over anything that is read, however it was named."""
    files = locate(request.input, options)[1]
    inputs = [*request.input, *(file.url or file.name for file in files)]
    inputs += [str(x) for x in request.parameters.values() if isinstance(x, Path)]
    outputs = {"-o": request.output, "--work-dir": request.work_dir, **_files(request)}
    for flag, path in outputs.items():
        if path:
            check_apart(flag, path, inputs, "the input")


def _files(request: Request) -> dict[str, str]:
    given = {"--labels": request.labels, "--report": request.report}
    return {flag: path for flag, path in given.items() if path is not None}


def check_files(request: Request, run: str, may_exist: bool = False) -> None:
    """Raise now whatever would stop --labels or --report from being written."""
    for flag, path in _files(request).items():
        check_apart(flag, path, [run], "the run")
    if request.labels and request.report:
        check_apart("--labels", request.labels, [request.report], "the report")
    if request.labels and request.work_dir and is_folder(request.labels):
        check_apart("--labels", request.labels, [request.work_dir], "--work-dir")
    if request.labels is None and request.read_options.get("keep_columns"):
        raise ValueError("--keep-columns copies columns beside the exported labels. Add --labels.")
    if request.labels is not None:
        check_export_path(request.labels, request.overwrite or may_exist)
    if request.report is not None:
        check_page_path(request.report, request.overwrite or may_exist)


def write_labels(
    request: Request,
    runtime: Runtime,
    dataset: Dataset,
    results: Mapping[str, Rows],
    more: Mapping[str, Rows] | None = None,
) -> list[str]:
    """Export the labels and --outputs, and return notes. An identical export is no obstacle."""
    if (path := request.labels) is None:
        return []
    columns = {"label": results["labels"], **{name: results[name] for name in request.outputs}}
    columns |= more or {}
    return export(path, dataset, columns, runtime, request.overwrite)
