"""The values that an axis takes: reading them, and putting them into words."""

import re
from collections.abc import Iterable

from yaml import MappingNode, Node

from hipkiln.errors import suggest
from hipkiln.matrix.document import Document, describe, text_of
from hipkiln.matrix.variants import Variants
from hipkiln.ops.base import Axis, AxisValue


def spell(value: object) -> str:
    """A value as a matrix would write it."""
    if isinstance(value, dict) and "name" in value:
        return str(value["name"])
    if isinstance(value, dict):
        return "{" + ", ".join(f"{field}: {number}" for field, number in value.items()) + "}"
    return str(value)


def accepted(axis: Axis) -> str:
    """What the axis takes, for messages and the manual."""
    choices = list(axis.words)
    if axis.fields:
        choices.append(f"a mapping with some of {', '.join(axis.fields)} (each {_span(axis)})")
    elif axis.numbers:
        choices.append(_span(axis))
    elif axis.takes_variants:
        choices.append("a name under `variants`")
    return _either(choices)


def whole_number(node: Node) -> int | None:
    match = re.fullmatch(r"\+?([0-9]+)(\.0*)?", text_of(node) or "")
    return int(match[1]) if match else None


def read_values(
    document: Document, node: Node, axis: Axis, variants: Variants
) -> tuple[AxisValue, ...]:
    """The distinct values of one value or a list."""
    values = (
        _read_value(document, item, axis, variants) for item in document.items(node, axis.name)
    )
    return tuple({spell(value): value for value in values if value is not None}.values())


def _read_value(document: Document, node: Node, axis: Axis, variants: Variants) -> AxisValue | None:
    named = variants if axis.takes_variants else {}
    if (name := text_of(node) or "") in named:
        return named[name]
    if axis.fields and isinstance(node, MappingNode) and node.value:
        return _read_mapping(document, node, axis)
    text = (text_of(node) or "").lower()
    if (word := axis.aliases.get(text, text)) in axis.words:
        return word
    number = whole_number(node)
    if number is not None and number in (axis.numbers or ()) and not axis.fields:
        return number
    cause = f"{axis.name} must be {accepted(axis)}, not {describe(node)}"
    document.mistake(node, cause + _advice(text, axis, named))
    return None


def _read_mapping(document: Document, node: Node, axis: Axis) -> dict[str, int]:
    given = document.check_keys(document.fields(node, axis.name) or {}, axis.fields, axis.name)
    numbers = {}
    for field in filter(given.__contains__, axis.fields):
        number = whole_number(given[field])
        if number is not None and number in (axis.numbers or ()):
            numbers[field] = number
        else:
            cause = f"{axis.name}'s {field} must be {_span(axis)}, not {describe(given[field])}"
            document.mistake(given[field], cause)
    return numbers


def _advice(text: str, axis: Axis, names: Iterable[str]) -> str:
    parts = re.split(r"[,;\s]+", text)
    if len(parts) > 1 and not axis.fields:
        return f"; write a list as [{', '.join(parts)}]"
    nearest = suggest(text, [*axis.words, *axis.aliases, *names])
    return f"; {nearest}" if nearest.endswith("?") else ""


def _span(axis: Axis) -> str:
    assert axis.numbers, axis.name
    kind = "a number" if axis.numbers.step == 1 else f"a multiple of {axis.numbers.step}"
    return f"{kind} from {axis.numbers[0]} to {axis.numbers[-1]}"


def _either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
