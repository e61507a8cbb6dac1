"""Commands that take many problems: by name, from logs, or one by its own options."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from hipkiln.cli._problems import per_op
from hipkiln.errors import InputError
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.tools.tables import flowed

LOG_OPTION = click.Option(
    ["--log", "logs"],
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the problems from a log of calls, which setting HIPKILN_LOG records. Repeatable.",
)


class OrOneProblem(click.Command):
    """Hands over to `one`, a group made by `per_op`, if its first word is an op."""

    def __init__(self, one: click.Group, **attributes: Any) -> None:
        super().__init__(one.name, **attributes)
        self._one = one

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        options = [each for each in self.params if isinstance(each, click.Option)]
        valued = {flag for option in options if not option.is_flag for flag in option.opts}
        for i, word in enumerate(args):
            is_op = word in self._one.commands or word in OPS  # It suggests `gemm` for `gemm_fp8`.
            if is_op and not (i and args[i - 1] in valued):
                reordered = [word, *args[:i], *args[i + 1 :]]
                return self._one.make_context(info_name, reordered, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


def over_workloads(
    name: str, action: Callable[..., None], options: Sequence[click.Parameter]
) -> click.Command:
    """A command that calls `action(problems by name, **options)`, and takes its help from it."""

    @wraps(action)
    def of_one(problem: Problem, **values: Any) -> None:
        action({" ".join(problem.flags): problem}, **values)

    def of_many(names: Sequence[str], logs: Sequence[Path], **values: Any) -> None:
        from hipkiln.tools.bench.suites import named

        action(named(names or ([] if logs else ["standard"])) | logged(logs), **values)

    listing = click.Option(
        ["--list"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_list_suites,
        help="List the suites and their shapes.",
    )
    return OrOneProblem(
        per_op(name, of_one, options),
        callback=of_many,
        params=[click.Argument(["names"], nargs=-1), LOG_OPTION, listing, *options],
        help=action.__doc__,
    )


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Says which of the problems a mistake is in."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def logged(logs: Sequence[Path]) -> dict[str, Problem]:
    from hipkiln.runtime import log

    return {name: problem for path in logs for name, problem in log.read(path).items()}


def _list_suites(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    from hipkiln.tools.bench.suites import parts_of_standard, suites

    if not wanted:
        return
    for name, suite in suites().items():
        if name == "standard":
            click.echo("\n".join(flowed("standard: ", parts_of_standard())))
            continue
        click.echo(f"{name}:")
        for shape, problem in suite.items():
            click.echo(f"  {shape:28}{' '.join(problem.flags)}")
    context.exit()
