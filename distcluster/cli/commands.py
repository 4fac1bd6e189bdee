"""Carries out a request, and prints what came of it."""

import json
import sys
import warnings

from distcluster.cli.destinations import check_apart
from distcluster.cli.fit import fit
from distcluster.cli.parser import Request
from distcluster.cli.predict import predict
from distcluster.cli.text import as_text
from distcluster.engine.progress import printable
from distcluster.io.files import redact
from distcluster.report import report
from distcluster.report.summary import Summary

FOR_PROGRAMMERS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)


def execute(request: Request) -> None:
    with warnings.catch_warnings(record=True, action="default") as caught:

        def warned() -> list[str]:
            return [redact(str(x.message)) for x in caught if x.category not in FOR_PROGRAMMERS]

        if request.fits:
            summary = fit(request, warned)
        else:
            summary = predict(request) if request.command == "predict" else _report(request)
    places = summary.get("results", {}).items()
    summary = {
        "command": request.command,
        **summary,
        "warnings": list(dict.fromkeys(summary.get("warnings", []) + warned())),
        "results": {name: redact(place) for name, place in places if place},
    }
    if request.json:
        print(json.dumps(summary, indent=2, allow_nan=False), flush=True)
    elif request.dry_run or not request.quiet:
        # A terminal that cannot show a name must not fail a finished run.
        encoding = sys.stdout.encoding or "utf-8"
        print(as_text(summary).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    for warning in summary["warnings"]:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _report(request: Request) -> Summary:
    check_apart("-o", request.output, [request.run], "the run")
    page = report(request.run)
    page.save(request.output, overwrite=request.overwrite)
    results = {"run": request.run, "report": request.output}
    return {**page.summary, "status": "reported", "results": results}
