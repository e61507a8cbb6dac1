"""Reads a problem back from `Problem.flags`, the form in which logs and tuning tables hold it."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from hipkiln.errors import InputError, suggest
from hipkiln.ops import OPS
from hipkiln.ops.problem import Numbers, Problem, flag_of

MOST_SEQUENCES = 1 << 24  # In one file. A few characters can stand for a million lengths.

_KINDS = {op.problem.command: op.problem for op in OPS.values()}
_OPTIONS = {
    command: {flag_of(field.name): field for field in fields(kind)}
    for command, kind in _KINDS.items()
}


class Tally:
    """Stops a file whose problems would fill the memory."""

    def __init__(self) -> None:
        self._sequences = 0

    def count(self, problem: Problem) -> Problem:
        self._sequences += problem.sequences
        if self._sequences > MOST_SEQUENCES:
            raise InputError(
                f"the problems up to here are over the limit of {MOST_SEQUENCES:,} sequences for "
                "one file; keep fewer of them"
            )
        return problem


def read_problem(words: Sequence[str]) -> Problem:
    command, *flags = words or [""]
    if command not in _KINDS:
        raise InputError(f"unknown op {command!r}; {suggest(command, _KINDS)}")
    options, values, rest = _OPTIONS[command], {}, deque(flags)
    while rest:
        flag, equals, text = rest.popleft().partition("=")
        if flag not in options:
            raise InputError(f"{command} has no option {flag!r}; {suggest(flag, options)}")
        if not equals and options[flag].metadata["kind"] is not bool:
            if not rest:
                raise InputError(f"{flag} needs a value")
            text = rest.popleft()  # As on the command line.
        try:
            values[options[flag].name] = _value(text, options[flag].metadata)
        except ValueError:
            raise InputError(f"{flag} cannot be {text[:80]!r}") from None
    return _KINDS[command](**values)


def _value(text: str, facts: Mapping[str, Any]) -> Any:
    kind, choices = facts["kind"], facts["choices"]
    text = text.lower() if choices else text
    if kind is bool and not text:
        return True
    if kind is bool or not (text or facts["may_be_empty"]) or (choices and text not in choices):
        raise ValueError
    value: Any = Numbers.parse(text) if kind is Numbers else kind(text)
    if kind is float and math.isnan(value):
        raise ValueError
    return value
