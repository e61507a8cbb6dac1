"""A variant's steps as C++, for attention/variant.j2. No name of the user's is in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hipkiln.ops.attention.variants.program import Argument, Program, Step

_ELEMENTS = {"fp32": "float", "fp16": "Fp16", "bf16": "Bf16", "int32": "int", "bool": "bool"}


class Member(NamedTuple):
    type: str
    name: str
    initialiser: str


class Code(NamedTuple):
    members: list[Member]
    lines: list[str]


def code(
    program: Program,
    results: Sequence[int],
    tables: Sequence[Argument],
    scalars: Sequence[Argument],
) -> Code:
    members = [
        Member(
            f"Table<{', '.join([_ELEMENTS[each.type], *_lengths(each)])}>",
            f"table{i}",
            f"stored, {i}",
        )
        for i, each in enumerate(tables)
    ]
    members += [
        Member(each.type, f"scalar{i}", f"scalar<{each.type}>(stored, {i})")
        for i, each in enumerate(scalars)
    ]
    lines = [
        f"const {step.type} x{number} = {_expression(program, step)};"
        for number, step in program.needed_for(*results).items()
    ]
    return Code(members, [*lines, f"return {{{', '.join(f'x{each}' for each in results)}}};"])


def _lengths(table: Argument) -> list[str]:
    return [str(each) if isinstance(each, int) else "kAnyLength" for each in table.shape]


def _expression(program: Program, step: Step) -> str:
    operands = [f"x{each}" for each in step.operands]
    match step.op:
        case "constant":
            return _constant(step)
        case "input":
            return "score" if step.value == "score" else f"place.{step.value}"
        case "scalar":
            return f"scalar{step.value}"
        case "table":
            return f"table{step.value}({', '.join(operands)})"
        case "convert":
            return operands[0]
        case "select":
            return "{} ? {} : {}".format(*operands)
        case "!":
            return f"!{operands[0]}"
        case "floor_divide" | "modulo" if size := _power_of_two(program.steps[step.operands[1]]):
            by = f">> {size.bit_length() - 1}" if step.op == "floor_divide" else f"& {size - 1}"
            return f"{operands[0]} {by}"
    if step.op.isidentifier():
        return f"{step.op}({', '.join(operands)})"
    return f" {step.op} ".join(operands)


def _constant(step: Step) -> str:
    if step.type != "float":
        return str(int(step.value))
    return "kInfinity" if step.value == math.inf else f"{float(step.value):#.9g}f"


def _power_of_two(step: Step) -> int:
    size = int(step.value) if (step.op, step.type) == ("constant", "int") else 0
    return size if size > 0 and size.bit_count() == 1 else 0
