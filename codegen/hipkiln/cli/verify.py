"""`hipkiln verify`"""

import json
from dataclasses import asdict
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hipkiln.cli._devices import ON_CPU, default_devices, is_gpu, why_no_gpu
from hipkiln.cli._options import (
    JOBS,
    LIBRARY,
    arch_option,
    device_option,
    filter_option,
    json_option,
    soak_option,
    timeout_option,
)
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._selection import narrow
from hipkiln.cli._verdicts import print_failures, summary, totals
from hipkiln.errors import InputError

if TYPE_CHECKING:
    from hipkiln.library.manifest import BuiltInstance
    from hipkiln.tools.verify import Verdict


@click.command("verify")
@click.argument("folder", metavar="DIR", type=LIBRARY)
@device_option(
    "Where to run: hip:0, cuda:0, emulator or simulator. The default is a GPU that the "
    "library was built for, or else both the emulator and the simulator."
)
@arch_option
@filter_option
@click.option(
    "-j",
    "--jobs",
    type=JOBS,
    metavar="N",
    help="Run this many workers at once. The default is one for each core, and at most 4 on a GPU.",
)
@soak_option
@timeout_option
@click.option(
    "--resume", is_flag=True, help="Skip the instances that passed before and have not changed."
)
@json_option
def command(
    folder: Path,
    device_name: str | None,
    arches: tuple[str, ...],
    filters: tuple[str, ...],
    jobs: int | None,
    soak_runs: int,
    timeout_s: int,
    resume: bool,
    as_json: bool,
) -> None:
    """Check every instance of a library against float64.

    Each kernel runs at sizes around its tile sizes, with every layout and feature that it supports.
    On a GPU it is then soaked: it runs hundreds of times at large sizes, and must give the same
    bits every time. A case that fails is printed as a command that repeats it, and the exit status
    is then 1.

    DIR is a library, a folder of libraries, or an installed wheel's name.

    \b
    Example:
      hipkiln verify lib --filter '*bf16*'
    """
    from hipkiln.library import installed
    from hipkiln.tools.verify import verify

    libraries = installed.by_arch(folder)
    instances = narrow(installed.instances(libraries), arches, filters)
    devices, unchecked, unused = _place(folder, instances, device_name)
    placed = {
        arch: [(each, on) for each in instances if each.arch == arch for on in devices[arch]]
        for arch in devices
    }
    runs = [
        verify(
            *libraries[arch],
            pairs,
            jobs=jobs,
            resume=resume,
            soak_runs=soak_runs,
            timeout_s=timeout_s,
        )
        for arch, pairs in placed.items()
    ]

    verdicts: list[Verdict] = []
    with progress_bar("verifying") as progress:
        for verdict in chain.from_iterable(runs):
            verdicts.append(verdict)
            progress(len(verdicts), sum(map(len, placed.values())))
            if not as_json:
                print_failures(verdict)

    verdicts.sort(key=lambda verdict: (verdict.instance, verdict.device))
    if as_json:
        report = {
            "instances": [_merged(list(own)) for _, own in groupby(verdicts, lambda v: v.instance)],
            "devices": [totals(each, verdicts) for each in chain(*devices.values())],
            "unchecked": unchecked,
            "unused_devices": unused,
        }
        click.echo(json.dumps(report, indent=2))
    else:
        for each in chain(*devices.values()):
            click.echo(summary(each, verdicts))
        for name, reason in unused.items():
            click.echo(f"NOT checked on {name}: {reason}")
        if not device_name and (
            on_cpu := [arch for arch in devices if not is_gpu(devices[arch][0])]
        ):
            click.echo(f"NOT run on hardware: {why_no_gpu(on_cpu)}")
        for arch, reason in unchecked.items():
            click.echo(f"{arch}: compiled only, NOT checked: {reason}")
    if any(verdict.failures for verdict in verdicts):
        raise click.exceptions.Exit(1)


def _merged(verdicts: list["Verdict"]) -> dict[str, Any]:
    """One instance's entry: the first device's, but with what any other found."""
    each = list(map(asdict, verdicts))
    return each[0] | {
        "failures": [failure for verdict in each for failure in verdict["failures"]],
        "resumed": all(verdict["resumed"] for verdict in each),
        "coverage": each[-1]["coverage"],
        "passed_on": {verdict.device: verdict.cases_passed for verdict in verdicts},
    }


class _Placement(NamedTuple):
    devices: dict[str, list[str]]  # By arch, the devices that check it.
    unchecked: dict[str, str]  # By arch, why no device checks it.
    unused: dict[str, str]  # By device, why it cannot check an arch that another one does check.


def _place(folder: Path, instances: list["BuiltInstance"], device: str | None) -> _Placement:
    from hipkiln.runtime.library import target_of
    from hipkiln.runtime.loading import load

    def open_for(arch: str, name: str) -> str:
        target = target_of(load(folder, name))
        if target.device.arch != arch:
            raise InputError(f"{target.device} is {target.device.arch}")
        target.driver.check_can_run(target.manifest)
        return str(target.device)

    devices: dict[str, list[str]] = {}
    unchecked: dict[str, str] = {}
    unused: dict[str, str] = {}
    for arch in dict.fromkeys(instance.arch for instance in instances):
        named = f"{device}:{arch}" if device in ON_CPU else device
        try:
            names = [named] if named else default_devices(arch)
        except InputError as error:
            unchecked[arch] = str(error)
            continue
        obstacles = {}
        for name in names:
            try:
                devices[arch] = [*devices.get(arch, ()), open_for(arch, name)]
            except InputError as error:
                obstacles[name] = str(error)
        if arch in devices:
            unused |= obstacles
        else:
            unchecked[arch] = "\n".join(dict.fromkeys(obstacles.values()))
    if not devices:
        raise InputError("\n".join(dict.fromkeys(unchecked.values())))
    return _Placement(devices, unchecked, unused)
