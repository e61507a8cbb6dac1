"""`hipkiln build`"""

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipkiln.arches import ARCHES
from hipkiln.cli._options import jobs_option, selectors, templates_option
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._selection import say_what_was_pruned, select
from hipkiln.errors import InputError
from hipkiln.tools.formatting import counted, wrapped

if TYPE_CHECKING:
    from hipkiln.generate.overlay import Overlay
    from hipkiln.toolchain import BuildResult
    from hipkiln.toolchain.compilers import Compilers


@click.command("build")
@selectors
@templates_option
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the library to this folder.",
)
@jobs_option
@click.option(
    "--toolchain",
    type=click.Choice(["auto", "hipcc", "bundled"]),
    default="auto",
    help="The compiler for AMD arches. `auto` uses hipcc if it is new enough, and otherwise the "
    "clang that comes with hipkiln. It also tries that clang on any kernel for which hipcc's code "
    "spills registers or fails hipkiln's checks.",
)
@click.option(
    "--launcher",
    default="",
    metavar="COMMAND",
    help="Run the AMD compiler through this program, such as ccache or sccache.",
)
def command(
    matrix: Path | None,
    sets: tuple[str, ...],
    arches: tuple[str, ...],
    filters: tuple[str, ...],
    overlay: "Overlay",
    folder: Path,
    jobs: int | None,
    toolchain: str,
    launcher: str,
) -> None:
    """Compile the kernels of a matrix into a library.

    MATRIX is the YAML file that lists the kernels. The default is ./instances.yaml, or if there is
    none, the matrix that is shipped with hipkiln.

    Only what changed is compiled again. A build that fails leaves the library as it was.

    \b
    Example:
      hipkiln build --set quickstart --arch gfx942 -o lib
    """
    from hipkiln.toolchain import build
    from hipkiln.toolchain.compilers import Compilers

    compilers = Compilers()
    selection = select(matrix, sets, arches, filters, building=True)
    with progress_bar("compiling") as progress:
        result = build(
            selection.instances,
            folder,
            tuning=selection.tuning,
            overlay=overlay,
            origins=selection.origins,
            jobs=jobs,
            toolchain=toolchain,
            compilers=compilers,
            launcher=_launcher(launcher),
            progress=progress,
            on_wait=lambda: click.echo(f"waiting for another build in {folder}", err=True),
        )
    _warn(result, selection.origins, toolchain)
    _summarise(result, folder, compilers)
    say_what_was_pruned(selection, filters)


def _launcher(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--launcher {text}: {error}") from None
    if not words:
        return []
    program = shutil.which(words[0])
    if program is None:
        raise InputError(f"--launcher: there is no program {words[0]!r}")
    return [str(Path(program).absolute()), *words[1:]]


def _warn(result: "BuildResult", origins: Mapping[str, str], toolchain: str) -> None:
    # Instances often share a warning, which is then shown once.
    first_with_text = {text: name for name, text in reversed(result.warnings.items())}
    for text, name in reversed(first_with_text.items()):
        click.echo(f"warning: compiling {name}:\n{text.strip()}", err=True)
    if result.overlay_gone:
        click.echo(
            "warning: the library was last built with your own versions of these templates, and "
            "now lacks them. To have them back, build again with `--templates DIR`:\n  "
            + "\n  ".join(result.overlay_gone),
            err=True,
        )
    for instance in result.manifest.instances:
        if instance.spills:
            advice = "a smaller tile needs fewer"
            # Under `auto`, the bundled clang has had its try.
            if toolchain == "hipcc" and instance.compiler.startswith("hipcc"):
                advice += ", and so may the bundled clang (`--toolchain auto`)"
            click.echo(
                f"warning: {instance.name} ({origins[instance.name]}) spills "
                f"{counted(instance.spills, 'register')} to memory, which is slow; {advice}",
                err=True,
            )


def _summarise(result: "BuildResult", folder: Path, compilers: "Compilers") -> None:
    instances = result.manifest.instances
    for arch, choice in result.choices.items():
        own = [instance for instance in instances if instance.arch == arch]
        click.echo(f"{arch}: {counted(len(own), 'instance')}, by {choice.compiler.name}")
        for instance in own:
            if fault := result.taken_over.get(instance.name):
                click.echo(f"  but {instance.name} by {instance.compiler}: hipcc's code {fault}")
        if mended := sum(bool(instance.mends) for instance in own):
            click.echo(f"  the gate mended the machine code of {mended}; see `hipkiln inspect`")
    passed_over = [ARCHES[arch] for arch, choice in result.choices.items() if choice.passed_over]
    if passed_over:
        click.echo("\n".join(wrapped(compilers.why_not_hipcc(passed_over), "not by hipcc: ")))
    if count := len(result.manifest.overlay):
        click.echo(f"with {counted(count, 'file')} of your own, from --templates")
    compiled = len(result.compiled)
    click.echo(
        f"{click.format_filename(folder)}: {compiled} compiled, "
        f"{len(instances) - compiled} up to date"
    )
