"""Reads a matrix's `variants`, and says at which line and column one has a mistake."""

from collections.abc import Mapping
from typing import Any

from yaml import MappingNode, Node

from hipkiln.matrix.document import Document, Field
from hipkiln.ops.attention.variants import Mistake, read_definition
from hipkiln.ops.attention.variants.definition import KEYS

Variants = Mapping[str, Mapping[str, Any]]  # By name, each as a value of the `variant` axis.


def read_variants(document: Document, node: Node) -> Variants:
    fields = document.fields(node, "variants") or {}
    return {name: _read_variant(document, name, field) for name, field in fields.items()}


def _read_variant(document: Document, name: str, field: Field) -> Mapping[str, Any]:
    """After a mistake it has only its name, so that the entries which use it are still checked."""
    what = f"the variant {name!r}"
    fields = document.fields(field.value, what)
    given = document.check_keys(fields or {}, KEYS, what)
    nodes: dict[tuple[str, ...], Node] = {(): field.key}

    def plain(node: Node, *path: str) -> Any:
        nodes[path] = node
        if path == ("arguments",) and isinstance(node, MappingNode):
            arguments = document.fields(node, "arguments") or {}
            return {key: plain(each.value, *path, key) for key, each in arguments.items()}
        return node.value

    try:
        if fields is not None and len(given) == len(fields):
            return read_definition(name, {k: plain(each, k) for k, each in given.items()}).written
    except Mistake as mistake:
        document.mistake_within(nodes[mistake.path], mistake.offset, f"{what}: {mistake.cause}")
    return {"name": name}
