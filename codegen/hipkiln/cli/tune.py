"""`hipkiln tune`"""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from hipkiln.cli._options import (
    device_option,
    jobs_option,
    matrix_option,
    sets_option,
    templates_option,
)
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._workloads import naming, over_workloads
from hipkiln.errors import UnsupportedError
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem

if TYPE_CHECKING:
    from hipkiln.matrix import Selection
    from hipkiln.matrix.entries import Matrix
    from hipkiln.matrix.tables import Tuning
    from hipkiln.runtime.drivers.base import Device
    from hipkiln.tools.tune.candidates import Candidate
    from hipkiln.tools.tune.session import Result

_BUILT_SETS = ("default", "training")  # Those that a user builds, and the heuristics rank.
_CANDIDATE_SETS = (*_BUILT_SETS, "tuning")


@over_workloads("tune")
@matrix_option
@sets_option(
    "Take the candidates from this set of the matrix, instead of from `default`, `training` and "
    "`tuning`."
)
@click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="GLOB",
    help="Time only the candidates whose names match a pattern. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="TABLE",
    help="Add the results to this table. The default is tuning/PRODUCT.jsonl, named after the GPU.",
)
@device_option("The GPU to use, such as hip:0 or cuda:0.")
@jobs_option
@click.option("--again", is_flag=True, help="Also time the problems that the table already has.")
@templates_option
def command(
    problems: Mapping[str, Problem],
    matrix_path: Path | None,
    sets: Sequence[str],
    filters: Sequence[str],
    output: Path | None,
    device_name: str | None,
    jobs: int | None,
    again: bool,
    overlay: Mapping[str, str],
) -> None:
    """Record the fastest instance for each problem, on this GPU.

    NAMES are suites or single shapes from --list, and the default is `standard`. To tune a shape of
    your own, start with an op, such as `attention` or `gemm`.

    It times the candidate kernels, and writes the winners to a table for `build` to compile in.
    Problems that the table already has are skipped, so you can resume an interrupted run. The exit
    status is 1 if a result was wrong, or if a problem got no winner.

    \b
    Example:
      HIPKILN_LOG=calls.log python model.py
      hipkiln tune --log calls.log -o tuning/mine.jsonl
    """
    from hipkiln.matrix import open_matrix
    from hipkiln.tools.bench.device import timed_device
    from hipkiln.tools.tune import session, timer
    from hipkiln.tools.tune.candidates import unforced

    # A log may also hold calls that have nothing to tune. If it has no others, `unforced` says so.
    problems = {name: p for name, p in problems.items() if OPS[p.op].tuner} or problems
    # Problems that differ only in what they force are tuned once.
    names = {unforced(problem): name for name, problem in problems.items()}
    problems = {name: problem for problem, name in names.items()}
    matrix = open_matrix(matrix_path)
    device = timed_device(device_name, [arch.name for arch in matrix.arches])
    table = session.Table(output or _default_table(device), device)
    click.echo(f"{device}: {device.product} (ran on hardware)")
    settled = set() if again else table.settled()
    if done := sum(session.flags_of(problem) in settled for problem in problems.values()):
        click.echo(f"{table.path} has {done} of {len(problems)} problems; --again times them anew")
    if done == len(problems):
        return

    selection, tuning = _select(matrix, matrix_path, sets, device.arch, filters)
    candidates = _candidates(problems, selection.instances, tuning, device)
    served = {name: problems[name] for name in candidates}
    needed = {i.name: i for each in candidates.values() for c in each for i in c.instances}
    click.echo(f"building {len(needed)} candidates")
    passed = len(served) == len(problems)
    with ExitStack() as stack:
        with progress_bar("compiling") as progress:
            built = stack.enter_context(
                timer.built(
                    list(needed.values()),
                    device,
                    tuning=tuning,
                    overlay=overlay,
                    origins=selection.origins,
                    jobs=jobs,
                    progress=progress,
                )
            )
        for result in session.tune(served, candidates, table, built.time, built.compiler, again):
            passed &= _report(result)
    _advise(table.path, matrix)
    if not passed:
        raise click.exceptions.Exit(1)


def _select(
    matrix: "Matrix", path: Path | None, sets: Sequence[str], arch: str, filters: Sequence[str]
) -> tuple["Selection", "Tuning"]:
    """The instances that may compete, and which of them the heuristics must not rank."""
    from hipkiln.matrix import SHIPPED, select
    from hipkiln.matrix.tables import UNTUNED, Tuning

    if not sets and "tuning" not in matrix.sets:
        click.echo(
            f"note: {matrix.path} has no set `tuning`, so only its own instances compete; "
            f"for hipkiln's candidates, pass --matrix {shlex.quote(str(SHIPPED))}",
            err=True,
        )
    sets = sets or [name for name in _CANDIDATE_SETS if name in matrix.sets] or list(matrix.sets)
    selection = select(path, sets, [arch], filters, with_tables=False)
    if "default" not in sets:
        return selection, UNTUNED
    # The heuristics are timed as the user's build will have them.
    built = select(path, [name for name in sets if name in _BUILT_SETS], [arch], with_tables=False)
    return selection, Tuning(unranked=frozenset(selection.origins.keys() - built.origins.keys()))


def _default_table(device: "Device") -> Path:
    words = re.findall(r"[a-z0-9]+", device.product.lower()) or [device.arch]
    return Path("tuning", "-".join(words) + ".jsonl")


def _candidates(
    problems: Mapping[str, Problem],
    instances: Sequence[Instance],
    tuning: "Tuning",
    device: "Device",
) -> dict[str, list["Candidate"]]:
    """Of the problems that some instance serves. If there is none, that is an error."""
    from hipkiln.tools.explain import dispatcher_for
    from hipkiln.tools.tune.candidates import candidates

    with TemporaryDirectory() as temporary:
        dispatcher = dispatcher_for(instances, Path(temporary), tuning)
    found = {}
    for name, problem in problems.items():
        try:
            with naming(name):
                found[name] = candidates(dispatcher, device, instances, problem)
        except UnsupportedError as error:
            click.echo(f"warning: skipping {error}", err=True)
    if not found:
        raise UnsupportedError("the candidates serve none of these problems")
    return found


def _report(result: "Result") -> bool:
    """Prints it, and returns whether it has a winner and no wrong result."""
    wrong = [timing for timing in result.timings if timing.wrong]
    for timing in wrong:
        click.echo(f"WRONG: {timing.contender}, for {result.name}: {timing.refusal}", err=True)
    best = result.winner
    outcome = f"{best.median_us:.1f} µs by {best.contender}" if best else "no usable candidate"
    timed = sum(bool(timing.samples_us) for timing in result.timings)
    click.echo(f"{result.name}: {outcome}, of {timed} timed; {result.remaining} to go")
    return bool(best) and not wrong


def _advise(table: Path, matrix: "Matrix") -> None:
    if table.resolve() in [each.resolve() for each in matrix.tables]:
        click.echo(f"wrote {table}; build again to use it")
    else:
        click.echo(f"wrote {table}; to use it, add it to your matrix's `tables` and build again")
