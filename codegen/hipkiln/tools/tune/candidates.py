"""What is worth timing for a problem. The dispatcher says what serves it, so this needs no GPU."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hipkiln.arches import find_arch
from hipkiln.errors import InputError, UnsupportedError
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.ops.parts import Tuner
from hipkiln.ops.problem import Problem
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers.base import Device
from hipkiln.runtime.plan_reader import Planned
from hipkiln.tools.explain import fields_of

_SPLITS = (2, 3, 4, 6, 8, 16, 32)
_MOST_WORKGROUPS_PER_CU = 4  # More splits than make this many only add to the merge.
_MOST_SPLITS = 256


class Candidate(NamedTuple):
    instances: tuple[Instance, ...]  # Several: the plan of the heuristics, which is not forced.
    splits: int | None = None  # None: the instance takes no count, and may split by itself.

    @property
    def forced(self) -> Instance | None:
        return self.instances[0] if len(self.instances) == 1 else None

    @property
    def label(self) -> str:
        if not self.forced:
            return "the heuristics"
        if self.splits in (None, 1):
            return self.forced.name
        return f"{self.forced.name} in {self.splits} splits"

    @property
    def keywords(self) -> dict[str, Any]:
        if not self.forced:
            return {}
        return {"instance": self.forced.name, _tuner(self.forced.op).SPLITS: self.splits}


def unforced(problem: Problem) -> Problem:
    """The problem without a forced instance or split count, and without its seed."""
    defaults: dict[str, Any] = {"instance": None, "seed": 0, _tuner(problem.op).SPLITS: None}
    return replace(problem, **defaults)


def candidates(
    dispatcher: Dispatcher, device: Device, instances: Sequence[Instance], problem: Problem
) -> list[Candidate]:
    """The heuristics' choice first. Raises UnsupportedError if no instance serves the problem."""
    if problem.why_not_tuned:
        raise UnsupportedError(f"there is nothing to tune: {problem.why_not_tuned}")
    tuner, fields = _tuner(problem.op), fields_of(problem, find_arch(device.arch))

    def plan(**more: Any) -> Planned:
        return dispatcher.plan(problem.op, device.arch, device.compute_units, fields | more)

    def workgroups(instance: Instance, splits: int) -> int:
        """0 if it does not serve."""
        try:
            launches = plan(instance=instance.name, **{tuner.SPLITS: splits}).launches
        except UnsupportedError:
            return 0
        if not launches:
            raise InputError(f"there is nothing to time in `{' '.join(problem.flags)}`")
        return launches[0].grid[0]

    serving = [each for each in instances if each.op == problem.op and workgroups(each, 1)]
    try:
        chosen = {launch.instance for launch in plan().launches}
    except UnsupportedError:
        if not serving:
            raise
        chosen = set()
    own = Candidate(tuple(each for each in instances if each.name in chosen))
    found = [own] if len(own.instances) > 1 else []
    for instance in sorted(_tightest(serving), key=lambda each: each is not own.forced):
        if not (tuner.keeps_splits(problem) and workgroups(instance, 2)):
            found.append(Candidate((instance,)))
            continue
        unsplit = workgroups(instance, 1)
        chosen_count = max(1, workgroups(instance, 0) // unsplit)  # 0 lets the heuristics choose.
        counts = {1, chosen_count, *_counts(unsplit, device.compute_units)}
        found += [Candidate((instance,), n) for n in sorted(counts) if workgroups(instance, n)]
    return found


def _tightest(instances: Sequence[Instance]) -> Iterable[Instance]:
    """Of each series, those of its smallest size: the others only pad more."""
    smallest: dict[Any, Any] = {}
    keys = [(_tuner(i.op).series(i), _tuner(i.op).size(i)) for i in instances]
    for series, size in keys:
        smallest[series] = min(size, smallest.get(series, size))
    return (
        i for i, (series, size) in zip(instances, keys, strict=True) if size == smallest[series]
    )


def _counts(unsplit: int, compute_units: int) -> set[int]:
    """Some round split counts, and those that just fill the device."""
    filling = [n * compute_units // unsplit for n in range(1, _MOST_WORKGROUPS_PER_CU + 1)]
    return {n for n in (*_SPLITS, *filling) if 1 <= n <= min(filling[-1], _MOST_SPLITS)}


def _tuner(op: str) -> Tuner[Any, Any]:
    return OPS[op].need_tuner()
