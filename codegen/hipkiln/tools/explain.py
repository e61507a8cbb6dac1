"""Asks a dispatcher what it makes of a problem. Needs no GPU and no compiled kernel."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem
from hipkiln.runtime.dispatcher import Dispatcher, Explanation
from hipkiln.toolchain import build_dispatcher
from hipkiln.tools.trial import arguments


def dispatcher_for(instances: Sequence[Instance], folder: Path) -> Dispatcher:
    return Dispatcher(build_dispatcher(instances, folder), (folder / "hipkiln.h").read_text())


def explain(
    dispatcher: Dispatcher, problem: Problem, arch: Arch, compute_units: int | None = None
) -> Explanation:
    describe = getattr(import_module(f"hipkiln.runtime.{problem.op}"), f"{problem.op}_fields")
    fields = describe(**arguments(problem, arch, filled=False))
    return dispatcher.explain(problem.op, arch.name, compute_units or arch.compute_units, fields)
