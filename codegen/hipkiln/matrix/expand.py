"""An entry's cross product: each combination becomes an instance, or is pruned with a reason."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import InputError, suggest
from hipkiln.matrix.entries import Entry, Exclusion
from hipkiln.ops import OPS
from hipkiln.ops.base import AxisValue, Instance, Unworkable


@dataclass(frozen=True)
class Pruned:
    op: str
    arch: Arch
    axes: Mapping[str, AxisValue]  # As written, with the defaults filled in.
    reason: str
    line: int  # Of its entry.


def make_instance(op: str, arch: str, **axes: Any) -> Instance:
    """One instance, from values in their plain spelling. Raises Unworkable, as `Op.make` does."""
    if op not in OPS:
        raise InputError(f"unknown op {op!r}; {suggest(op, OPS)}")
    defaults = {axis.name: axis.default for axis in OPS[op].axes}
    for name in axes:
        if name not in defaults:
            raise InputError(f"{op} has no axis {name!r}; {suggest(name, defaults)}")
    values = defaults | axes
    if missing := [name for name, value in values.items() if value is None]:
        raise InputError(f"{op} needs {', '.join(missing)}")
    return OPS[op].make(find_arch(arch), values)


def expand(entry: Entry, arches: Iterable[Arch]) -> Iterator[Instance | Pruned]:
    for arch in arches:
        for values in product(*entry.choices.values()):
            written = dict(zip(entry.choices, values, strict=True))
            try:
                yield _resolve(entry, arch, written)
            except Unworkable as reason:
                yield Pruned(entry.op.name, arch, written, str(reason), entry.line)


def _resolve(entry: Entry, arch: Arch, written: dict[str, AxisValue]) -> Instance:
    if not entry.exclusions:
        return entry.op.make(arch, written)
    combination = written | {"arch": arch.name}
    _check_exclusions(entry.exclusions, combination)
    instance = entry.op.make(arch, written)
    _check_exclusions(entry.exclusions, combination, instance.axes)
    return instance


def _check_exclusions(exclusions: Iterable[Exclusion], *readings: Mapping[str, Any]) -> None:
    """Each axis of an exclusion may match in any of the readings: as written, or as resolved."""
    for exclusion in exclusions:
        if all(
            any(_matches(pattern, axes.get(name)) for pattern in patterns for axes in readings)
            for name, patterns in exclusion.choices.items()
        ):
            raise Unworkable(f"excluded on line {exclusion.line}")


def _matches(pattern: AxisValue, value: object) -> bool:
    if isinstance(pattern, Mapping) and isinstance(value, Mapping):
        return pattern.items() <= value.items()
    return pattern == value
