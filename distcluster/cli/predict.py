"""`distcluster predict`."""

from distcluster.base.saving import load
from distcluster.cli.centers import center_columns, check_centers
from distcluster.cli.destinations import check_files, check_inputs, write_labels
from distcluster.cli.fit import check_outputs
from distcluster.cli.parser import Request
from distcluster.cli.scheduler import connected
from distcluster.engine.runtime import Runtime
from distcluster.io.export import is_folder
from distcluster.io.source import read
from distcluster.report.contingency import tally
from distcluster.report.summary import Summary, summarize


def predict(request: Request) -> Summary:
    model = load(request.run).set_params(**request.parameters)
    if "labels" not in model._outputs():
        raise ValueError(f"{request.run} holds a {type(model).__name__}, which gives no labels.")
    check_outputs(request, type(model).__name__)
    check_centers(request, model)
    source = read(list(request.input), **request.read_options)
    check_inputs(request, source.options)
    check_files(request, request.run, may_exist=is_folder(request.labels or ""))
    with (
        connected(request),
        Runtime(request.work_dir, request.memory_limit, not request.quiet) as runtime,
    ):
        dataset = model._open(runtime, source)
        with runtime.step("predict"):
            labels = runtime.materialize(model._output_rows(runtime, dataset, "labels"))
            counted = tally(runtime, dataset, model, labels)
        with runtime.step("write labels"):
            others = {name: model._output_rows(runtime, dataset, name) for name in request.outputs}
            more = center_columns(request, runtime, dataset, model, labels)
            notes = write_labels(request, runtime, dataset, {"labels": labels, **others}, more)
        summary = summarize(runtime, dataset, model, counted)
    results = {"labels": request.labels}
    return {**summary, "status": "predicted", "notes": dataset.notes + notes, "results": results}
