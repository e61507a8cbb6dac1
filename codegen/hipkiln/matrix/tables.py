"""Tuning tables: a line with the version, then sorted lines of JSON, one for each finding."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from hipkiln.arches import ARCHES, Arch
from hipkiln.errors import InputError, suggest
from hipkiln.library.limited_read import read_limited
from hipkiln.matrix.expand import make_instance
from hipkiln.ops import OPS
from hipkiln.ops.base import Axis, Instance, Unworkable
from hipkiln.ops.flags import Tally, read_problem
from hipkiln.ops.problem import Problem

FORMAT_VERSION = 1
MAX_FILE_BYTES = 16 << 20
MAX_SPLITS = 1024


@dataclass(frozen=True)
class Finding:
    """The fastest instance for a problem on a device, or one whose result was wrong."""

    product: str
    arch: str
    compute_units: int
    flags: str  # The problem, as the command line gives it.
    instance: str | None  # None: the heuristics' plan of several instances beat each alone.
    splits: int
    median_us: float | None  # None: the result was wrong.
    compiler: str
    axes: dict  # type: ignore[type-arg]  # Bare, for isinstance.

    @cached_property
    def problem(self) -> Problem:
        return read_problem(self.flags.split())

    @property
    def wrong(self) -> bool:
        return self.median_us is None

    @property
    def device(self) -> tuple[str, str, int]:
        return self.product, self.arch, self.compute_units

    def is_of(self, product: str, arch: str, compute_units: int) -> bool:
        """Whether it was measured on that device.

        hipkiln 0.1.0 took a Radeon's WGPs, which are pairs of CUs, for its CUs.
        """
        per_wgp = ARCHES[arch].cus_per_four_simds if arch in ARCHES else 1
        counts = self.compute_units, self.compute_units * per_wgp
        return (self.product, self.arch) == (product, arch) and compute_units in counts

    def resolve(self) -> Instance | None:
        """Its instance. Raises Unworkable if this hipkiln no longer makes it."""
        try:
            op = self.problem.op
            if self.arch not in ARCHES:
                raise Unworkable(f"there is no arch {self.arch!r}")
            OPS[op].need_tuner()
            if self.problem.why_not_tuned:
                raise Unworkable(self.problem.why_not_tuned)
            if self.instance is None:
                return None
            for axis in OPS[op].axes:
                if axis.name in self.axes and not _takes(axis, self.axes[axis.name]):
                    raise Unworkable(f"{axis.name} cannot be {self.axes[axis.name]!r}")
            if {"op", "arch"} & self.axes.keys():
                raise Unworkable("its axes must not include op or arch")
            instance = make_instance(op, self.arch, **self.axes)
        except InputError as error:
            raise Unworkable(str(error)) from None
        if instance.name != self.instance:
            raise Unworkable(f"its axes now describe another instance, {instance.name}")
        return instance


class Winner(NamedTuple):
    finding: Finding
    instance: Instance | None
    origin: str  # "file:line"


@dataclass(frozen=True)
class Tuning:
    """What the tables add to a build."""

    findings: tuple[Finding, ...] = ()
    joined: frozenset[str] = frozenset()  # The instances that are there only because they won.
    unranked: frozenset[str] = frozenset()  # Those that `tune` times, and no heuristic may pick.


UNTUNED = Tuning()
_TYPES = get_type_hints(Finding)


def read_table(path: Path) -> dict[int, Finding]:
    """By line. An empty file is a table with none."""
    too_large = f"is over the limit of {MAX_FILE_BYTES >> 20} MiB for a table"
    content = read_limited(path, MAX_FILE_BYTES, too_large)
    lines = [(number, line) for number, line in enumerate(content.splitlines(), 1) if line.strip()]
    findings, tally = {}, Tally()
    for i, (number, line) in enumerate(lines):
        try:
            if i == 0:
                _check_version(json.loads(line, parse_float=_number))
            else:
                findings[number] = _finding(json.loads(line, parse_float=_number))
                if problem := _problem_if_known(findings[number]):
                    tally.count(problem)
        except json.JSONDecodeError as error:
            cause = f"each line must be one JSON object; at column {error.colno}: {error.msg}"
            if line.lstrip().startswith((b"#", b"//")):
                cause += ". A table holds no comments, since `tune` rewrites it"
            raise InputError(f"{path}:{number}: {cause}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: {error}") from None
    return findings


def table_text(findings: Iterable[Finding]) -> str:
    lines = sorted({json.dumps(asdict(finding)) for finding in findings})
    return "\n".join([json.dumps({"format_version": FORMAT_VERSION}), *lines, ""])


def winners(paths: Iterable[Path], arches: Iterable[Arch]) -> tuple[list[Winner], list[str]]:
    """The usable rows for these arches, and a warning for each stale one.

    For one device and problem, the last table's row counts.
    """
    usable, warnings = {}, []
    rows = [(f"{path}:{line}", row) for path in paths for line, row in read_table(path).items()]
    wrong: dict[str | None, list[Finding]] = {}
    for _, row in rows:
        if row.wrong and row.instance:
            wrong.setdefault(row.instance, []).append(row)
    others = ARCHES.keys() - {arch.name for arch in arches}
    for place, row in rows:
        if row.wrong or row.arch in others:
            continue
        try:
            against = wrong.get(row.instance, ())
            if any(row.is_of(*each.device) or each.is_of(*row.device) for each in against):
                raise Unworkable("it gave a wrong result for another problem")
            instance = row.resolve()
            usable[row.device, row.problem] = Winner(row, instance, place)
        except Unworkable as reason:
            warnings.append(f"{place}: ignoring the row of {row.instance}: {reason}; tune again")
    return list(usable.values()), warnings


def _number(text: str) -> float:
    """Other programs write whole numbers with a point."""
    return int(value) if (value := float(text)).is_integer() else value


def _check_version(header: Any) -> None:
    version = header.get("format_version") if isinstance(header, dict) else None
    if type(version) is not int or version < 1:
        quoted = ", with no quotes around the number" * isinstance(version, str)
        raise ValueError(
            f'a tuning table must start with {{"format_version": {FORMAT_VERSION}}}{quoted}'
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"this table has format {version}, and this hipkiln reads up to {FORMAT_VERSION}; "
            "upgrade hipkiln"
        )


def _finding(values: Any) -> Finding:
    if not isinstance(values, dict):
        raise ValueError(f"a row must have the keys {', '.join(_TYPES)}")
    for key in values:
        if key not in _TYPES:
            raise ValueError(f"unknown key {key!r}; {suggest(key, _TYPES)}")
    if missing := [key for key in _TYPES if key not in values]:
        raise ValueError(f"this row lacks {', '.join(missing)}")
    if type(values["median_us"]) is int:
        values["median_us"] = float(str(values["median_us"]))
    for field in fields(Finding):
        value = values[field.name]
        if isinstance(value, bool) or not isinstance(value, _TYPES[field.name]):
            raise ValueError(f"{field.name} cannot be {value!r}")
    if values["median_us"] is not None and not 0 <= values["median_us"] < math.inf:
        raise ValueError(f"median_us must be a time, not {values['median_us']}")
    for name, limit in (("compute_units", 1 << 20), ("splits", MAX_SPLITS)):
        if not 1 <= values[name] <= limit:
            raise ValueError(f"{name} must be from 1 to {limit}")
    return Finding(**values)


def _problem_if_known(finding: Finding) -> Problem | None:
    """A row that this hipkiln cannot read is stale, and no mistake."""
    try:
        return finding.problem
    except InputError:
        return None


def _takes(axis: Axis, value: object) -> bool:
    """Whether a value from JSON is one of the axis's, in its plain spelling."""

    def is_number(each: object) -> bool:
        return type(each) is int and each in (axis.numbers or ())

    if isinstance(value, Mapping):
        return bool(value) and all(k in axis.fields and is_number(n) for k, n in value.items())
    return value in axis.words or (is_number(value) and not axis.fields)
