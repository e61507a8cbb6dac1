"""`hipkiln run`"""

import json
from pathlib import Path

import click

from hipkiln.cli._devices import DEVICE_HELP, default_device, evidence
from hipkiln.cli._libraries import LIBRARY_OPTION
from hipkiln.cli._problems import per_op
from hipkiln.ops.problem import Problem


def _run(problem: Problem, folder: Path, device: str | None, as_json: bool) -> None:
    """Run one problem and check it against float64.

    The inputs are random. Exits with status 1 if the result is wrong.

    \b
    Example:
      hipkiln run attention --library lib --seqlen-q 300 --causal
      hipkiln run gemm --library lib --m 16 --n 512 --k 1024
    """
    from hipkiln.installed import manifests
    from hipkiln.runtime.library import load
    from hipkiln.tools.trial import attempt

    arches = [arch for manifest in manifests(folder).values() for arch in manifest.arches]
    library = load(folder, device or default_device(arches))
    outcome = attempt(library, problem)
    where = str(library.device)
    if as_json:
        report = {
            "device": where,
            "arch": library.device.arch,
            "evidence": evidence(where),
            "kernels": outcome.kernels,
            "errors": {each.name: each.largest_error for each in outcome.comparisons},
            "passed": outcome.passed,
        }
        click.echo(json.dumps(report, indent=2))
    else:
        product = "" if library.device.kind == "emulator" else f", {library.device.product}"
        click.echo(f"device: {where}{product} ({evidence(where)})")
        for kernel in outcome.kernels:
            click.echo(f"kernel: {kernel}")
        for comparison in outcome.comparisons:
            click.echo(comparison)
    if not outcome.passed:
        raise click.exceptions.Exit(1)


command = per_op(
    "run",
    _run,
    [
        LIBRARY_OPTION,
        click.Option(["--device"], envvar="HIPKILN_DEVICE", help=DEVICE_HELP),
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
    ],
)
