"""`hipkiln list`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipkiln.cli._options import selectors
from hipkiln.cli._selection import select
from hipkiln.tools.formatting import wrapped

if TYPE_CHECKING:
    from hipkiln.matrix import Pruned
    from hipkiln.ops.base import Instance


@click.command("list")
@selectors
@click.option(
    "--pruned", is_flag=True, help="List instead the combinations that were skipped, and why."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the value of every axis.")
def command(
    matrix: Path | None,
    sets: Sequence[str],
    arches: Sequence[str],
    filters: Sequence[str],
    pruned: bool,
    as_json: bool,
) -> None:
    """List the instances that a matrix yields.

    MATRIX is the YAML file that lists the kernels. The default is ./instances.yaml, or if there is
    none, the matrix that is shipped with hipkiln.

    \b
    Example:
      hipkiln list --arch gfx942 --filter '*bf16*'
    """
    if pruned and filters:
        raise click.UsageError(
            "--filter cannot be used with --pruned: pruned combinations have no names"
        )
    selection = select(matrix, sets, arches, filters)
    if as_json:
        objects = (
            [
                {"op": p.op, "arch": p.arch.name, **p.axes, "reason": p.reason, "line": p.line}
                for p in selection.pruned
            ]
            if pruned
            else [
                {"name": i.name, "op": i.op, "arch": i.arch.name, **i.axes}
                for i in selection.instances
            ]
        )
        click.echo(json.dumps(objects, indent=2))
        return
    if pruned:
        for combination in selection.pruned:
            click.echo(_describe_pruned(combination))
    else:
        _print_instances(selection.instances)
    click.echo(f"instances: {len(selection.instances)}, pruned: {len(selection.pruned)}", err=True)


def _print_instances(instances: Sequence["Instance"]) -> None:
    width = min(max(len(instance.name) for instance in instances) + 14, 99)
    for instance in instances:
        lds = f"{instance.lds_bytes / 1024:#.3g}".rstrip(".") + " KiB LDS"
        click.echo(f"{instance.name} {lds:>{width - len(instance.name)}}")
        for line in wrapped("; ".join(instance.notes), "  gave up: "):
            click.echo(line)


def _describe_pruned(combination: "Pruned") -> str:
    from hipkiln.matrix.values import spell
    from hipkiln.ops import OPS

    axes = ", ".join(
        f"{axis.name}: {spell(combination.axes[axis.name])}"
        for axis in OPS[combination.op].axes
        if combination.axes[axis.name] != axis.default
    )
    heading = f"line {combination.line}: {combination.op} on {combination.arch}, {axes}"
    return "\n".join([*wrapped(heading, indent=4), *wrapped(combination.reason, "  ")])
