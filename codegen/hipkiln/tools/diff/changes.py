"""What differs between two sides: their instances, and where the standard shapes go."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import InputError
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.tools.diff.sides import Figures, Side, open_side
from hipkiln.tools.explain import explain

Status = Literal["added", "removed", "changed"]


@dataclass(frozen=True)
class Change:
    name: str
    status: Status
    old: Figures | None
    new: Figures | None


@dataclass(frozen=True)
class Reroute:
    """A standard shape that goes to another instance. None is no instance at all."""

    arch: str
    op: str
    shape: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Difference:
    compiled: bool  # If not, no change has figures.
    changes: list[Change]
    unchanged: int
    reroutes: list[Reroute]  # On the arches that both sides have.

    def to_json(self) -> dict[str, Any]:
        instances = [
            vars(each) | {"old": _named(each.old), "new": _named(each.new)} for each in self.changes
        ]
        return {
            "compiled": self.compiled,
            "instances": instances,
            "unchanged": self.unchanged,
            "shapes": [vars(each) for each in self.reroutes],
        }


def _named(figures: Figures | None) -> dict[str, Any] | None:
    return figures._asdict() if figures else None


def diff(old_folder: Path, new_folder: Path) -> Difference:
    old, new = open_side(old_folder), open_side(new_folder)
    if old.kind != new.kind:
        raise InputError(
            f"{old_folder} is a {old.kind}, and {new_folder} is a {new.kind}; compare two of a kind"
        )
    return Difference(
        compiled=old.kind == "library",
        changes=list(_changes(old, new)),
        unchanged=len(old.digests.items() & new.digests.items()),
        reroutes=list(_reroutes(old, new)),
    )


def _changes(old: Side, new: Side) -> Iterator[Change]:
    """In order of name, so that an instance with a new tile stands beside the one it replaces."""
    for name in sorted(old.digests | new.digests):
        if name not in old.digests:
            yield Change(name, "added", None, new.figures(name))
        elif name not in new.digests:
            yield Change(name, "removed", old.figures(name), None)
        elif old.digests[name] != new.digests[name]:
            yield Change(name, "changed", old.figures(name), new.figures(name))


def _reroutes(old: Side, new: Side) -> Iterator[Reroute]:
    for arch in map(find_arch, sorted(old.arches & new.arches)):
        dispatchers = [side.dispatcher(arch.name) for side in (old, new)]
        for op in OPS:
            for suite in import_module(f"hipkiln.ops.{op}.workloads").SUITES.values():
                for shape, problem in suite.items():
                    before, after = (_route(each, problem, arch) for each in dispatchers)
                    if before != after:
                        yield Reroute(arch.name, op, shape, before, after)


def _route(dispatcher: Dispatcher, problem: Problem, arch: Arch) -> str | None:
    try:
        planned = explain(dispatcher, problem, arch).planned
    except InputError:  # The arch lacks the dtype, or the dispatcher is older than the op.
        return None
    return planned.launches[0].instance if planned else None
