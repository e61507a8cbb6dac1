"""How `verify` and `report` print verdicts and sum them up."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from hipkiln.cli._devices import evidence, is_gpu

if TYPE_CHECKING:
    from hipkiln.tools.verify import Verdict


def print_failures(verdict: "Verdict") -> None:
    for failure in verdict.failures:
        click.echo(f"FAILED {verdict.instance}\n{failure.reason}\n  {failure.command}\n")


def totals(device: str, verdicts: Sequence["Verdict"]) -> dict[str, Any]:
    here = [verdict for verdict in verdicts if verdict.device == device]
    covered = [verdict.coverage for verdict in here if verdict.coverage]
    reached, total = sum(each.reached for each in covered), sum(each.total for each in covered)
    return {
        "device": device,
        "evidence": evidence(device),
        "instances": len(here),
        "passed": sum(verdict.cases_passed for verdict in here),
        "resumed": sum(verdict.resumed for verdict in here),
        "cases": sum(verdict.cases for verdict in here),
        "soak_runs": sum(verdict.soak_runs for verdict in here),
        "coverage": {"reached": reached, "total": total} if total else None,
    }


def summary(device: str, verdicts: Sequence["Verdict"]) -> str:
    t = totals(device, verdicts)
    line = "{device} ({evidence}): {passed} of {instances} instances passed, on {cases} cases"
    if is_gpu(device):
        line += " and {soak_runs} runs of the soak" if t["soak_runs"] else ", with NO soak"
    if t["resumed"]:
        line += "; {resumed} in an earlier run"
    if coverage := t["coverage"]:
        share = coverage["reached"] / coverage["total"]
        line += f"\n  the cases reached {share:.1%} of the instructions"
    if faulty := sum(verdict.gate_failed for verdict in verdicts if verdict.device == device):
        line += f"\nthe gate: FAILED for {faulty}, which an earlier hipkiln built"
    return line.format(**t)
