"""`hipkiln explain`"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from hipkiln.arches import Arch, find_arch
from hipkiln.cli._options import native_arches, select
from hipkiln.cli._problems import per_op
from hipkiln.errors import InputError
from hipkiln.ops.problem import Problem

if TYPE_CHECKING:
    from hipkiln.runtime.dispatcher import Explanation

_DRIVERS_OWN = ("kernarg", "tensor_maps")  # They hold made-up addresses.


def _explain(
    problem: Problem,
    folder: Path | None,
    matrix: Path | None,
    sets: tuple[str, ...],
    arch_name: str | None,
    compute_units: int | None,
    as_json: bool,
) -> None:
    """Say which instance serves a problem, and why no other does.

    Asks a library, or else the matrix, which needs no build. Exits with status 1 if none serves.

    \b
    Example:
      hipkiln explain attention --arch gfx942 --seqlen-q 1 --seqlen-k 8192
    """
    from hipkiln.manifest import Manifest
    from hipkiln.runtime.target import open_dispatcher
    from hipkiln.tools.explain import dispatcher_for, explain

    notes: dict[str, tuple[str, ...]] = {}
    if folder and (matrix or sets):
        raise InputError("--library does not go with --matrix or --set")
    if folder:
        manifest = Manifest.read(folder)
        arch = _choose_arch(arch_name, manifest.arches)
        dispatcher = open_dispatcher(folder, manifest)
    else:
        instances = select(matrix, sets, [arch_name] if arch_name else [], []).instances
        arch = _choose_arch(arch_name, list(dict.fromkeys(i.arch.name for i in instances)))
        notes = {instance.name: instance.notes for instance in instances}
        with TemporaryDirectory() as temporary:
            dispatcher = dispatcher_for([i for i in instances if i.arch == arch], Path(temporary))

    compute_units = compute_units or _compute_units(arch)
    explanation = explain(dispatcher, problem, arch, compute_units)
    if as_json:
        _print_json(explanation, arch, compute_units)
    else:
        click.echo(f"{arch} with {compute_units} compute units")
        _print_text(explanation, notes)
    if explanation.planned is None:
        raise click.exceptions.Exit(1)


def _choose_arch(name: str | None, offered: list[str]) -> Arch:
    if name and name.lower() != "native":
        return find_arch(name)
    likely = offered if len(offered) == 1 else [n for n in native_arches() if n in offered]
    if not likely:
        raise InputError(f"name an arch with --arch; there are instances for {', '.join(offered)}")
    return find_arch(likely[0])


def _compute_units(arch: Arch) -> int:
    from hipkiln.runtime.drivers import gpus

    return next((gpu.compute_units for gpu in gpus() if gpu.arch == arch.name), arch.compute_units)


def _print_text(explanation: "Explanation", notes: dict[str, tuple[str, ...]]) -> None:
    """The answer comes last, where a terminal leaves it in view."""
    by_reason: dict[str, list[str]] = {}
    for verdict in explanation.verdicts:
        if not verdict.chosen:
            by_reason.setdefault(verdict.reason, []).append(verdict.instance)
    for reason, names in sorted(by_reason.items(), key=lambda item: item[0].startswith("would")):
        click.echo("\n  ".join([f"\n{reason}:", *names]))

    if explanation.planned is None:
        click.echo(f"\n{explanation.message}")
        return
    for verdict in explanation.verdicts:
        if verdict.chosen:
            click.echo(f"\nchosen: {verdict.instance}\n  {verdict.reason}")
            for note in notes.get(verdict.instance, ()):
                click.echo(f"  gave up: {note}")
    click.echo()
    for launch in explanation.planned.launches:
        click.echo(
            f"launch: {launch.kernel}, {launch.grid[0]} workgroups of {launch.block[0]} threads"
        )
    click.echo(f"workspace: {explanation.planned.workspace_bytes} bytes")


def _print_json(explanation: "Explanation", arch: Arch, compute_units: int) -> None:
    planned = explanation.planned
    report = {
        "arch": arch.name,
        "compute_units": compute_units,
        "served": planned is not None,
        "message": explanation.message,
        "launches": [
            {key: value for key, value in launch._asdict().items() if key not in _DRIVERS_OWN}
            for launch in (planned.launches if planned else [])
        ],
        "workspace_bytes": planned.workspace_bytes if planned else 0,
        "instances": [verdict._asdict() for verdict in explanation.verdicts],
    }
    click.echo(json.dumps(report, indent=2))


_PATH = click.Path(path_type=Path)

command = per_op(
    "explain",
    _explain,
    [
        click.Option(
            ["-l", "--library", "folder"], type=_PATH, metavar="DIR", help="Ask a library."
        ),
        click.Option(
            ["--matrix"], type=_PATH, help="By default ./instances.yaml, else the shipped one."
        ),
        click.Option(["--set", "sets"], multiple=True, metavar="NAME", help="A set of the matrix."),
        click.Option(["--arch", "arch_name"], help="By default the only one, or that of the GPU."),
        click.Option(
            ["--compute-units"],
            type=click.IntRange(1, 1 << 20),
            metavar="N",
            help="By default the GPU's, else those of the arch's main product.",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
    ],
)
