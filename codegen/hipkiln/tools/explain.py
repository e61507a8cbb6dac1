"""Asks a dispatcher what it makes of a problem. Needs no GPU and no compiled kernel."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.matrix.tables import UNTUNED, Tuning
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem
from hipkiln.runtime.dispatcher import Dispatcher, Explanation
from hipkiln.runtime.structs import Fields
from hipkiln.toolchain import build_dispatcher
from hipkiln.tools.trial import arguments


def dispatcher_for(
    instances: Sequence[Instance], folder: Path, tuning: Tuning = UNTUNED
) -> Dispatcher:
    file = build_dispatcher(instances, folder, tuning)
    return Dispatcher(file, (folder / "hipkiln.h").read_text())


def fields_of(problem: Problem, arch: Arch) -> Fields:
    describe = getattr(import_module(f"hipkiln.runtime.{problem.op}"), f"{problem.op}_fields")
    fields: Fields = describe(**arguments(problem, arch, filled=False))
    return fields


def explain(
    dispatcher: Dispatcher,
    problem: Problem,
    arch: Arch,
    compute_units: int | None = None,
    product: str = "",
) -> Explanation:
    units = compute_units or arch.compute_units
    return dispatcher.explain(problem.op, arch.name, units, fields_of(problem, arch), product)
