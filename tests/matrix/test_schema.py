"""The JSON Schema accepts what the reader does."""

import json

import jsonschema
import pytest
import yaml

from hipkiln.errors import InputError
from hipkiln.matrix import SHIPPED
from support.commands import invoke


@pytest.fixture
def validator(toy):
    schema = json.loads(invoke("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_shipped_matrix_is_valid(validator):
    validator.validate(yaml.safe_load(SHIPPED.read_bytes()))


@pytest.mark.parametrize(
    ("entry", "valid"),
    [
        ("op: toy, dtype: [fp16, bfloat16], width: 64, tile: [auto, {m: 4}]", True),
        ("op: toy, dtype: fp8, arches: gfx942, exclude: [{arch: gfx950, width: [8, 16]}]", True),
        ("op: toy", False),
        ("op: other, dtype: fp16", False),
        ("dtype: fp16", False),
        ("op: toy, dtype: fp32", False),
        ("op: toy, dtype: []", False),
        ("op: toy, dtype: fp16, width: 63", False),
        ("op: toy, dtype: fp16, tile: 64", False),
        ("op: toy, dtype: fp16, tile: {k: 64}", False),
        ("op: toy, dtype: fp16, head_dim: 64", False),
        ("op: toy, dtype: fp16, exclude: {depth: 1}", False),
    ],
)
def test_schema_and_reader_agree(validator, read, entry, valid):
    text = f"{{version: 1, x-note: hi, arches: [gfx942], sets: {{s: [{{{entry}}}]}}}}"
    assert validator.is_valid(yaml.safe_load(text)) == valid
    if valid:
        assert read(text).instances
    else:
        with pytest.raises(InputError):
            read(text)
