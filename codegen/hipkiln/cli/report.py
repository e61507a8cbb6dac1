"""`hipkiln report`"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipkiln.arches import ARCHES, without_kernels
from hipkiln.cli._devices import is_gpu
from hipkiln.cli._options import (
    device_option,
    filter_option,
    sets_option,
    soak_option,
    timeout_option,
)
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._verdicts import print_failures, summary, totals
from hipkiln.errors import HipkilnError, InputError

if TYPE_CHECKING:
    from hipkiln.library.manifest import Manifest
    from hipkiln.matrix import Selection
    from hipkiln.ops.problem import Problem
    from hipkiln.runtime.drivers.base import Device
    from hipkiln.tools.report.file import ReportFile

_BUILD_FACTS = ("name", "compiler", "vector_registers", "lds_bytes", "spills", "mends")


@click.command("report")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="hipkiln-report.json",
    metavar="FILE",
    help="Write the report to this file.  [default: hipkiln-report.json]",
)
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@device_option("The GPU to use, such as hip:0 or cuda:0. The default is the first.")
@sets_option("Check this set of the shipped matrix instead of `default`.")
@filter_option
@click.option(
    "--bench",
    "shapes",
    multiple=True,
    default=["standard"],
    metavar="NAME",
    help="Time this suite or shape from `hipkiln bench --list`. Repeatable.  [default: standard]",
)
@soak_option
@timeout_option
def command(
    output: Path,
    force: bool,
    device_name: str | None,
    sets: tuple[str, ...],
    filters: tuple[str, ...],
    shapes: tuple[str, ...],
    soak_runs: int,
    timeout_s: int,
) -> None:
    """Build, check and time the kernels on your GPU, and write a report.

    A kernel that crashes or hangs is named, and the rest go on. The file is written after every
    step, and holds no folder, host or user name. Nothing is sent anywhere. The exit status is 1 if
    anything failed.

    \b
    Example:
      hipkiln report
      hipkiln report --set quickstart --bench prefill
    """
    from hipkiln.matrix.selection import SHIPPED, select
    from hipkiln.runtime.drivers import open_driver
    from hipkiln.tools import machine
    from hipkiln.tools.bench.suites import named
    from hipkiln.tools.report.file import ReportFile

    report, problems = ReportFile(output, force), named(shapes)
    # Mistakes in the options come to light before the file is touched.
    gpu = open_driver(device_name).device if device_name else _first_gpu()
    if gpu and not is_gpu(str(gpu)):
        raise InputError(f"a report needs a GPU; to check a library on {gpu}, use `hipkiln verify`")
    if not gpu and not machine.start_failures():
        raise InputError(f"{_why_not(gpu)}; without one, `hipkiln verify` checks a library")
    selection = select(SHIPPED, sets, [gpu.arch], filters) if gpu and gpu.arch in ARCHES else None

    report.save(versions=machine.versions(), machine=machine.examine())
    passed = False
    try:
        if not gpu or not selection:
            raise HipkilnError(_why_not(gpu))
        report.save(device=asdict(gpu))
        click.echo(f"{gpu}: {gpu.product}, {gpu.arch}, {gpu.compute_units} CUs")
        choices = [*(f"--set={each}" for each in sets), *(f"--filter={each}" for each in filters)]
        folder, manifest = _build(report, selection, gpu, choices)
        verified = _verify(report, folder, manifest, str(gpu), soak_runs, timeout_s)
        passed = _time(report, folder, str(gpu), problems, timeout_s) and verified
        report.save(finished=True)
    except (HipkilnError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        report.save(problem=str(error))
    finally:
        click.echo(f"wrote {output}: please read it, and send it to hipkiln's maintainers")
    if not passed:
        raise click.exceptions.Exit(1)


def _first_gpu() -> "Device | None":
    from hipkiln.runtime.drivers import gpus, rank

    return min(gpus(), key=lambda gpu: rank(gpu, ARCHES), default=None)


def _why_not(gpu: "Device | None") -> str:
    from hipkiln.tools.machine import absences

    if gpu:
        return without_kernels(gpu.arch)
    return f"found no GPU ({'; '.join(f'{kind}: {why}' for kind, why in absences().items())})"


def _build(
    report: "ReportFile", selection: "Selection", gpu: "Device", choices: Sequence[str]
) -> tuple[Path, "Manifest"]:
    from hipkiln.library.cache import kept_entry, mended
    from hipkiln.toolchain import build
    from hipkiln.tools.report.file import LIBRARY

    folder = report.library = kept_entry("report", gpu.arch)
    again = shlex.join(["hipkiln", "build", *choices, f"--arch={gpu.arch}", "-o", LIBRARY])
    report.save(build={"command": again})
    click.echo(f"building {len(selection.instances)} instances in {folder}")
    with progress_bar("compiling") as progress:
        result = mended(
            lambda: build(selection.instances, folder, tuning=selection.tuning, progress=progress),
            folder,
        )
    built = [{key: asdict(each)[key] for key in _BUILD_FACTS} for each in result.manifest.instances]
    remarks = {"warnings": result.warnings, "taken_over": result.taken_over}
    report.save(build={"command": again, **remarks, "instances": built})
    return folder, result.manifest


def _verify(
    report: "ReportFile",
    folder: Path,
    manifest: "Manifest",
    device: str,
    soak_runs: int,
    timeout_s: int,
) -> bool:
    from hipkiln.tools.verify import verify

    placed, verdicts = [(each, device) for each in manifest.instances], []
    with progress_bar("verifying") as progress:
        for verdict in verify(folder, manifest, placed, soak_runs=soak_runs, timeout_s=timeout_s):
            verdicts.append(verdict)
            progress(len(verdicts), len(placed))
            print_failures(verdict)
            failures = [
                {"instance": each.instance, **asdict(failure)}
                for each in verdicts
                for failure in each.failures
            ]
            report.save(verify=totals(device, verdicts) | {"failures": failures})
    click.echo(summary(device, verdicts))
    return not any(verdict.failures for verdict in verdicts)


def _time(
    report: "ReportFile",
    folder: Path,
    device: str,
    problems: Mapping[str, "Problem"],
    timeout_s: int,
) -> bool:
    from hipkiln.tools.bench import output
    from hipkiln.tools.bench.results import Measurement
    from hipkiln.tools.report.timing import Crash, time_all

    measurements: list[Measurement] = []
    crashes: list[Crash] = []
    try:
        for result in time_all(folder, device, problems, timeout_s):
            if isinstance(result, Crash):
                crashes.append(result)
                who = " + ".join(result.kernels) or result.contender or "the benchmark"
                click.echo(
                    f"FAILED {who}, on {result.shape}\n{result.reason}\n  {result.command}\n"
                )
            else:
                head = [] if measurements else [output.TABLE_HEAD]
                click.echo("\n".join([*head, *output.table_rows(result)]))
                measurements.append(result)
            shapes = [
                {"name": each.name, "timings": list(map(each.figures, each.timings))}
                for each in measurements
            ]
            timing = {
                "summary": output.summary(measurements),
                "crashes": list(map(asdict, crashes)),
            }
            report.save(timing=timing | {"shapes": shapes})
    except InputError as error:
        click.echo(f"skipped the timing: {error}")
        report.save(timing=report.facts.get("timing", {}) | {"skipped": str(error)})
    else:
        click.echo(output.summary(measurements))
    wrong = any(timing.wrong for each in measurements for timing in each.timings)
    return not wrong and all(crash.is_peer for crash in crashes)
