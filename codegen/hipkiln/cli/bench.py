"""`hipkiln bench`"""

from collections.abc import Mapping
from pathlib import Path

import click

from hipkiln.cli._options import device_option, json_option, library_option
from hipkiln.cli._workloads import naming, over_workloads
from hipkiln.errors import InputError
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem


@over_workloads("bench")
@library_option
@device_option("The GPU to use, such as hip:0 or cuda:0.")
@click.option("--no-peers", is_flag=True, help="Time only hipkiln, and no other library.")
@click.option(
    "--rounds",
    type=click.IntRange(1, 10_000),
    default=9,
    metavar="N",
    help="Time each library this many times.  [default: 9]",
)
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.svg",
    help="Draw a chart of hipkiln's speed relative to the fastest other library.",
)
@json_option
def command(
    problems: Mapping[str, Problem],
    folder: Path,
    device_name: str | None,
    no_peers: bool,
    rounds: int,
    chart: Path | None,
    as_json: bool,
) -> None:
    """Time problems on a GPU, beside other libraries.

    NAMES are suites or single shapes from --list, and the default is `standard`. To time a shape of
    your own, start with an op, such as `attention` or `gemm`.

    The exit status is 1 if a result is wrong, or if the library can compute none of the problems.

    \b
    Example:
      hipkiln bench prefill decode-b64 --library lib --chart speed.svg
      hipkiln bench attention --heads 32 --seqlen-q 3000 --causal
    """
    from hipkiln.runtime.loading import load
    from hipkiln.tools.bench import output
    from hipkiln.tools.bench.device import check_timeable, check_torch_can_use

    if chart and (chart.suffix.lower() != ".svg" or not chart.parent.is_dir()):
        raise InputError(f"--chart needs an .svg file in a folder that exists, not {chart}")
    for problem in problems.values():
        OPS[problem.op].need_workloads()
    check_timeable(device_name)
    library = load(folder, device_name)
    check_torch_can_use(library.device)
    from hipkiln.tools.bench.measure import measure  # Only now: it imports torch.

    # With --json, the table goes to stderr, and shows the progress.
    click.echo(f"{library.device}: {library.device.product} (ran on hardware)", err=as_json)
    click.echo(output.TABLE_HEAD, err=as_json)
    measurements = []
    for name, problem in problems.items():
        with naming(name):
            measured = measure(library, name, problem, with_peers=not no_peers, rounds=rounds)
        measurements.append(measured)
        click.echo("\n".join(output.table_rows(measured)), err=as_json)
    click.echo(output.summary(measurements), err=as_json)
    if as_json:
        click.echo(output.as_json(library.device, measurements))
    if chart:
        chart.write_text(output.as_svg(library.device, measurements), encoding="utf-8")
    ours = [timing for each in measurements for timing in each.timings if not timing.is_peer]
    if any(timing.wrong for timing in ours) or not any(timing.samples_us for timing in ours):
        raise click.exceptions.Exit(1)
