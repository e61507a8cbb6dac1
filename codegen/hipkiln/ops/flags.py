"""Reads a problem back from `Problem.flags`, the form in which logs and tuning tables hold it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from hipkiln.errors import InputError, suggest
from hipkiln.ops import OPS
from hipkiln.ops.problem import Numbers, Problem, flag_of

_KINDS = {op.problem.command: op.problem for op in OPS.values()}
_OPTIONS = {
    command: {flag_of(field.name): field for field in fields(kind)}
    for command, kind in _KINDS.items()
}


def read_problem(words: Sequence[str]) -> Problem:
    command, *flags = words or [""]
    if command not in _KINDS:
        raise InputError(f"unknown op {command!r}; {suggest(command, _KINDS)}")
    options, values = _OPTIONS[command], {}
    for word in flags:
        flag, _, text = word.partition("=")
        if flag not in options:
            raise InputError(f"{command} has no option {flag!r}; {suggest(flag, options)}")
        try:
            values[options[flag].name] = _value(text, options[flag].metadata)
        except ValueError:
            raise InputError(f"{flag} cannot be {text!r}") from None
    return _KINDS[command](**values)


def _value(text: str, facts: Mapping[str, Any]) -> Any:
    kind, choices = facts["kind"], facts["choices"]
    if (kind is bool) != (not text) or (choices and text not in choices):
        raise ValueError
    if kind is bool:
        return True
    value: Any = Numbers.parse(text) if kind is Numbers else kind(text)
    if kind is float and math.isnan(value):
        raise ValueError
    return value
