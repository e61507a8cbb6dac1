"""`hipkiln explain`"""

import json
import math
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hipkiln.arches import Arch, find_arch
from hipkiln.cli._options import LIBRARY, json_option, matrix_option, sets_option
from hipkiln.cli._selection import native_arches, select
from hipkiln.cli._workloads import naming, over_workloads
from hipkiln.errors import InputError
from hipkiln.ops.attention.extras import variants_among
from hipkiln.ops.problem import Problem
from hipkiln.tools.formatting import wrapped

if TYPE_CHECKING:
    from hipkiln.ops.attention.variants import Definition
    from hipkiln.runtime.dispatcher import Dispatcher, Explanation

_UNREPORTED = ("kernarg", "tensor_maps")  # These fields of a launch hold made-up addresses.


@over_workloads("explain")
@click.option(
    "-l",
    "--library",
    "folder",
    type=LIBRARY,
    metavar="DIR",
    help="Choose among the kernels of this library, folder of libraries or installed wheel, "
    "instead of those of a matrix.",
)
@matrix_option
@sets_option("Use this set of the matrix.")
@click.option(
    "--arch",
    "arch_name",
    help="The arch to plan for. The default is the only one, or else your GPU's.",
)
@click.option(
    "--compute-units",
    type=click.IntRange(1, 1 << 20),
    metavar="N",
    help="Plan for this many CUs. The default is your GPU's, or else the number in the arch's "
    "main product.",
)
@click.option("--all", "list_all", is_flag=True, help="Name every instance that was passed over.")
@json_option
def command(
    problems: Mapping[str, Problem],
    folder: Path | None,
    matrix_path: Path | None,
    sets: tuple[str, ...],
    arch_name: str | None,
    compute_units: int | None,
    list_all: bool,
    as_json: bool,
) -> None:
    """Say which kernel a call would use, and why.

    It chooses among the kernels of --library, or else among those of the matrix, which needs no
    build and no GPU. The exit status is 1 if none of them can compute the call.

    To describe a call of your own, start with an op, such as `attention` or `gemm`. Otherwise,
    NAMES are suites or single shapes from --list. For several problems, it prints only the choices.

    \b
    Example:
      hipkiln explain attention --arch gfx942 --seqlen-q 1 --seqlen-k 8192
      hipkiln explain gemm --arch gfx942 --m 16 --n 7168 --k 2048
      hipkiln explain --library lib --log calls.log
    """
    from hipkiln.runtime.drivers import gpus
    from hipkiln.tools.explain import explain
    from hipkiln.tools.trial import defined

    if folder and (matrix_path or sets):
        raise InputError("--library does not go with --matrix or --set")
    if folder:
        arch, dispatcher, variants, notes = _offer_of_library(folder, arch_name)
    else:
        arch, dispatcher, variants, notes = _offer_of_matrix(matrix_path, sets, arch_name)

    gpu = next((gpu for gpu in gpus() if gpu.arch == arch.name), None)
    compute_units = compute_units or (gpu or arch).compute_units
    product, explanations = gpu.product if gpu else "", {}
    for name, problem in problems.items():
        with naming(name):
            whole = defined(problem, variants)
            explanations[name] = explain(dispatcher, whole, arch, compute_units, product)
    if as_json:
        reports = [_report(each, arch, compute_units) for each in explanations.values()]
        named = [{"name": name, **each} for name, each in zip(problems, reports, strict=True)]
        # An op's subcommand describes one problem, and prints an object instead of a list.
        is_subcommand = click.get_current_context().command.name != "explain"
        click.echo(json.dumps(reports[0] if is_subcommand else named, indent=2))
    else:
        for name, explanation in explanations.items():
            if len(problems) > 1:
                _say(f"== {name}: {' '.join(problems[name].flags)}")
            _print_choice(explanation, notes)
            if len(problems) == 1 or list_all:
                _print_others(explanation, list_all)
            click.echo()
        click.echo(f"planned for {arch} with {compute_units} compute units")
    if any(explanation.planned is None for explanation in explanations.values()):
        raise click.exceptions.Exit(1)


class _Offer(NamedTuple):
    """The instances to choose among."""

    arch: Arch
    dispatcher: "Dispatcher"
    variants: Mapping[str, "Definition"]
    notes: dict[str, tuple[str, ...]]  # By instance, what it gave up. Only a matrix knows that.


def _offer_of_library(folder: Path, arch_name: str | None) -> _Offer:
    from hipkiln.library import installed
    from hipkiln.runtime.target import open_dispatcher

    libraries = installed.by_arch(folder)
    arch = _choose_arch(arch_name, list(libraries))
    # For an arch that none was built for, any of them says so.
    library = libraries.get(arch.name) or next(iter(libraries.values()))
    variants = variants_among(each.axes for each in library.manifest.instances)
    return _Offer(arch, open_dispatcher(*library), variants, {})


def _offer_of_matrix(path: Path | None, sets: tuple[str, ...], arch_name: str | None) -> _Offer:
    from hipkiln.tools.explain import dispatcher_for

    selection = select(path, sets, [arch_name] if arch_name else [], [])
    instances = selection.instances
    arch = _choose_arch(arch_name, list(dict.fromkeys(each.arch.name for each in instances)))
    with TemporaryDirectory() as temporary:
        of_arch = [each for each in instances if each.arch == arch]
        dispatcher = dispatcher_for(of_arch, Path(temporary), selection.tuning)
    variants = variants_among(each.axes for each in instances)
    return _Offer(arch, dispatcher, variants, {each.name: each.notes for each in instances})


def _choose_arch(name: str | None, offered: list[str]) -> Arch:
    if name and name.lower() != "native":
        return find_arch(name)
    likely = offered if len(offered) == 1 else [n for n in native_arches() if n in offered]
    if not likely:
        raise InputError(f"name an arch with --arch; there are instances for {', '.join(offered)}")
    return find_arch(likely[0])


def _say(text: str, start: str = "") -> None:
    for paragraph in text.splitlines():
        click.echo("\n".join(wrapped(paragraph, start, len(start) + 2)))


def _print_choice(explanation: "Explanation", notes: dict[str, tuple[str, ...]]) -> None:
    if explanation.planned is None:
        _say(explanation.message)
        return
    for verdict in explanation.verdicts:
        if verdict.chosen:
            click.echo(f"chosen: {verdict.instance}")
            _say(verdict.reason, "  ")
            for note in notes.get(verdict.instance, ()):
                _say(f"gave up: {note}", "  ")
    for launch in explanation.planned.launches:
        click.echo(f"launch: {launch.kernel}")
        click.echo(f"  {launch.grid[0]} workgroups of {launch.block[0]} threads")
    click.echo(f"workspace: {explanation.planned.workspace_bytes} bytes")


def _print_others(explanation: "Explanation", list_all: bool) -> None:
    """Those that could serve come first, the cheapest at the top."""
    by_reason: dict[str, list[str]] = {}
    for verdict in explanation.verdicts:
        if not verdict.chosen:
            by_reason.setdefault(verdict.reason, []).append(verdict.instance)
    if by_reason:
        click.echo("\nThe other instances" + ("" if list_all else " (--all names every one)"))
    for reason in sorted(by_reason, key=_rank):
        names = by_reason[reason]
        if len(names) > 1 and not list_all:
            names = [f"{names[0]} and {len(names) - 1} more"]
        _say(f"{reason}:")
        _say("\n".join(names), "  ")


def _rank(reason: str) -> float:
    """Reads the relative cost from the dispatcher's words."""
    if cost := re.match(r"would serve, at (?:([\d.]+) times)?", reason):
        return float(cost[1] or 1)
    return sys.float_info.max if reason.startswith("would") else math.inf


def _report(explanation: "Explanation", arch: Arch, compute_units: int) -> dict[str, Any]:
    planned = explanation.planned
    return {
        "arch": arch.name,
        "compute_units": compute_units,
        "served": planned is not None,
        "message": explanation.message,
        "launches": [
            {key: value for key, value in launch._asdict().items() if key not in _UNREPORTED}
            for launch in (planned.launches if planned else [])
        ],
        "workspace_bytes": planned.workspace_bytes if planned else 0,
        "instances": [verdict._asdict() for verdict in explanation.verdicts],
    }
