"""A difference as text for a terminal, or as Markdown for a pull request."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from hipkiln.tools import tables
from hipkiln.tools.diff.changes import Change, Difference, Status

_FIGURES = ("vector regs", "spills", "LDS", "waves/SIMD", "loop", "non-matrix/MFLOP")
_UNSERVED = "not served"


def lines(difference: Difference, markdown: bool) -> Iterator[str]:
    table = tables.markdown if markdown else tables.aligned
    heading = "### " if markdown else ""
    counts = Counter(change.status for change in difference.changes)
    summary = ", ".join(f"{counts[status]} {status}" for status in get_args(Status))
    yield f"{heading}Instances: {summary}, {difference.unchanged} unchanged"
    if difference.changes:
        headings = ("instance", "change", *(_FIGURES if difference.compiled else ()))
        yield ""
        yield from table(headings, [[c.name, c.status, *_figures(c)] for c in difference.changes])
        yield ""
        yield (
            "These are counts from compiled code, not speeds."
            if difference.compiled
            else "Sources were compared. For registers, spills and loops, compare two libraries."
        )
    yield ""
    yield f"{heading}Standard shapes that go to another instance: {len(difference.reroutes)}"
    if difference.reroutes:
        rows = [
            [each.arch, each.shape, each.old or _UNSERVED, each.new or _UNSERVED]
            for each in difference.reroutes
        ]
        yield ""
        yield from table(("arch", "shape", "before", "now"), rows)


def _figures(change: Change) -> Iterator[str]:
    sides = [figures for figures in (change.old, change.new) if figures]
    for values in zip(*sides, strict=True):
        old, new = values[0], values[-1]
        delta = f" ({new - old:+g})" if old != new and None not in values else ""
        yield " -> ".join("-" if v is None else f"{v:g}" for v in dict.fromkeys(values)) + delta
