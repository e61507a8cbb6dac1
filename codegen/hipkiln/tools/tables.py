"""Tables as lines of text. No cell is ever wrapped or cut, so names can be copied and searched."""

import re
from collections.abc import Iterator, Sequence

Rows = Sequence[Sequence[object]]


def aligned(headings: Sequence[str], rows: Rows) -> Iterator[str]:
    cells = [list(headings), *([_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def markdown(headings: Sequence[str], rows: Rows) -> Iterator[str]:
    for row in (headings, ["---"] * len(headings), *rows):
        yield f"| {' | '.join(_escaped(_text(cell)) for cell in row)} |"


def _text(cell: object) -> str:
    return "-" if cell is None or cell == "" else str(cell)


def _escaped(text: str) -> str:
    """An underscore inside a word is plain text as it is."""
    return re.sub(r"[\\|`*<\[&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
