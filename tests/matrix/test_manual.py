"""docs/matrix.md says what the code does."""

import re
from pathlib import Path

import pytest

from hipkiln.matrix import document, entries
from hipkiln.matrix.values import accepted
from hipkiln.ops import OPS

MANUAL = (Path(__file__).parents[2] / "docs/matrix.md").read_text(encoding="utf-8")


def axes_table(op):
    rows = ["| Axis | Values | Default | Meaning |", "|---|---|---|---|"]
    for axis in op.axes:
        default = "required" if axis.default is None else f"`{axis.default}`"
        rows.append(f"| `{axis.name}` | {accepted(axis)} | {default} | {axis.help} |")
    return "\n".join([f"### `{op.name}`", "", *rows, "", ""])


@pytest.mark.parametrize("op", OPS)
def test_the_axes_table_is_current(op):
    table = axes_table(OPS[op])
    if table not in MANUAL:
        pytest.fail(f"docs/matrix.md should hold:\n\n{table}", pytrace=False)


def test_the_limits_are_current():
    stated = re.findall(r"\| ([\d,]+) \|$", MANUAL.partition("## Limits")[2], re.MULTILINE)
    assert [int(number.replace(",", "")) for number in stated] == [
        document.MAX_FILE_BYTES,
        document.MAX_NODES,
        document.MAX_DEPTH,
        document.MAX_SCALAR_CHARACTERS,
        entries.MAX_COMBINATIONS,
        document.MAX_MISTAKES,
    ]


def test_the_examples_yield_what_they_say(names):
    examples = re.findall(r"```yaml\n(.*?)```\n\nThis yields (\d+) instances", MANUAL, re.DOTALL)
    assert len(examples) == MANUAL.count("```yaml")
    for text, count in examples:
        assert len(names(text)) == int(count)
