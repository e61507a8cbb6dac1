"""`hipkiln generate`"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from hipkiln.cli._options import selectors, templates_option
from hipkiln.cli._selection import say_what_was_pruned, select
from hipkiln.tools.formatting import counted


@click.command("generate")
@selectors
@templates_option
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the sources to this folder.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Write nothing. If the folder is out of date, print a diff and exit with status 1.",
)
@click.option(
    "--no-headers", is_flag=True, help="Leave out the files that are the same for every matrix."
)
def command(
    matrix: Path | None,
    sets: Sequence[str],
    arches: Sequence[str],
    filters: Sequence[str],
    overlay: Mapping[str, str],
    folder: Path,
    check: bool,
    no_headers: bool,
) -> None:
    """Write a matrix's HIP sources and dispatcher.

    Only what changed is rewritten, and what the matrix no longer asks for is removed. Files that
    hipkiln did not write are left alone.

    MATRIX is the YAML file that lists the kernels. The default is ./instances.yaml, or if there is
    none, the matrix that is shipped with hipkiln.

    \b
    Example:
      hipkiln generate --arch gfx942 -o generated
    """
    from hipkiln.generate import tree
    from hipkiln.generate.render import render, shipped_sources

    selection = select(matrix, sets, arches, filters)
    instances = selection.instances
    files = ({} if no_headers else shipped_sources()) | render(instances, selection.tuning, overlay)
    if check:
        if differences := tree.drift(folder, files):
            from hipkiln.tools.diff import drift

            click.echo("\n".join(drift.lines(differences)))
            click.echo(f"{folder} is out of date; generate it again without --check", err=True)
            raise click.exceptions.Exit(1)
        click.echo(f"{folder} is up to date", err=True)
        return
    changes = tree.sync(folder, files)
    for path in changes.abandoned:
        click.echo(f"warning: kept {folder / path}: no longer generated, but edited", err=True)
    unchanged = len(files) - len(changes.written)
    click.echo(
        f"{folder}: {counted(len(instances), 'instance')}; "
        f"{counted(len(changes.written), 'file')} written, {len(changes.removed)} removed, "
        f"{unchanged} unchanged"
    )
    say_what_was_pruned(selection, filters)
