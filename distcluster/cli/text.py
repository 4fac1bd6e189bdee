"""A summary as text for people."""

import shutil
import textwrap
from collections.abc import Iterator

from dask.utils import format_bytes

from distcluster.engine.progress import printable
from distcluster.report import phrases
from distcluster.report.summary import Summary
from distcluster.words import count

SIZES_LISTED = 20  # About two lines.
INDENT = 12  # Room for the longest title.
WIDTHS = 60, 120  # Lines that are shorter or longer than these are hard to read.
Items = Iterator[tuple[str, str | None]]


def as_text(summary: Summary) -> str:
    width = max(WIDTHS[0], min(shutil.get_terminal_size((100, 24)).columns, WIDTHS[1]))
    body = _plan(summary) if summary["status"] == "planned" else _outcome(summary)
    lines = [*phrases.reading(summary["input"]), *body, *(("Note", x) for x in summary["notes"])]
    wrapped = [
        textwrap.fill(
            printable(text),
            width,
            initial_indent=title.ljust(INDENT),
            subsequent_indent=" " * INDENT,
            break_long_words=False,
            break_on_hyphens=False,
        ).replace(phrases.TIE, " ")
        for title, text in lines
        if text
    ]
    places = [name.title().ljust(INDENT) + printable(x) for name, x in summary["results"].items()]
    if summary["status"] == "already finished":
        wrapped.insert(0, "This run had already finished with the same data and settings.\n")
    return "\n".join(wrapped + places)


def _outcome(summary: Summary) -> Items:
    yield "Method", f"{phrases.method(summary)}; seed {summary['seed']}"
    yield "Choice", phrases.choice(summary)
    sizes = summary["sizes"]
    skipped = f"; {count(summary['skipped'], 'row')} {phrases.unlabelled(summary)}"
    skipped *= bool(summary["skipped"])
    if len(sizes) <= SIZES_LISTED:
        listed = ", ".join(f"{size:,}" for size in sizes)
    else:
        listed = phrases.spread(sizes)
    yield "Clusters", f"{len(sizes):,}, of sizes {listed}{skipped}"
    yield "Fit", phrases.convergence(summary)
    yield "Scores", phrases.scores(summary)
    yield "Time", phrases.timings(summary)


def _plan(plan: Summary) -> Items:
    blocks, memory, disk = plan["blocks"], plan["memory"], plan["disk"]
    yield "Method", phrases.method(plan)
    size = f"up to {blocks['rows']:,} rows ({format_bytes(blocks['bytes'])})"
    tiles = f"; {blocks['tiles']:,} tiles of the affinity" * bool(blocks["tiles"])
    yield "Blocks", f"{blocks['count']:,} of {size}{tiles}"
    needed, limit = map(format_bytes, (memory["estimate"], memory["limit"]))
    yield "Memory", f"about {needed} in each process, of a limit of {limit}"
    parts = ", ".join(f"{name} {format_bytes(size)}" for name, size in disk["parts"].items())
    free = "" if disk["free"] is None else f", of {format_bytes(disk['free'])} free"
    yield "Disk", f"about {format_bytes(disk['estimate'])}{free}: {parts}"
