"""`hipkiln inspect`"""

import json
from pathlib import Path

import click

from hipkiln.cli._options import LIBRARY, arch_option, filter_option, json_option
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._selection import narrow
from hipkiln.errors import InputError


@click.command("inspect")
@click.argument("folder", metavar="DIR", type=LIBRARY)
@arch_option
@filter_option
@click.option("--listing", is_flag=True, help="Print the instructions of one instance's main loop.")
@click.option(
    "--banks/--no-banks",
    default=None,
    help="Count LDS bank conflicts on the emulator. By default they are counted only for a "
    "single instance.",
)
@click.option(
    "--paths/--no-paths",
    default=None,
    help="Also model the paths that a kernel takes in simulated calls, such as one with a "
    "softcap. By default this is done only for a single instance.",
)
@json_option
def command(
    folder: Path,
    arches: tuple[str, ...],
    filters: tuple[str, ...],
    listing: bool,
    banks: bool | None,
    paths: bool | None,
    as_json: bool,
) -> None:
    """Report on the machine code of a library's instances.

    It shows each kernel's registers, spills, LDS and occupancy, counts the instructions of its
    main loop, and models how busy the matrix unit is there. None of these is a speed. For a single
    instance it also draws that loop, and says where the matrix unit idles. The exit status is 1 if
    the machine code has a fault, such as a missing wait.

    DIR is a library, a folder of libraries, or an installed wheel's name.

    \b
    Example:
      hipkiln inspect lib --filter '*bf16_d128*gfx942' --listing
    """
    from hipkiln.library import installed
    from hipkiln.tools.inspect import inspect, text

    libraries = installed.by_arch(folder)
    instances = narrow(installed.instances(libraries), arches, filters)
    single = len(instances) == 1
    if listing and not single:
        raise InputError(f"--listing is for one instance, not {len(instances)}; add --filter")

    with_banks = single if banks is None else banks
    with_paths = single if paths is None else paths
    reports = []
    with progress_bar("inspecting") as progress:
        for instance in instances:
            library = libraries[instance.arch]
            reports.append(inspect(*library, instance, banks=with_banks, paths=with_paths))
            progress(len(reports), len(instances))
    if as_json:
        click.echo(json.dumps([report.to_json(listing) for report in reports], indent=2))
    else:
        lines = text.details(reports[0], listing) if single else text.overview(reports)
        click.echo("\n".join(lines))
    if any(report.errors for report in reports):
        raise click.exceptions.Exit(1)
