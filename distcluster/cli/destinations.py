"""The files that a command writes beside its run: checked first, and never replaced by mistake."""

import os
import tempfile
from collections.abc import Mapping, Sequence

from distcluster.cli.parser import Request
from distcluster.engine.runtime import Runtime
from distcluster.readers.dataset import Dataset
from distcluster.readers.export import check_export_path, export
from distcluster.readers.files import locate, redact
from distcluster.readers.options import Options
from distcluster.report.files import check_page_path
from distcluster.storage.rows import Rows
from distcluster.storage.store import Store


def lies_in(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or is somewhere under it, also by way of links."""
    inner, outer = (
        os.path.realpath(x.url) if x.is_local else x.url
        for x in (Store(redact(path)), Store(redact(folder)))
    )
    return f"{inner}/".startswith(f"{outer.rstrip('/')}/")


def check_apart(flag: str, path: str, others: Sequence[str], what: str) -> None:
    for other in others:
        if lies_in(path, other) or lies_in(other, path):
            raise ValueError(
                f"{flag} {redact(path)} overlaps {what}, {redact(other)}. Choose another place."
            )


def check_files(request: Request, run: str, may_exist: bool = False) -> None:
    """Raise now whatever would stop --labels or --report from being written."""
    for flag, path in (("--labels", request.labels), ("--report", request.report)):
        if path is not None:
            check_apart(flag, path, request.input, "the input")
            check_apart(flag, path, [run], "the run")
    if request.labels is not None:
        check_export_path(request.labels, request.overwrite or may_exist, request.input)
    if request.report is not None:
        check_page_path(request.report, request.overwrite or may_exist)


def write_labels(
    request: Request, runtime: Runtime, dataset: Dataset, results: Mapping[str, Rows]
) -> list[str]:
    """Export the labels and --outputs, and return notes. An identical file is no obstacle."""
    if (path := request.labels) is None:
        return []
    columns = {"label": results["labels"], **{name: results[name] for name in request.outputs}}
    try:
        check_export_path(path, request.overwrite, request.input)
    except FileExistsError:
        with tempfile.TemporaryDirectory(prefix="distcluster-") as folder:
            draft = os.path.join(folder, os.path.basename(redact(path)))
            notes = export(draft, dataset, columns, runtime)
            if len({file.digest() for file in locate([draft, path], Options())[1]}) == 1:
                return notes
        raise
    return export(path, dataset, columns, runtime)
