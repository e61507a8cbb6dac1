"""`hipkiln diff`"""

import json
from pathlib import Path

import click

from hipkiln.cli._options import LIBRARY, json_option
from hipkiln.errors import InputError


@click.command("diff")
@click.argument("old", type=LIBRARY)
@click.argument("new", type=LIBRARY)
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
def command(old: Path, new: Path, as_json: bool, markdown: bool) -> None:
    """Compare two libraries, or two generated folders.

    It shows what got worse first. Then come the other instances that differ, and the standard
    shapes that now go to another instance. An instance with a new tile or pipeline is paired with
    the one that it replaces. For libraries, it compares registers, spills, occupancy and loops.

    It runs the dispatchers of both sides, so compare only folders that you trust. A folder of
    libraries, or an installed wheel's name, counts as one library.

    \b
    Example:
      hipkiln diff lib-main lib --markdown
    """
    from hipkiln.tools.diff import diff, text

    if as_json and markdown:
        raise InputError("--json does not go with --markdown")
    difference = diff(old, new)
    if as_json:
        click.echo(json.dumps(difference.to_json(), indent=2))
    else:
        click.echo("\n".join(text.lines(difference, markdown)))
