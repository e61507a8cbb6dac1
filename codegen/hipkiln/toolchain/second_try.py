"""Under `--toolchain auto`, the bundled clang tries each instance that hipcc compiled badly."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hipkiln.errors import BuildError
from hipkiln.ops.base import Instance
from hipkiln.toolchain import metadata
from hipkiln.toolchain.runner import Report
from hipkiln.toolchain.steps import Step


class _Outcome(NamedTuple):
    """How a compiler did. Of two outcomes, the one that compares as less is the better."""

    refused: bool = False
    spills: int = 0

    def __str__(self) -> str:
        if self.refused:
            return "was refused by the gate or the assembler"
        return f"spills {self.spills} register{'s' * (self.spills != 1)}"


def take_over(
    firsts: Mapping[str, Step],
    seconds: Mapping[Instance, Step],
    run: Callable[[Sequence[Step]], Report],
    work: Path,
    report: Report,
) -> dict[Instance, str]:
    """The instances whose second step did better, with what was wrong with the first.

    The first steps have run. Their `report` gains the second ones, and what neither could build.
    """
    outcomes = {each: _outcome(each, firsts[each.name], work) for each in seconds}
    poor = {each: outcome for each, outcome in outcomes.items() if outcome != _Outcome()}
    again = run([seconds[each] for each in poor]) if poor else Report()
    taken = {}
    for instance, outcome in poor.items():
        name = instance.name
        if _outcome(instance, seconds[instance], work) < outcome:
            taken[instance] = str(outcome)
            if name in again.printed:
                report.printed[name] = again.printed[name]
        elif outcome.refused:
            (work / firsts[name].output).unlink()  # So that the next build tries it again.
            refusal = (work / firsts[name].by_products[1]).read_text(errors="replace")
            second = again.printed.get(name, again.ninja_printed)
            report.printed[name] = f"{refusal}The bundled clang did no better:\n{second}"
            report.failed.append(name)
    return taken


def _outcome(instance: Instance, step: Step, work: Path) -> _Outcome:
    try:
        kernels = metadata.read(instance.arch, (work / step.output).read_bytes(), b"")
    except (FileNotFoundError, BuildError):  # A step that was refused leaves an empty output.
        return _Outcome(refused=True)
    return _Outcome(spills=max((kernel.spills for kernel in kernels.values()), default=0))
