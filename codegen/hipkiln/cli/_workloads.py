"""Commands that take many problems: by name, from logs, or one by its own options."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from hipkiln.cli._problems import group_of_ops
from hipkiln.errors import InputError
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.tools.formatting import flowed

_LOG_OPTION = click.Option(
    ["--log", "logs"],
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the problems from a log of calls, which setting HIPKILN_LOG records. Repeatable.",
)


class _ManyOrOne(click.Command):
    """A command for many problems. If an argument names an op, the group `one` takes over."""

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
            # `gemm_fp8` is no subcommand, but the group answers it by suggesting `gemm`.
            is_op = word in self._one.commands or word in OPS
            if is_op and not (i and args[i - 1] in valued):
                reordered = [word, *args[:i], *args[i + 1 :]]
                return self._one.make_context(info_name, reordered, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


def over_workloads(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Like `click.command`, for a function whose first parameter is the problems, by name."""
    return lambda action: _command(click.command(name)(action), action)


def _command(template: click.Command, action: Callable[..., None]) -> click.Command:
    def of_one(problem: Problem, **values: Any) -> None:
        action({" ".join(problem.flags): problem}, **values)

    def of_many(names: Sequence[str], logs: Sequence[Path], **values: Any) -> None:
        from hipkiln.tools.bench.suites import named

        action(named(names or ([] if logs else ["standard"])) | _logged(logs), **values)

    listing = click.Option(
        ["--list"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_list_suites,
        help="List the suites and their shapes.",
    )
    return _ManyOrOne(
        group_of_ops(template, of_one),
        callback=of_many,
        params=[click.Argument(["names"], nargs=-1), _LOG_OPTION, listing, *template.params],
        help=template.help,
    )


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Says which of the problems a mistake is in."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def _logged(logs: Sequence[Path]) -> dict[str, Problem]:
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
