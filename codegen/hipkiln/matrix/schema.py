"""The matrix format as a JSON Schema, for editors. It offers the plain spelling of each value."""

from typing import Any

from hipkiln.arches import ARCHES, FAMILIES
from hipkiln.matrix.entries import ANCHOR_PREFIX, FORMAT_VERSION
from hipkiln.ops import OPS
from hipkiln.ops.attention.variants.definition import NAME
from hipkiln.ops.base import Axis, Op

Schema = dict[str, Any]


def json_schema() -> Schema:
    entry = {
        "type": "object",
        "required": ["op"],
        "properties": {"op": {"enum": list(OPS)}},
        "allOf": [
            {"if": {"properties": {"op": {"const": op.name}}}, "then": _entry(op)}
            for op in OPS.values()
        ],
    }
    entries = {"type": "array", "minItems": 1, "items": _named("entries")}
    sets = {
        "description": "Named lists of entries. Each stands for every combination of its values.",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": _named("entries"),
    }
    top = {"version": {"const": FORMAT_VERSION}, "arches": _named("arches"), "sets": sets}
    tables = {
        "description": "Files that `hipkiln tune` wrote, relative to the matrix.",
        **_one_or_list({"type": "string", "minLength": 1}),
    }
    anchors: Schema = {f"^{ANCHOR_PREFIX}": {}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hipkiln matrix",
        **_object(
            {**top, "tables": tables, "variants": _variants()},
            required=list(top),
            patternProperties=anchors,
        ),
        "definitions": {
            "arches": _one_or_list({"enum": [*ARCHES, *FAMILIES]}),
            "entries": {"anyOf": [entry, entries]},
        },
    }


def _variants() -> Schema:
    text = {"type": "string"}
    keys = {
        "arguments": {"type": "object", "additionalProperties": text},
        "score": {"description": "An expression for the new score.", "type": ["string", "number"]},
        "mask": {"description": "An expression that is true where a key is seen.", **text},
    }
    return {
        "description": "Rules of your own for attention's scores and masks, by name.",
        "type": "object",
        "propertyNames": {"pattern": f"^{NAME}$"},
        "additionalProperties": _object(keys, minProperties=1),
    }


def _entry(op: Op) -> Schema:
    axes = {axis.name: _axis(axis) for axis in op.axes}
    exclusion = _object({**axes, "arch": _named("arches")}, minProperties=1)
    exclude = {
        "description": "Combinations to leave out.",
        "anyOf": [exclusion, {"type": "array", "items": exclusion}],
    }
    return _object(
        {"op": {"const": op.name}, **axes, "arches": _named("arches"), "exclude": exclude},
        required=[axis.name for axis in op.axes if axis.default is None],
    )


def _axis(axis: Axis) -> Schema:
    forms: list[Schema] = [{"enum": [*axis.words, *axis.aliases]}] if axis.words else []
    if axis.numbers:
        number = {"type": "integer", "minimum": axis.numbers[0], "maximum": axis.numbers[-1]}
        if axis.numbers.step > 1:
            number["multipleOf"] = axis.numbers.step
        mapping = _object(dict.fromkeys(axis.fields, number), minProperties=1)
        forms.append(mapping if axis.fields else number)
    if axis.takes_variants:
        forms = [{"type": "string", "pattern": f"^{NAME}$"}]
    default = {} if axis.default is None else {"default": axis.default}
    value = forms[0] if len(forms) == 1 else {"anyOf": forms}
    return {"description": axis.help, **default, **_one_or_list(value)}


def _object(properties: dict[str, Any], **keywords: Any) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, **keywords}


def _one_or_list(value: Schema) -> Schema:
    return {"anyOf": [value, {"type": "array", "minItems": 1, "items": value}]}


def _named(definition: str) -> Schema:
    return {"$ref": f"#/definitions/{definition}"}
