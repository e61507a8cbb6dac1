"""`hipkiln run`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hipkiln.cli._devices import default_device, evidence, is_gpu
from hipkiln.cli._options import SOAK_RUNS, device_option, json_option, library_option
from hipkiln.cli._problems import per_op
from hipkiln.errors import InputError
from hipkiln.ops.problem import Problem

if TYPE_CHECKING:
    from hipkiln.runtime.library import Library


@per_op("run")
@library_option
@device_option(
    "Where to run: hip:0, cuda:0, emulator:ARCH or simulator:ARCH. The default is a GPU that the "
    "library was built for, or else the emulator."
)
@click.option(
    "--soak",
    "soak_runs",
    type=SOAK_RUNS,
    default=0,
    metavar="N",
    help="Skip the float64 check, and check that N runs on a GPU give the same bits.",
)
@json_option
def command(
    problem: Problem, folder: Path, device_name: str | None, soak_runs: int, as_json: bool
) -> None:
    """Run one problem and check it against float64.

    The inputs are random. The exit status is 1 if the result is wrong.

    \b
    Example:
      hipkiln run attention --library lib --seqlen-q 300 --causal
      hipkiln run gemm --library lib --m 16 --n 512 --k 1024
    """
    from hipkiln.library.installed import manifests
    from hipkiln.runtime.loading import load

    arches = [arch for manifest in manifests(folder).values() for arch in manifest.arches]
    library = load(folder, device_name or default_device(arches))
    result = _soak(library, problem, soak_runs) if soak_runs else _attempt(library, problem)
    device, where = library.device, str(library.device)
    if as_json:
        report = {"device": where, "arch": device.arch, "evidence": evidence(where)}
        click.echo(json.dumps(report | result.facts | {"passed": result.passed}, indent=2))
    else:
        product = f", {device.product}" if is_gpu(where) else ""
        click.echo(f"device: {where}{product} ({evidence(where)})")
        for line in result.lines:
            click.echo(line)
    if not result.passed:
        raise click.exceptions.Exit(1)


class _Result(NamedTuple):
    passed: bool
    lines: list[str]
    facts: dict[str, Any]  # What --json prints in place of the lines.


def _attempt(library: "Library", problem: Problem) -> _Result:
    from hipkiln.tools.trial import attempt

    outcome = attempt(library, problem)
    lines = [*(f"kernel: {kernel}" for kernel in outcome.kernels), *map(str, outcome.comparisons)]
    errors = {each.name: each.largest_error for each in outcome.comparisons}
    return _Result(outcome.passed, lines, {"kernels": outcome.kernels, "errors": errors})


def _soak(library: "Library", problem: Problem, runs: int) -> _Result:
    from hipkiln.tools.soak import build_kernels, soak

    if not is_gpu(str(library.device)):
        raise InputError(f"--soak needs a GPU, and the device is {library.device}")
    fault = soak(library, problem, runs, build_kernels(library.device.arch))
    line = f"WRONG. {fault}" if fault else f"{runs} runs gave the same bits"
    return _Result(not fault, [line], {"fault": fault or None})
