"""The gate that all AMD machine code passes before it is assembled: see docs/gate.md.

A build starts a process for each listing, so this package imports as little as it can.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hipkiln.machine_code.gate.checks import UNKNOWN, faults_in
from hipkiln.machine_code.gate.mends import mend, mends_in
from hipkiln.machine_code.gate.paths import Fault
from hipkiln.machine_code.gate.rules import RULES

if TYPE_CHECKING:
    from pathlib import Path

    from hipkiln.library.manifest import BuiltInstance

__all__ = ["RULES", "UNKNOWN", "Fault", "describe", "faults_in", "faults_of", "mend", "mends_in"]

_MOST_SHOWN = 10


def describe(file: object, faults: Sequence[Fault]) -> list[str]:
    """A line for each of the first few."""
    lines = [f"{file}:{fault}" for fault in faults[:_MOST_SHOWN]]
    if len(faults) > _MOST_SHOWN:
        lines.append(f"{file}: and {len(faults) - _MOST_SHOWN} more")
    return lines


def faults_of(folder: "Path", instance: "BuiltInstance") -> list[Fault]:
    """Those in a library's listing, by today's rules. PTX is not machine code, and has none."""
    from hipkiln.arches import find_arch

    rules = find_arch(instance.arch).gate_rules
    return faults_in(instance.listing.read(folder).decode(), RULES[rules]) if rules else []
