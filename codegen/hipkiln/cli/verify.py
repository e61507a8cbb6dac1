"""`hipkiln verify`"""

import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipkiln.cli._devices import DEVICE_HELP, default_device, evidence
from hipkiln.cli._libraries import LIBRARY, narrow
from hipkiln.cli._progress import progress_bar
from hipkiln.errors import InputError

if TYPE_CHECKING:
    from hipkiln.manifest import BuiltInstance
    from hipkiln.tools.verify import Verdict


@click.command("verify")
@click.argument("folder", metavar="DIR", type=LIBRARY)
@click.option("--device", envvar="HIPKILN_DEVICE", help=DEVICE_HELP)
@click.option("--arch", "arches", multiple=True, metavar="ARCH", help="Only this arch. Repeatable.")
@click.option("--filter", "filters", multiple=True, metavar="GLOB", help="Only these. Repeatable.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 4096), metavar="N", help="By default, one per core."
)
@click.option("--resume", is_flag=True, help="Skip what has passed before and has not changed.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    folder: Path,
    device: str | None,
    arches: tuple[str, ...],
    filters: tuple[str, ...],
    jobs: int | None,
    resume: bool,
    as_json: bool,
) -> None:
    """Check every instance of a library against float64.

    Each is tried at its own tile edges, with each layout and feature that it serves. A failing case
    is printed as a command that runs it again, and the exit status is then 1. DIR may also be a
    folder of libraries, or an installed wheel's name.

    \b
    Example:
      hipkiln verify lib --filter '*bf16*'
    """
    from hipkiln import installed
    from hipkiln.tools.verify import verify

    libraries = installed.by_arch(folder)
    instances = narrow(installed.instances(libraries), arches, filters)
    devices, unchecked = _place(folder, instances, device)
    placed = [(each, devices[each.arch]) for each in instances if each.arch in devices]
    runs = [
        verify(*libraries[arch], [pair for pair in placed if pair[0].arch == arch], jobs, resume)
        for arch in devices
    ]

    verdicts: list[Verdict] = []
    with progress_bar("verifying") as progress:
        for verdict in chain.from_iterable(runs):
            verdicts.append(verdict)
            progress(len(verdicts), len(placed))
            for failure in [] if as_json else verdict.failures:
                click.echo(f"FAILED {verdict.instance}\n{failure.reason}\n  {failure.command}\n")

    verdicts.sort(key=lambda verdict: verdict.instance)
    if as_json:
        click.echo(
            json.dumps({"instances": list(map(asdict, verdicts)), "unchecked": unchecked}, indent=2)
        )
    else:
        _summarise(verdicts, devices, unchecked)
    if any(verdict.failures for verdict in verdicts):
        raise click.exceptions.Exit(1)


def _place(
    folder: Path, instances: list["BuiltInstance"], device: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """By arch: the device that checks it, and for the others, why none does."""
    from hipkiln.runtime.library import load

    devices, unchecked = {}, {}
    for arch in dict.fromkeys(instance.arch for instance in instances):
        try:
            named = f"emulator:{arch}" if device == "emulator" else device
            found = load(folder, named or default_device([arch])).device
            if found.arch != arch:
                raise InputError(f"{found} is {found.arch}")
            devices[arch] = str(found)
        except InputError as error:
            unchecked[arch] = str(error)
    if not devices:
        raise InputError("\n".join(dict.fromkeys(unchecked.values())))
    return devices, unchecked


def _summarise(
    verdicts: list["Verdict"], devices: dict[str, str], unchecked: dict[str, str]
) -> None:
    for device in devices.values():
        here = [verdict for verdict in verdicts if verdict.device == device]
        passed, resumed = sum(not v.failures for v in here), sum(v.resumed for v in here)
        click.echo(
            f"{device} ({evidence(device)}): {passed} of {len(here)} instances passed, "
            f"on {sum(v.cases for v in here)} cases"
            + f"; {resumed} in an earlier run"
            * bool(resumed)
        )
    for arch, reason in unchecked.items():
        click.echo(f"{arch}: compiled only, NOT checked: {reason}")
