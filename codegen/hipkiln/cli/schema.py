"""`hipkiln schema`"""

import json

import click


@click.command("schema")
def command() -> None:
    """Print the matrix's JSON Schema, for editors.

    \b
    Example:
      hipkiln schema > matrix.schema.json
    """
    from hipkiln.matrix.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
