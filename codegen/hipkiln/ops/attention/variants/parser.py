"""From the text of an expression to steps. Python parses it, and nothing ever runs it."""

import ast
import math
import re
import struct
import warnings
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NoReturn

from hipkiln.errors import suggest
from hipkiln.ops.attention.variants.program import (
    ELEMENTS,
    PLACES,
    Argument,
    Mistake,
    Program,
    Type,
)

MOST_CHARACTERS = 1000
FUNCTIONS = "exp", "log", "tanh", "abs", "min", "max", "int", "float"
RESERVED = "score", "inf", *PLACES, *FUNCTIONS

_MOST_EXACT_POWER = 16
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "times",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "modulo",
}
_LOGIC = {ast.And: "&", ast.Or: "|", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "!="}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_WIDTHS: tuple[Type, ...] = "bool", "int", "float"


class Parser:
    """Adds the expression under one key, `score` or `mask`, to a program."""

    def __init__(
        self, program: Program, tables: Sequence[Argument], scalars: Sequence[Argument], key: str
    ) -> None:
        self._program, self._add, self._key = program, program.add, key
        self._tables = {each.name: (i, each) for i, each in enumerate(tables)}
        self._scalars = {each.name: (i, each) for i, each in enumerate(scalars)}
        self._indent = 0

    def parse(self, text: str) -> tuple[int, str]:
        """The step that gives its value, and the text in its plainest spelling."""
        try:
            tree = self._tree(text)
            if self._key == "mask":
                result = self._condition(tree)
            elif self._program.type_of(value := self._value(tree)) == "bool":
                self._refuse(tree, "a score is a number, and this is a condition; make it the mask")
            else:
                result = self._as("float", value)
            spelt = ast.unparse(tree)
        except (RecursionError, MemoryError):
            raise Mistake((self._key,), "the expression is nested too deeply") from None
        if len(spelt) > MOST_CHARACTERS:  # This spelling is stored, and must parse again.
            self._refuse(
                tree,
                f"with spaces around its operators this has {len(spelt)} characters, which is over "
                f"the limit of {MOST_CHARACTERS}",
            )
        return result, spelt

    def _tree(self, text: str) -> ast.expr:
        if len(text) > MOST_CHARACTERS:
            raise Mistake((self._key,), f"this is over the limit of {MOST_CHARACTERS} characters")
        line = re.sub(r"\s", " ", text)
        if odd := re.search(r"[^ -~]|#", line):
            cause = "a comment" if odd[0] == "#" else f"the character {odd[0]!r} ({odd[0]!a})"
            raise Mistake((self._key,), f"an expression cannot hold {cause}", odd.start())
        self._indent = len(line) - len(line.lstrip())
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(line.strip(), mode="eval").body
        except SyntaxError as error:
            offset = self._indent + (error.offset or len(line.strip())) - 1
            raise Mistake((self._key,), f"not an expression: {error.msg}", offset) from None

    def _refuse(self, node: ast.expr, cause: str) -> NoReturn:
        raise Mistake((self._key,), cause, self._indent + node.col_offset)

    def _value(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return self._number(node, number)
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int(number))):
                return self._number(node, -number)
            case ast.Name(name):
                return self._name(node, name)
            case ast.Subscript(ast.Name(name), index):
                return self._element(node, name, index)
            case ast.Subscript(ast.Subscript()):
                self._refuse(
                    node, "put all the indices in one pair of brackets, as in t[head, key]"
                )
            case ast.Call(ast.Name(name), operands, []):
                return self._call(node, name, operands)
            case ast.UnaryOp(ast.USub(), operand):
                return self._arithmetic("negate", self._value(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._alike(self._value(operand))[1][0]
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self._add("!", "bool", self._condition(operand))
            case ast.BinOp(left, ast.Div(), right):
                return self._of_floats("divide", self._value(left), self._value(right))
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self._value(left), self._value(right))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._arithmetic(_ARITHMETIC[type(op)], *map(self._value, (left, right)))
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                sides = [*map(self._value, (left, right))]
                if any(self._program.type_of(each) != "bool" for each in sides):
                    self._refuse(node, "&, | and ^ join conditions; put each in parentheses")
                return self._joined(_LOGIC[type(op)], sides)
            case ast.BoolOp(joint, operands):
                return self._joined(_LOGIC[type(joint)], [*map(self._condition, operands)])
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                pairs = zip(ops, pairwise(map(self._value, (left, *others))), strict=True)
                return self._joined(
                    "&", [self._compared(_COMPARISONS[type(o)], *p) for o, p in pairs]
                )
            case ast.IfExp(test, body, otherwise):
                return self._select(self._condition(test), *map(self._value, (body, otherwise)))
        self._refuse(
            node,
            f"`{ast.unparse(node)[:60]}` is outside the language, which has numbers, arithmetic, "
            f"comparisons, and, or, not, if-else, indexing, and {', '.join(FUNCTIONS)}",
        )

    def _condition(self, node: ast.expr) -> int:
        if self._program.type_of(value := self._value(node)) != "bool":
            self._refuse(
                node, "this is a number where a condition must stand; compare it, as by != 0"
            )
        return value

    def _number(self, node: ast.expr, number: float) -> int:
        if isinstance(number, int):
            if not -(2**31) <= number < 2**31:
                self._refuse(node, "this integer does not fit in 32 bits; write it as a float")
            return self._program.constant("bool" if isinstance(number, bool) else "int", number)
        if number > 3.4028235e38:
            self._refuse(node, "fp32 cannot hold this number; infinity is `inf`")
        return self._program.constant("float", struct.unpack("f", struct.pack("f", number))[0])

    def _name(self, node: ast.expr, name: str) -> int:
        if name == "inf":
            return self._program.constant("float", math.inf)
        if name == "score" or name in PLACES:
            return self._add("input", "float" if name == "score" else "int", value=name)
        if name in self._scalars:
            place, scalar = self._scalars[name]
            return self._add("scalar", "int" if scalar.type == "int" else "float", value=place)
        if name in self._tables:
            self._refuse(node, f"{name} is {self._tables[name][1].spelt}, and needs its indices")
        known = "score", *PLACES, *self._scalars, *self._tables
        hint = suggest(name, known)
        more = "" if hint.endswith("?") else ", or declare it under `arguments`"
        self._refuse(node, f"unknown name {name!r}; {hint}{more}")

    def _element(self, node: ast.expr, name: str, index: ast.expr) -> int:
        if name not in self._tables:
            self._name(node, name)
            self._refuse(node, f"{name} is no tensor, and takes no index")
        place, table = self._tables[name]
        indices = index.elts if isinstance(index, ast.Tuple) else [index]
        if len(indices) != len(table.shape):
            self._refuse(node, f"{name} is {table.spelt}, and needs one index for each axis")
        values = [*map(self._value, indices)]
        for each, value in zip(indices, values, strict=True):
            if self._program.type_of(value) == "float":
                self._refuse(each, "an index must be an integer; use // or int()")
        steps = (self._as("int", value) for value in values)
        return self._add("table", ELEMENTS[table.type], *steps, value=place)

    def _call(self, node: ast.expr, name: str, operands: Sequence[ast.expr]) -> int:
        if name not in FUNCTIONS:
            self._refuse(node, f"unknown function {name!r}; {suggest(name, FUNCTIONS)}")
        values = [*map(self._value, operands)]
        if name in ("min", "max"):
            if len(values) < 2:
                self._refuse(node, f"{name} takes two numbers or more")
            beats = "<" if name == "min" else ">"
            return reduce(lambda a, b: self._select(self._compared(beats, b, a), b, a), values)
        if len(values) != 1:
            self._refuse(node, f"{name} takes one number")
        if name in ("int", "float"):
            return self._as("int" if name == "int" else "float", values[0])
        return (self._arithmetic if name == "abs" else self._of_floats)(name, *values)

    def _power(self, base: int, exponent: int) -> int:
        step = self._program.steps[exponent]
        if (step.op, step.type) == ("constant", "int") and 0 < int(step.value) <= _MOST_EXACT_POWER:
            factors = self._alike(base)[1] * int(step.value)
            return reduce(lambda a, b: self._arithmetic("times", a, b), factors)
        power = self._add(
            "exp", "float", self._of_floats("times", self._of_floats("log", base), exponent)
        )
        one, zero = self._program.constant("float", 1), self._program.constant("int", 0)
        return self._select(self._compared("==", exponent, zero), one, power)

    def _as(self, type: Type, value: int) -> int:
        step = self._program.steps[value]
        if step.type == type:
            return value
        return self._add("to_int" if step.type == "float" else "convert", type, value)

    def _alike(self, *values: int, least: Type = "int") -> tuple[Type, list[int]]:
        type = max(least, *map(self._program.type_of, values), key=_WIDTHS.index)
        return type, [self._as(type, each) for each in values]

    def _arithmetic(self, op: str, *operands: int) -> int:
        type, values = self._alike(*operands)
        return self._add(op, type, *values)

    def _of_floats(self, op: str, *operands: int) -> int:
        return self._add(op, "float", *self._alike(*operands, least="float")[1])

    def _compared(self, op: str, left: int, right: int) -> int:
        return self._add(op, "bool", *self._alike(left, right)[1])

    def _joined(self, op: str, conditions: Sequence[int]) -> int:
        return reduce(lambda a, b: self._add(op, "bool", a, b), conditions)

    def _select(self, condition: int, chosen: int, otherwise: int) -> int:
        type, values = self._alike(chosen, otherwise, least="bool")
        return self._add("select", type, condition, *values)
