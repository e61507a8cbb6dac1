"""The options that several commands share, as decorators."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from hipkiln.generate.overlay import Overlay

Function = TypeVar("Function", bound=Callable[..., Any])


class _LibraryType(click.Path):
    """A library's folder, a folder of libraries, or an installed wheel's name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        from hipkiln.library.installed import locate

        given, found = Path(value), locate(value)
        return given if found == given.absolute() else found


LIBRARY = _LibraryType()
JOBS = click.IntRange(1, 4096)
SOAK_RUNS = click.IntRange(0, 10_000_000)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

library_option = click.option(
    "-l",
    "--library",
    "folder",
    type=LIBRARY,
    default="lib",
    envvar="HIPKILN_LIBRARY",
    metavar="DIR",
    help="The library to use. It may also be a folder of libraries, or an installed wheel's name. "
    "The default is $HIPKILN_LIBRARY, or else ./lib.",
)

matrix_option = click.option(
    "--matrix",
    "matrix_path",
    type=click.Path(path_type=Path),
    help="The matrix to read. The default is ./instances.yaml, or else the shipped one.",
)

arch_option = click.option(
    "--arch",
    "arches",
    multiple=True,
    metavar="ARCH",
    help="Use only the instances for this arch. Repeatable.",
)

filter_option = click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="GLOB",
    help="Use only the instances whose names match a pattern, such as '*bf16*'. Repeatable.",
)

jobs_option = click.option(
    "-j",
    "--jobs",
    type=JOBS,
    metavar="N",
    help="Run this many compilers at once. The default is one for each core.",
)

soak_option = click.option(
    "--soak",
    "soak_runs",
    type=SOAK_RUNS,
    default=500,
    metavar="N",
    help="On a GPU, repeat each large case this many times, and require the same bits. "
    "0 skips this check.  [default: 500]",
)

timeout_option = click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(1, 1_000_000),
    default=60,
    metavar="SECONDS",
    help="On a GPU, treat a case as hung after this many seconds.  [default: 60]",
)

templates_option = click.option(
    "--templates",
    "overlay",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=lambda context, option, folder: _read_overlay(folder),
    metavar="DIR",
    help="Use the files in this folder in place of the shipped ones with the same paths.",
)


def device_option(text: str) -> Callable[[Function], Function]:
    return click.option("--device", "device_name", envvar="HIPKILN_DEVICE", help=text)


def sets_option(text: str) -> Callable[[Function], Function]:
    return click.option("--set", "sets", multiple=True, metavar="NAME", help=f"{text} Repeatable.")


def selectors(command: Function) -> Function:
    """Adds the parameters `matrix`, `sets`, `arches` and `filters`, which `select` takes."""
    matrix = click.argument("matrix", required=False, type=click.Path(path_type=Path))
    sets = sets_option(
        "Use this set of the matrix. The default is the set `default`, or the only one."
    )
    arches = click.option(
        "--arch",
        "arches",
        multiple=True,
        metavar="ARCH",
        help="Use only this GPU architecture, such as gfx942, or this family, such as rdna3. "
        "`native` means the GPUs in this machine, and `all` every arch of the matrix. "
        "Repeatable.",
    )
    return matrix(sets(arches(filter_option(command))))


def _read_overlay(folder: Path | None) -> "Overlay":
    from hipkiln.generate import overlay, render

    if folder is None:
        return overlay.NO_OVERLAY
    shipped = render.template_paths()
    files = overlay.read(folder, shipped)
    for path, twin in overlay.unemulated(files, shipped).items():
        click.echo(f"warning: the emulator cannot check {path},\n  since it uses {twin}", err=True)
    return files
