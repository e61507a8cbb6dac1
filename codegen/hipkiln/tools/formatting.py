"""Tables and paragraphs as lines of text. No word is cut, so names can be copied and searched."""

import re
import textwrap
from collections.abc import Iterator, Sequence

Rows = Sequence[Sequence[object]]

COLUMNS = 100
_UNBROKEN = "\N{NO-BREAK SPACE}"


def counted(count: int, noun: str) -> str:
    """As in "1 file" and "2 files"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def aligned(headings: Sequence[str], rows: Rows) -> Iterator[str]:
    """If it is too wide for a terminal, each row's first cell gets a line of its own."""
    cells = [list(headings), *([_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    fits = sum(widths) + 2 * (len(widths) - 1) <= COLUMNS
    for first, *rest in cells:
        if not fits:
            yield first
        start = first.ljust(widths[0]) if fits else "  "
        yield "  ".join([start, *map(str.ljust, rest, widths[1:])]).rstrip()


def flowed(start: str, items: Sequence[str]) -> list[str]:
    """The items with commas between them, on as many lines as they need, aligned after `start`."""
    return wrapped(", ".join(item.replace(" ", _UNBROKEN) for item in items), start)


def wrapped(text: str, start: str = "", indent: int | None = None) -> list[str]:
    """Only spaces break a line."""
    lines = textwrap.wrap(
        text,
        COLUMNS,
        initial_indent=start,
        subsequent_indent=" " * (len(start) if indent is None else indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_UNBROKEN, " ") for line in lines]


def markdown(headings: Sequence[str], rows: Rows) -> Iterator[str]:
    for row in (headings, ["---"] * len(headings), *rows):
        yield f"| {' | '.join(_escaped(_text(cell)) for cell in row)} |"


def _text(cell: object) -> str:
    return "-" if cell is None or cell == "" else str(cell)


def _escaped(text: str) -> str:
    """An underscore inside a word is plain text as it is."""
    return re.sub(r"[\\|`*<\[&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
