"""Checks a matrix file and turns it into typed entries, not yet expanded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from math import prod
from pathlib import Path

from yaml import Node, SequenceNode

from hipkiln.arches import Arch, find_arches
from hipkiln.errors import InputError, suggest
from hipkiln.matrix.document import Document, Field, describe, line_of, text_of
from hipkiln.matrix.values import accepted, read_values, whole_number
from hipkiln.matrix.variants import Variants, read_variants
from hipkiln.ops import OPS
from hipkiln.ops.base import AxisValue, Op

FORMAT_VERSION = 1
MAX_COMBINATIONS = 100_000
ANCHOR_PREFIX = "x-"  # Top-level keys that start so are free, as a place for anchors.

Choices = Mapping[str, tuple[AxisValue, ...]]


@dataclass(frozen=True)
class Exclusion:
    line: int
    choices: Choices  # By axis, or `arch`.


@dataclass(frozen=True)
class Entry:
    line: int
    op: Op
    arches: tuple[Arch, ...]
    choices: Choices  # For every axis, in the op's order.
    exclusions: tuple[Exclusion, ...]

    @property
    def combinations(self) -> int:
        return len(self.arches) * prod(map(len, self.choices.values()))


@dataclass(frozen=True)
class Matrix:
    path: Path
    arches: tuple[Arch, ...]
    sets: Mapping[str, tuple[Entry, ...]]
    tables: tuple[Path, ...]


def read_matrix(path: Path) -> Matrix:
    """Raises InputError with every mistake in the file."""
    document = Document(path)
    fields = document.fields(document.root, "a matrix")
    if fields is None:
        document.mistakes.stop(
            line_of(document.root), "a matrix needs the keys version, arches and sets"
        )
    if "version" in fields:
        _check_version(document, fields["version"].value)
    examples = {"version": FORMAT_VERSION, "arches": "[gfx942]", "sets": "{default: [...]}"}
    fields = {key: field for key, field in fields.items() if not key.startswith(ANCHOR_PREFIX)}
    given = document.check_keys(fields, [*examples, "tables", "variants"], "the matrix")
    for key, example in examples.items():
        if _lacks(fields, key, given):
            document.mistake(document.root, f"the matrix needs {key}, as in `{key}: {example}`")
    arches = _read_arches(document, given["arches"]) if "arches" in given else ()
    variants = read_variants(document, given["variants"]) if "variants" in given else {}
    sets = _read_sets(document, given["sets"], arches, variants) if "sets" in given else {}
    tables = _read_tables(document, given["tables"]) if "tables" in given else ()
    _check_count(document, [entry for entries in sets.values() for entry in entries])
    document.mistakes.raise_any()
    return Matrix(path, arches, sets, tuple(path.parent / table for table in tables))


def _lacks(fields: Mapping[str, Field], key: str, given: Mapping[str, Node]) -> bool:
    """Whether a key is absent, as opposed to misspelt, which has been reported already."""
    unknown = [name.lower() for name in fields if name not in given]
    return key not in given and not get_close_matches(key, unknown)


def _check_version(document: Document, node: Node) -> None:
    version = whole_number(node)
    if version is not None and version > FORMAT_VERSION:
        document.mistakes.stop(
            line_of(node),
            f"this matrix has version {version}, and this hipkiln reads up to {FORMAT_VERSION}; "
            "upgrade hipkiln",
        )
    if version != FORMAT_VERSION:
        document.mistake(node, f"version must be {FORMAT_VERSION}, not {describe(node)}")


def _check_count(document: Document, entries: list[Entry]) -> None:
    total = sum(entry.combinations for entry in entries)
    if total > MAX_COMBINATIONS:
        largest = max(entries, key=lambda entry: entry.combinations)
        document.mistakes.add(
            largest.line,
            f"the matrix has {total:,} combinations, over the limit of {MAX_COMBINATIONS:,}; "
            f"this entry has {largest.combinations:,}",
        )


def _read_arches(document: Document, node: Node, within: tuple[Arch, ...] = ()) -> tuple[Arch, ...]:
    arches: dict[str, Arch] = {}
    for item in document.items(node, "arches"):
        text = text_of(item)
        if not text:
            document.mistake(item, f"an arch must be a name such as gfx942, not {describe(item)}")
            continue
        try:
            named = find_arches(text, among=within)
        except InputError as error:
            document.mistake(item, str(error))
            continue
        if within and named[0] not in within:
            name = named[0] if len(named) == 1 else named[0].family
            document.mistake(
                item, f"{name} is not among the matrix's arches; add {name} to that list first"
            )
        arches |= {arch.name: arch for arch in named}
    return tuple(arches.values())


def _read_tables(document: Document, node: Node) -> tuple[str, ...]:
    tables = []
    for item in document.items(node, "tables"):
        if (text := text_of(item)) and "\0" not in text:
            tables.append(text)
        else:
            document.mistake(item, f"a table must be a file's path, not {describe(item)}")
    return tuple(tables)


def _read_sets(
    document: Document, node: Node, arches: tuple[Arch, ...], variants: Variants
) -> dict[str, tuple[Entry, ...]]:
    fields = document.fields(node, "sets")
    if fields == {}:
        document.mistake(node, "sets is empty; give it a name and a list of entries")
    sets = {}
    for name, field in (fields or {}).items():
        nodes = _flatten(document, field.value, f"the set {name!r}")
        entries = (_read_entry(document, item, arches, variants) for item in nodes)
        sets[name] = tuple(filter(None, entries))
    return sets


def _flatten(document: Document, node: Node, what: str) -> Iterator[Node]:
    """A set may hold another set's alias."""
    for item in document.items(node, what):
        if isinstance(item, SequenceNode):
            yield from _flatten(document, item, what)
        else:
            yield item


def _read_entry(
    document: Document, node: Node, arches: tuple[Arch, ...], variants: Variants
) -> Entry | None:
    fields = document.fields(node, "an entry")
    op = None if fields is None else _read_op(document, node, fields)
    if fields is None or op is None:
        return None
    keys = ["op", *(axis.name for axis in op.axes), "arches", "exclude"]
    given = document.check_keys(fields, keys, f"an entry of {op.name}")
    choices = {}
    for axis in op.axes:
        if axis.name in given:
            choices[axis.name] = read_values(document, given[axis.name], axis, variants)
        elif axis.default is not None:
            choices[axis.name] = (axis.default,)
        elif _lacks(fields, axis.name, given):
            document.mistake(node, f"this entry needs {axis.name}: {accepted(axis)}")
    if "arches" in given:
        arches = _read_arches(document, given["arches"], within=arches)
    exclusions = (
        _read_exclusions(document, given["exclude"], op, variants) if "exclude" in given else ()
    )
    return Entry(line_of(node), op, arches, choices, exclusions)


def _read_op(document: Document, entry: Node, fields: Mapping[str, Field]) -> Op | None:
    """The entry's op or, after a mistake, the nearest: its other keys are then checked too."""
    if "op" not in fields:
        document.mistake(entry, f"this entry needs op; choose from {', '.join(OPS)}")
        return None
    node = fields["op"].value
    name = (text_of(node) or "").lower()
    if name in OPS:
        return OPS[name]
    document.mistake(node, f"op must name one op, not {describe(node)}; {suggest(name, OPS)}")
    return next((OPS[nearest] for nearest in get_close_matches(name, OPS)), None)


def _read_exclusions(
    document: Document, node: Node, op: Op, variants: Variants
) -> tuple[Exclusion, ...]:
    axes = {axis.name: axis for axis in op.axes}
    exclusions = []
    for item in node.value if isinstance(node, SequenceNode) else [node]:
        fields = document.fields(item, "an item of exclude")
        if fields == {}:
            document.mistake(item, "an empty item of exclude would exclude everything")
        choices: dict[str, tuple[AxisValue, ...]] = {}
        for key, value in document.check_keys(fields or {}, [*axes, "arch"], "exclude").items():
            if key == "arch":
                choices[key] = tuple(arch.name for arch in _read_arches(document, value))
            else:
                choices[key] = read_values(document, value, axes[key], variants)
        exclusions.append(Exclusion(line_of(item), choices))
    return tuple(exclusions)
