"""`distcluster spectral`, `kmeans` and `gmm`."""

import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import distcluster
from distcluster.base import parameters
from distcluster.base.estimator import Estimator
from distcluster.base.saving import model_record, restored, saved_parameters
from distcluster.base.survey import digest
from distcluster.cli.destinations import check_apart, check_files, check_inputs, write_labels
from distcluster.cli.flags import PREPARATION
from distcluster.cli.parser import METHODS, Request
from distcluster.cli.plan import plan
from distcluster.cli.run import Run
from distcluster.cli.scheduler import connected
from distcluster.cli.views import Views
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.export import check_export_form, printable_column
from distcluster.io.files import reaching
from distcluster.io.source import read
from distcluster.kmeans.estimator import saved_start
from distcluster.report import report
from distcluster.report.findings import examine
from distcluster.report.summary import Summary, timings
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Grid, Rows, Span, regridded
from distcluster.storage.zarr_rows import DamagedStoreError


def fit(request: Request, warned: Callable[[], list[str]]) -> Summary:
    source = read(list(request.input), **request.read_options)
    check_inputs(request, source.options)
    run = Run(request.output, request.overwrite)
    model = _estimator(request, request.work_dir or run.work.url)
    if record := run.finished():
        _require_same_settings(request, record, model)
    parts = ["labels", "model", "report", *request.outputs]
    run.require_room([] if record else parts)
    check_files(request, request.output, may_exist=record is not None)
    if request.dry_run:
        return {"status": "planned", **plan(model, source, request.outputs)}

    with connected(request), run.running(runtime := model._runtime(fitting=True)):
        dataset, status = model._open_to_fit(runtime, source), "finished"
        if request.labels:
            check_export_form(request.labels, dataset)
        if record := run.finished():  # Another run may have ended while this one waited.
            _require_same_settings(request, record, model)
            if record["data"] != _identity(runtime, dataset, model):
                raise _differs(request, "other data")
            _require_intact(runtime, record)
            model, status = restored(record["model"]), "already finished"
        else:
            views = Views(dataset)
            run.require_room(parts + views.parts)
            fields = _result(request, runtime, dataset, model, warned)
            with runtime.step("write result"):
                run.publish(runtime, views, fields)
            record = run.read()
            assert record
        extra = {
            x: model._output_rows(runtime, dataset, x) for x in request.outputs if x not in record
        }
        with runtime.step("write labels") if request.labels else nullcontext():
            notes = write_labels(request, runtime, dataset, record | extra)
    summary: Summary = json.loads(record["summary"])
    if request.report is not None:
        report(request.output).save(request.report, overwrite=request.overwrite)
    results = {"run": request.output, "labels": request.labels, "report": request.report}
    return {**summary, "status": status, "notes": summary["notes"] + notes, "results": results}


def check_outputs(request: Request, estimator: str) -> None:
    command, method = next(x for x in METHODS.items() if x[1].estimator == estimator)
    if absent := [name for name in request.outputs if name not in method.outputs]:
        raise ValueError(
            f"A {command} model has no {absent[0]}. Its --outputs are {', '.join(method.outputs)}."
        )


def _estimator(request: Request, work_dir: str) -> Estimator:
    name = METHODS[request.command].estimator
    check_outputs(request, name)
    if request.work_dir:
        check_apart("--work-dir", work_dir, [request.output], "the run")
    given = {k: _array(v) if isinstance(v, Path) else v for k, v in request.parameters.items()}
    if earlier := saved_start(given.get("init")):
        given = earlier._settings() | given
    model: Estimator = getattr(distcluster, name)(
        **given, work_dir=work_dir, memory_limit=request.memory_limit, verbose=not request.quiet
    )
    parameters.check(model, model._rules)
    return model


def _array(path: Path) -> Any:
    with reaching(str(path)):
        try:
            return np.load(path)
        except ValueError:
            raise ValueError(f"{path} is not a .npy file of numbers.") from None


def _result(
    request: Request,
    runtime: Runtime,
    dataset: Dataset,
    model: Estimator,
    warned: Callable[[], list[str]],
) -> dict[str, Any]:
    """Fit, and return the fields of the run's record."""
    if model.random_state is not None:
        runtime.remembered("seed", model.random_state)  # A resumed run need not be told again.
    fitted = model._fit_dataset(runtime, dataset)
    with runtime.step("describe"):
        findings = examine(runtime, dataset, model, fitted, warned())
    results = {
        name: fitted.get(name) or model._output_rows(runtime, dataset, name)
        for name in request.outputs
    }
    return {
        "labels": findings.labels,
        **results,
        "model": model_record(model),
        "summary": json.dumps({**findings.summary, "timings": timings(runtime)}),
        "report": findings.profile,
        "data": _identity(runtime, dataset, model, findings.digest),
    }


def _identity(
    runtime: Runtime, dataset: Dataset, model: Estimator, rows_digest: str | None = None
) -> str:
    """A fingerprint of all that was read, whatever its path and the memory limit."""
    layout, weights = dataset.layout, dataset.edges.weights if dataset.edges else None
    # A parser's own blocks depend on whether its result fitted in memory.
    truth, weights_digest, sample_weight = (
        x and digest(runtime, regridded(x, Grid.of(x.shape[0], 1)))
        for x in (dataset.truth, weights, dataset.sample_weight)
    )
    ids, grid = None, Grid.of(dataset.n_samples, 1)
    if dataset.ids is not None:
        ids = runtime.run("fingerprint", partial(_id_digest, dataset.ids), grid, merge=fingerprint)
    return fingerprint(
        rows_digest or digest(runtime, dataset.rows),
        [truth, ids, weights_digest],
        [dataset.feature_names, dataset.classes, dataset.n_samples],
        layout and [layout.shape, {k: v.values.astype(str) for k, v in layout.coords.items()}],
        *([sample_weight] if dataset.sample_weight else []),
        *(
            [earlier.cluster_centers_]
            if (earlier := saved_start(getattr(model, "init", None)))
            else []
        ),
    )


def _id_digest(ids: Any, span: Span) -> str:
    """Of the values alone, however they were cut into pieces and encoded."""
    texts = printable_column(ids.read(span.start, span.stop)).cast("large_string").fill_null("")
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    return fingerprint(np.diff(edges), np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]])


def _require_same_settings(request: Request, record: Mapping[str, Any], model: Estimator) -> None:
    if "summary" not in record:
        raise _differs(request, "a program that saved a model there")
    stored, asked = record["model"], saved_parameters(model)
    if stored["estimator"] != type(model).__name__:
        raise _differs(request, f"another method, {stored['estimator']}")
    before = {**stored["parameters"], "random_state": stored["fitted"]["seed_"]}
    if asked["random_state"] is None:
        del asked["random_state"]
    spelt = {x.name: x.spellings[0] for x in METHODS[request.command].flags + PREPARATION}
    for name, value in asked.items():
        if fingerprint(old := before.get(name, value)) != fingerprint(value):
            values = "" if np.ndim(old) or np.ndim(value) else f" was {old}, and is now {value}"
            raise _differs(request, f"other settings ({spelt.get(name, name)}{values})")
    for name in set(request.outputs) - set(record):
        if name == "embedding" or not request.labels:  # The model alone can export the others.
            raise _differs(request, f"a command without --outputs {name}")


def _require_intact(runtime: Runtime, record: Mapping[str, Any]) -> None:
    try:
        for rows in (x for x in record.values() if isinstance(x, Rows)):
            digest(runtime, rows)
    except DamagedStoreError as error:
        raise ValueError(f"{error} Replace the run with --overwrite.") from None


def _differs(request: Request, what: str) -> FileExistsError:
    return FileExistsError(
        f"{request.output} holds a result from {what}. Replace it with --overwrite, or choose "
        "another place with -o."
    )
