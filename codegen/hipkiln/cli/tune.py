"""`hipkiln tune`"""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from hipkiln.cli._options import TemplatesOption
from hipkiln.cli._progress import progress_bar
from hipkiln.cli._workloads import naming, over_workloads
from hipkiln.errors import UnsupportedError
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem

if TYPE_CHECKING:
    from hipkiln.matrix.entries import Matrix
    from hipkiln.matrix.tables import Tuning
    from hipkiln.runtime.drivers.base import Device
    from hipkiln.tools.tune.candidates import Candidate
    from hipkiln.tools.tune.session import Result

_SETS = ("default", "training", "tuning")


def _tune(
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
    your own, start with `attention` or `gemm`.

    It times the candidate kernels, and writes the winners to a table for `build` to compile in.
    Problems that the table already has are skipped, so you can resume an interrupted run. The exit
    status is 1 if a result was wrong, or if a problem got no winner.

    \b
    Example:
      HIPKILN_LOG=calls.log python model.py
      hipkiln tune --log calls.log -o tuning/mine.jsonl
    """
    from hipkiln.matrix import SHIPPED, open_matrix, select
    from hipkiln.matrix.tables import UNTUNED, Tuning
    from hipkiln.tools.bench.device import timed_device
    from hipkiln.tools.tune import session, timer
    from hipkiln.tools.tune.candidates import unforced

    # A log may also hold calls that have nothing to tune. If it has no others, `unforced` says so.
    problems = {name: p for name, p in problems.items() if OPS[p.op].tuner} or problems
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

    if not sets and "tuning" not in matrix.sets:
        click.echo(
            f"note: {matrix.path} has no set `tuning`, so only its own instances compete; "
            f"for hipkiln's candidates, pass --matrix {shlex.quote(str(SHIPPED))}",
            err=True,
        )
    sets = sets or [name for name in _SETS if name in matrix.sets] or list(matrix.sets)
    selection = select(matrix_path, sets, [device.arch], filters, with_tables=False)
    tuning = UNTUNED
    if "default" in sets:  # The heuristics are timed as the user's build will have them.
        usual = [name for name in sets if name in ("default", "training")]
        built_set = select(matrix_path, usual, [device.arch], with_tables=False)
        others = selection.origins.keys() - built_set.origins.keys()
        tuning = Tuning(unranked=frozenset(others))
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
                    selection.origins,
                    tuning,
                    overlay,
                    jobs,
                    progress,
                )
            )
        for result in session.tune(served, candidates, table, built.time, built.compiler, again):
            passed &= _report(result)
    _advise(table.path, matrix)
    if not passed:
        raise click.exceptions.Exit(1)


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
    """Whether all went well."""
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


_FILE = click.Path(dir_okay=False, path_type=Path)

command = over_workloads(
    "tune",
    _tune,
    [
        click.Option(
            ["--matrix", "matrix_path"],
            type=_FILE,
            help="The matrix to read. The default is ./instances.yaml, or else the shipped one.",
        ),
        click.Option(
            ["--set", "sets"],
            multiple=True,
            metavar="NAME",
            help="Take the candidates from this set of the matrix, instead of from `default` and "
            "`tuning`. Repeatable.",
        ),
        click.Option(
            ["--filter", "filters"],
            multiple=True,
            metavar="GLOB",
            help="Time only the candidates whose names match a pattern. Repeatable.",
        ),
        click.Option(
            ["-o", "--output"],
            type=_FILE,
            metavar="TABLE",
            help="Add the results to this table. The default is tuning/PRODUCT.jsonl, named after "
            "the GPU.",
        ),
        click.Option(
            ["--device", "device_name"],
            envvar="HIPKILN_DEVICE",
            help="The GPU to use, such as hip:0 or cuda:0.",
        ),
        click.Option(
            ["-j", "--jobs"],
            type=click.IntRange(1, 4096),
            metavar="N",
            help="Run this many compilers at once. The default is one for each core.",
        ),
        click.Option(
            ["--again"], is_flag=True, help="Also time the problems that the table already has."
        ),
        TemplatesOption(),
    ],
)
