"""`hipkiln init`"""

from pathlib import Path

import click

from hipkiln.arches import ARCHES, find_arches
from hipkiln.cli._selection import native_arches
from hipkiln.errors import InputError

_STARTER = """\
# The kernels that `hipkiln build -o lib` compiles. `hipkiln list` shows them.
version: 1
arches: [{arches}]
sets:
  default:
    # An entry stands for every combination of its values. Each setting takes one value or a list,
    # and one that you leave out takes its default. `hipkiln schema` describes them all.
    - op: attention
      dtype: [fp16, bf16]
      head_dim: [64, 128]
      # exclude: [{{dtype: fp16, head_dim: 64}}]
"""


@click.command("init")
@click.argument("matrix", default="instances.yaml", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    metavar="CONFIG",
    help="List the fewest kernels that this model needs. Give the config.json of a Hugging Face "
    "model, or its folder.",
)
@click.option(
    "--arch",
    "names",
    multiple=True,
    metavar="ARCH",
    help="Build for this arch or family, or for `native` or `all`. The default is the GPUs in this "
    "machine, or gfx942 if there are none. Repeatable.",
)
@click.option("--force", is_flag=True, help="Overwrite MATRIX if it exists.")
def command(matrix: Path, model: Path | None, names: tuple[str, ...], force: bool) -> None:
    """Write a starter matrix, or one for a model.

    A matrix is the YAML file that lists the kernels to build. MATRIX is the file to write, and the
    default is ./instances.yaml.

    \b
    Example:
      hipkiln init && hipkiln build -o lib
      hipkiln init --model config.json --arch gfx950
    """
    arches = list(dict.fromkeys(arch for name in names for arch in _arches(name)))
    arches = arches or native_arches(required=True, default=["gfx942"])
    if model:
        from hipkiln.integrations.model_config import read_model
        from hipkiln.integrations.model_matrix import matrix_for, warnings_for

        read = read_model(model / "config.json" if model.is_dir() else model)
        text = matrix_for(read.calls, arches)
        for warning in warnings_for(read, arches):
            click.echo(f"warning: {warning}", err=True)
    else:
        text = _STARTER.format(arches=", ".join(_with_families(arches, names)))
    try:
        with matrix.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{matrix} exists; pass --force to overwrite it") from None
    except FileNotFoundError:
        raise InputError(f"there is no folder {matrix.parent}") from None
    hint = "; its comments list further instances, for speed" if model else ""
    click.echo(f"wrote {matrix} for {', '.join(arches)}{hint}")


def _with_families(arches: list[str], names: tuple[str, ...]) -> list[str]:
    """A family that was asked for keeps its name, so that the matrix gains its later arches."""
    asked = {name.lower() for name in names}
    named = (ARCHES[arch].family if ARCHES[arch].family in asked else arch for arch in arches)
    return list(dict.fromkeys(named))


def _arches(name: str) -> list[str]:
    if name.lower() == "all":
        return list(ARCHES)
    if name.lower() == "native":
        return native_arches(required=True)
    return [arch.name for arch in find_arches(name)]
