"""The data with which the dispatcher finds an op's rows: see dispatch/table.h and tuning.h."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hipkiln.arches import ARCHES
from hipkiln.matrix.tables import UNTUNED, Finding, Tuning
from hipkiln.ops.base import Instance, Op

_LARGEST_KIND, _LARGEST_SIZE = 2**31 - 1, 2**60


class Group(NamedTuple):
    """A `row_group`: the rows to rank of one series and size."""

    rows: list[int]
    first: int
    next_series: int


class Index(NamedTuple):
    rows: dict[str, int]  # By name.
    groups: list[Group]
    first_groups: list[int]  # Of each arch, and then their end.


class Shape(NamedTuple):
    """A `tuned_shape`."""

    kind: list[int]
    sizes: list[int]
    problem: str  # Escaped for a C string.
    instance: str
    splits: int


class Table(NamedTuple):
    """A `tuning_table`."""

    product: str  # Escaped for a C string.
    arch: str
    compute_units: int
    shapes: list[Shape]


def index(op: Op, instances: Sequence[Instance], tuned: Tuning = UNTUNED) -> Index:
    """`instances` are the op's rows, in order.

    An instance that only a tuning table asked for is ranked only if its group has no other.
    Without a tuner, each instance is a series of its own, so a plan considers them all.
    """
    tuner = op.tuner
    by_arch: dict[str, dict[Any, dict[Any, list[int]]]] = {arch: {} for arch in ARCHES}
    for row, instance in enumerate(instances):
        if instance.name in tuned.unranked:
            continue
        series_key, size = (tuner.series(instance), tuner.size(instance)) if tuner else (row, ())
        by_arch[instance.arch.name].setdefault(series_key, {}).setdefault(size, []).append(row)

    groups: list[Group] = []
    first_groups, listed = [0], 0
    for of_arch in by_arch.values():
        for series in of_arch.values():
            next_series = len(groups) + len(series)
            for _, rows in sorted(series.items()):
                own = [row for row in rows if instances[row].name not in tuned.joined]
                ranked = _thinned(own or rows, tuner.MOST_RANKED) if tuner else rows
                groups.append(Group(ranked, listed, next_series))
                listed += len(ranked)
        first_groups.append(len(groups))
    return Index({each.name: row for row, each in enumerate(instances)}, groups, first_groups)


def tables(op: Op, findings: Iterable[Finding], instances: Sequence[Instance]) -> list[Table]:
    """One for each device, of the op's findings whose instance is among these."""
    if not (tuner := op.tuner):
        return []
    present = {(each.arch.name, name) for each in instances for name in (each.name, None)}
    shapes: dict[tuple[str, str, int], list[Shape]] = {}
    for each in findings:
        if (each.arch, each.instance) in present and each.problem.op == op.name:
            kind = [min(int(kind), _LARGEST_KIND) for kind in tuner.kind_of(each.problem)]
            sizes = [min(size, _LARGEST_SIZE) for size in tuner.sizes_of(each.problem)]
            shape = Shape(kind, sizes, _escaped(each.flags), each.instance or "", each.splits)
            shapes.setdefault(each.device, []).append(shape)
    return [
        Table(_escaped(product), arch, compute_units, sorted(own))
        for (product, arch, compute_units), own in sorted(shapes.items())
    ]


def _thinned(rows: list[int], most: int) -> list[int]:
    """At most that many, evenly spaced in the order of their names, and so across the tiles."""
    count = min(len(rows), most)
    return [rows[i * len(rows) // count] for i in range(count)]


def _escaped(text: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
