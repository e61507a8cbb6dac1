"""The C structs and the methods, which are written by hand, agree with each op's signature."""

import inspect
import typing

import pytest

from hipkiln import Library
from hipkiln.arches import ARCHES
from hipkiln.ops import OPS
from hipkiln.runtime.header import Header
from hipkiln.tools.explain import fields_of
from runtime.helpers import HEADER_TEXT

every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


@every_op
def test_the_c_struct_has_a_field_for_each_argument_and_no_other(op):
    struct = Header(HEADER_TEXT).structs[f"hipkiln_{op.name}_problem"].fields
    declared = {name for each in op.signature.parameters for name in each.struct_fields}
    finished = fields_of(op.problem(), ARCHES["gfx942"]).keys()
    assert struct.keys() == declared | finished | {"size", "workspace"}
    for each in op.signature.parameters:
        if each.name in struct:
            is_tensor = struct[each.name].type == "hipkiln_tensor"
            assert is_tensor == each.torch_type.startswith("Tensor")


@every_op
@pytest.mark.parametrize("prefix", ["", "plan_"])
def test_a_librarys_methods_take_its_arguments(op, prefix):
    _, *operands, keywords = inspect.signature(
        getattr(Library, prefix + op.name)
    ).parameters.values()
    assert [each.name for each in operands] == [each.name for each in op.signature.operands]
    (typed,) = typing.get_args(keywords.annotation)
    assert typed.__annotations__.keys() == op.signature.keywords.keys()
