"""What differs between two sides: their instances, and where the standard shapes go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import InputError
from hipkiln.ops.problem import Problem
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.tools.bench.suites import suites_of_ops
from hipkiln.tools.diff.replacements import replacements
from hipkiln.tools.diff.sides import Figures, Side, open_side
from hipkiln.tools.explain import explain

# A replaced instance has other sizes or another pipeline. A renamed one has the same code.
Status = Literal["added", "removed", "replaced", "renamed", "changed"]

_NOTABLE_GROWTH = 1.02  # Of the instructions for the same work.
_NOTABLE_LOSS = 3  # Points of the modelled busy share. Mere reordering moves it by one or two.


@dataclass(frozen=True)
class Change:
    name: str
    status: Status
    old: Figures | None
    new: Figures | None
    old_name: str | None = None  # If it was replaced or renamed.

    @property
    def worse(self) -> list[str]:
        """The figures that moved the wrong way. More registers or LDS cost only through these."""
        old, new = self.old, self.new
        if not (old and new):
            return ["spills"] if new and new.spills else []
        before, after = old.non_matrix_per_mflop, new.non_matrix_per_mflop
        was_busy, is_busy = old.modelled_busy_percent, new.modelled_busy_percent
        verdicts = {
            "spills": new.spills > old.spills,
            "waves_per_simd": new.waves_per_simd < old.waves_per_simd,
            "non_matrix_per_mflop": before and after and after > before * _NOTABLE_GROWTH,
            "modelled_busy_percent": was_busy and is_busy and was_busy - is_busy >= _NOTABLE_LOSS,
        }
        return [field for field, is_worse in verdicts.items() if is_worse]

    def halves(self) -> list["Change"]:
        """A change of name, as one instance removed and one added."""
        if not self.old_name:
            return [self]
        return [
            Change(self.old_name, "removed", self.old, None),
            Change(self.name, "added", None, self.new),
        ]

    def to_json(self) -> dict[str, Any]:
        figures = {"old": _named(self.old), "new": _named(self.new)}
        return {"name": self.name, "status": self.status, **figures}


@dataclass(frozen=True)
class Reroute:
    """A standard shape that goes to another instance. None is no instance at all."""

    arch: str
    op: str
    shape: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Edit:
    """A change to the arguments, the score or the mask of a variant."""

    variant: str
    key: str
    old: str
    new: str


@dataclass(frozen=True)
class Difference:
    compiled: bool  # If not, no change has figures.
    changes: list[Change]
    unchanged: int
    reroutes: list[Reroute]  # On the arches that both sides have.
    edits: Sequence[Edit] = ()

    @property
    def unexplained_reroutes(self) -> list[Reroute]:
        """Without those that only follow an instance to the one that stands in for it."""
        followed = {(each.old_name, each.name) for each in self.changes if each.old_name}
        return [each for each in self.reroutes if (each.old, each.new) not in followed]

    def to_json(self) -> dict[str, Any]:
        halves = sorted((h for each in self.changes for h in each.halves()), key=lambda h: h.name)
        return {
            "compiled": self.compiled,
            "instances": [each.to_json() for each in halves],
            "pairs": [
                each.to_json() | {"old_name": each.old_name}
                for each in self.changes
                if each.old_name
            ],
            "worse": {each.name: each.worse for each in self.changes if each.worse},
            "unchanged": self.unchanged,
            "shapes": [vars(each) for each in self.reroutes],
            "variants": [vars(each) for each in self.edits],
        }


def _named(figures: Figures | None) -> dict[str, Any] | None:
    return figures._asdict() if figures else None


def diff(old_folder: Path, new_folder: Path) -> Difference:
    old, new = open_side(old_folder), open_side(new_folder)
    if old.kind != new.kind:
        raise InputError(
            f"{old_folder} is a {old.kind}, and {new_folder} is a {new.kind}; "
            "compare two libraries, or two generated folders"
        )
    return Difference(
        compiled=old.kind == "library",
        changes=list(_changes(old, new)),
        unchanged=len(old.digests.items() & new.digests.items()),
        reroutes=list(_reroutes(old, new)),
        edits=list(_edits(old, new)),
    )


def _changes(old: Side, new: Side) -> Iterator[Change]:
    removed, added = old.digests.keys() - new.digests, new.digests.keys() - old.digests
    renamed = _renames(old, new, removed, added)
    before = renamed | replacements(removed - set(renamed.values()), added - renamed.keys())
    for name in sorted((old.digests | new.digests).keys() - before.values()):
        if old_name := before.get(name):
            status: Status = "renamed" if name in renamed else "replaced"
            yield Change(name, status, old.figures(old_name), new.figures(name), old_name)
        elif name in added:
            yield Change(name, "added", None, new.figures(name))
        elif name in removed:
            yield Change(name, "removed", old.figures(name), None)
        elif old.digests[name] != new.digests[name]:
            yield Change(name, "changed", old.figures(name), new.figures(name))


def _edits(old: Side, new: Side) -> Iterator[Edit]:
    for name in sorted(old.variants.keys() & new.variants.keys()):
        for key, field in (("arguments", "takes"), ("score", "score"), ("mask", "mask")):
            before, after = (getattr(side.variants[name], field) for side in (old, new))
            if before != after:
                yield Edit(name, key, before, after)


def _renames(old: Side, new: Side, removed: set[str], added: set[str]) -> dict[str, str]:
    """By new name, the old one of the same code."""
    by_code = {old.nameless_digest(name): name for name in sorted(removed)}
    codes = {name: new.nameless_digest(name) for name in sorted(added)}
    return {name: by_code.pop(code) for name, code in codes.items() if code in by_code}


def _reroutes(old: Side, new: Side) -> Iterator[Reroute]:
    for arch in map(find_arch, sorted(old.arches & new.arches)):
        dispatchers = [side.dispatcher(arch.name) for side in (old, new)]
        for suite in suites_of_ops().values():
            for shape, problem in suite.items():
                before, after = (_route(each, problem, arch) for each in dispatchers)
                if before != after:
                    yield Reroute(arch.name, problem.op, shape, before, after)


def _route(dispatcher: Dispatcher, problem: Problem, arch: Arch) -> str | None:
    try:
        planned = explain(dispatcher, problem, arch).planned
    except InputError:  # The arch lacks the dtype, or the dispatcher is older than the op.
        return None
    return planned.launches[0].instance if planned else None
