"""Commands that take a problem: one subcommand per op, whose options are the problem's fields."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import click

from hipkiln.ops import OPS
from hipkiln.ops.problem import Numbers, Problem, flag_of


def per_op(name: str) -> Callable[[Callable[..., None]], click.Group]:
    """Like `click.command`, for a function whose first parameter is a problem."""
    return lambda action: group_of_ops(click.command(name)(action), action)


def group_of_ops(template: click.Command, action: Callable[..., None]) -> click.Group:
    """Each subcommand has the template's options and help, and calls `action(problem, ...)`."""
    commands = [_command(op.problem, template, action) for op in OPS.values()]
    return click.Group(template.name, commands, help=template.help)


def _command(
    kind: type[Problem], template: click.Command, action: Callable[..., None]
) -> click.Command:
    # The op's own fields come before those that every problem has.
    fields = sorted(dataclasses.fields(kind), key=lambda f: f.name in Problem.__dataclass_fields__)

    def callback(**values: Any) -> None:
        given = {field.name: values.pop(field.name) for field in fields}
        action(
            kind(**{name: value for name, value in given.items() if value is not None}), **values
        )

    return click.Command(
        kind.command,
        callback=callback,
        params=[*template.params, *map(_option, fields)],
        help=_help_of_one(kind.command, inspect.cleandoc(template.help or "")),
        short_help=f"Describe one {kind.op} call by its sizes and options.",
    )


def _help_of_one(op: str, text: str) -> str:
    """Without the paragraph on NAMES, and the examples, that are for other forms of the command."""
    text, title, examples = text.partition("\b\nExample:\n")
    paragraphs = [each for each in text.split("\n\n") if each and "NAMES" not in each]
    if own := [line for line in examples.splitlines() if op in line.split()]:
        paragraphs.append(title + "\n".join(own))
    return "\n\n".join(paragraphs)


def _option(field: "dataclasses.Field[Any]") -> click.Option:
    kind, choices, text = (field.metadata[key] for key in ("kind", "choices", "help"))
    if kind is bool:
        return click.Option([flag_of(field.name)], is_flag=True, help=text)
    if field.default is not None:
        text += f"  [default: {field.default}]"
    if kind is Numbers:
        return click.Option([flag_of(field.name)], type=_NumbersType(), help=text)
    kind = click.Choice(choices, case_sensitive=False) if choices else kind
    return click.Option([flag_of(field.name)], type=kind, help=text)


class _NumbersType(click.ParamType):  # type: ignore[type-arg]  # Generic only from click 8.4.
    name = "n,..."

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Numbers:
        try:
            return Numbers.parse(value)
        except ValueError:
            self.fail(f"{value!r} is not a list of up to a million numbers, like 512 or 2048,1x63")
