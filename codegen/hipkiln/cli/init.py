from pathlib import Path

import click

from hipkiln.cli._options import native_arches
from hipkiln.errors import InputError

_STARTER = """\
# The kernels that `hipkiln build -o lib` compiles. `hipkiln list` shows them.
version: 1
arches: [{arches}]
sets:
  default:
    # An entry is a cross product. An axis takes one value or a list; one left out takes its
    # default. `hipkiln schema` describes them all.
    - op: attention
      dtype: [fp16, bf16]
      head_dim: [64, 128]
      # exclude: [{{dtype: fp16, head_dim: 64}}]
"""


@click.command("init")
@click.argument("matrix", default="instances.yaml", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite MATRIX if it exists.")
def command(matrix: Path, force: bool) -> None:
    """Write a starter matrix.

    It is for the GPUs present, else gfx942. MATRIX defaults to ./instances.yaml.

    \b
    Example:
      hipkiln init && hipkiln build -o lib
    """
    arches = ", ".join(native_arches() or ["gfx942"])
    try:
        with matrix.open("w" if force else "x", encoding="utf-8") as file:
            file.write(_STARTER.format(arches=arches))
    except FileExistsError:
        raise InputError(f"{matrix} exists; pass --force to overwrite it") from None
    except FileNotFoundError:
        raise InputError(f"there is no folder {matrix.parent}") from None
    click.echo(f"wrote {matrix} for {arches}")
