"""A difference as text for a terminal, or as Markdown for a pull request. The worst comes first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from hipkiln.tools import formatting
from hipkiln.tools.diff.changes import Change, Difference, Edit, Reroute, Status
from hipkiln.tools.diff.replacements import change_of_name
from hipkiln.tools.diff.sides import Figures
from hipkiln.tools.inspect.text import NOT_SPEEDS

_LABELS = {  # By field of `Figures`.
    "vector_registers": "vector regs",
    "spills": "spills",
    "lds_bytes": "LDS",
    "waves_per_simd": "waves/SIMD",
    "loop_length": "loop",
    "non_matrix_per_mflop": "non-matrix/MFLOP",
    "modelled_busy_percent": "modelled busy %",
}
_UNSERVED = "not served"


def lines(difference: Difference, markdown: bool) -> Iterator[str]:
    heading = "### " if markdown else ""
    of_changes = _change_table if markdown else _change_list
    of_reroutes = _reroute_table if markdown else _reroute_list
    changes, reroutes = difference.changes, difference.unexplained_reroutes
    worse = [each for each in changes if each.worse]
    lost = [each for each in reroutes if each.new is None]
    counts = Counter(each.status for each in changes)
    summary = [f"{counts[status]} {status}" for status in get_args(Status) if counts[status]]
    yield f"{heading}Instances: {', '.join([*summary, f'{difference.unchanged} unchanged'])}"

    others = [each for each in changes if not each.worse]
    moved = [each for each in reroutes if each.new]
    for title, count, body in (
        ("Edits to variants", len(difference.edits), _edit_list(difference.edits, markdown)),
        ("Standard shapes that are no longer served", len(lost), of_reroutes(lost)),
        ("Instances that got worse", len(worse), of_changes(worse)),
        ("Other changes" if worse else "Changes", len(others), of_changes(others)),
        ("Standard shapes that go to another instance", len(moved), of_reroutes(moved)),
    ):
        if count:
            yield from ("", f"{heading}{title}: {count}", "", *body)
    if changes:
        yield ""
        yield (
            NOT_SPEEDS
            if difference.compiled
            else "Sources were compared. For registers, spills and loops, compare two libraries."
        )


def _edit_list(edits: Sequence[Edit], markdown: bool) -> Iterator[str]:
    fence = ["```"] if markdown else []
    yield from fence
    for each in edits:
        yield f"{each.variant}: {each.key}"
        yield f"{'was':>8} {each.old}"
        yield f"{'now':>8} {each.new}"
    yield from fence


def _change_list(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        yield f"{change.status:9}{change.name}"
        if change.old_name:
            yield f"{'was':>8} {change.old_name}"
        figures = _figures(change)
        if change.old and change.new:  # Then only what differs is news.
            figures = {field: text for field, text in figures.items() if "->" in text}
        worse = [f"{_LABELS[field]} {figures.pop(field)}" for field in change.worse]
        yield from formatting.flowed(f"{'worse':>8} ", worse)
        yield from formatting.flowed(
            " " * 9, [f"{_LABELS[f]} {text}" for f, text in figures.items()]
        )


def _change_table(changes: Sequence[Change]) -> Iterator[str]:
    rows = []
    for change in changes:
        name = change_of_name(change.old_name, change.name) if change.old_name else change.name
        row = {"instance": name, "change": change.status}
        if change.worse:  # It holds for all of a table's changes, or for none.
            row["worse in"] = ", ".join(_LABELS[field] for field in change.worse)
        rows.append(row | {_LABELS[field]: text for field, text in _figures(change).items()})
    yield from formatting.markdown(list(rows[0]), [list(row.values()) for row in rows])


def _reroute_list(reroutes: Sequence[Reroute]) -> Iterator[str]:
    shapes: dict[tuple[str, str | None, str | None], list[str]] = {}
    for each in reroutes:
        shapes.setdefault((each.arch, each.old, each.new), []).append(each.shape)
    for (arch, old, new), names in shapes.items():
        yield from formatting.flowed(f"{arch:9}", names)
        yield f"{'was':>8} {old or _UNSERVED}"
        yield f"{'now':>8} {new or _UNSERVED}"


def _reroute_table(reroutes: Sequence[Reroute]) -> Iterator[str]:
    rows = [[r.arch, r.shape, r.old or _UNSERVED, r.new or _UNSERVED] for r in reroutes]
    return formatting.markdown(("arch", "shape", "before", "now"), rows)


def _figures(change: Change) -> dict[str, str]:
    """By field, as in "16" or "16 -> 24 (+8)". Sides that were not compiled have none."""
    sides = [figures for figures in (change.old, change.new) if figures]
    texts = {}
    for field, values in zip(Figures._fields, zip(*sides, strict=True), strict=False):
        old, new = values[0], values[-1]
        delta = f" ({new - old:+g})" if old != new and None not in values else ""
        shown = ("-" if value is None else f"{value:g}" for value in dict.fromkeys(values))
        texts[field] = " -> ".join(shown) + delta
    return texts
