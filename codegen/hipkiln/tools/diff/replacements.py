"""Which new instance stands in for which old one, going by their names."""

import re
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from hipkiln.ops import OPS


class _Name(NamedTuple):
    text: str
    kind: tuple[str, ...]  # Its op, dtype and arch.
    serves: set[str]  # The other words for what it computes.
    tuning: set[str]  # Those for its pipeline and sizes.


def replacements(removed: Iterable[str], added: Iterable[str]) -> dict[str, str]:
    """By new name, the old one. The two have one op, dtype and arch, and compute the same thing or
    else differ in one axis, such as the head dim. The nearest are paired first.
    """
    groups: dict[tuple[str, ...], tuple[list[_Name], list[_Name]]] = {}
    for side, names in enumerate((removed, added)):
        for name in map(_parse, sorted(names)):
            groups.setdefault(name.kind, ([], []))[side].append(name)
    pairs: dict[str, str] = {}
    taken: set[str] = set()
    for group in groups.values():
        for old, new in sorted(product(*group), key=lambda pair: _distance(*pair)):
            is_near = len(old.serves - new.serves) <= 1 and len(new.serves - old.serves) <= 1
            if is_near and new.text not in pairs and old.text not in taken:
                pairs[new.text] = old.text
                taken.add(old.text)
    return pairs


def change_of_name(old: str, new: str) -> str:
    """Both in one, as in `attn_bf16_d128_baseline_q128_{kv32 -> kv64}_w4_eu2_gfx942`."""
    before, after = old.split("_"), new.split("_")
    start: list[str] = []
    end: list[str] = []
    while before and after and before[0] == after[0]:
        start.append(before.pop(0))
        del after[0]
    while before and after and before[-1] == after[-1]:
        end.insert(0, before.pop())
        del after[-1]
    return "_".join([*start, f"{{{'_'.join(before)} -> {'_'.join(after)}}}", *end])


def _parse(name: str) -> _Name:
    """A name says what the instance computes, then its pipeline and sizes, and last its arch."""
    axes = (axis for op in OPS.values() for axis in op.axes if axis.name == "pipeline")
    pipelines = "|".join(word for axis in axes for word in axis.words if word != "auto")
    parts = re.fullmatch(rf"([^_]+_[^_]+)(.*?)_((?:{pipelines})_.*)_(gfx\w+|sm_\d+)", name)
    if not parts:
        return _Name(name, (name,), set(), set())
    start, serves, tuning, arch = parts.groups()
    return _Name(name, (start, arch), set(serves.split("_")), set(tuning.split("_")))


def _distance(old: _Name, new: _Name) -> tuple[int, int]:
    return len(old.serves ^ new.serves), len(old.tuning ^ new.tuning)
