"""Rows of a tuning table, and what a dispatcher chooses with them."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hipkiln.arches import ARCHES
from hipkiln.matrix.tables import UNTUNED, Finding
from hipkiln.ops import OPS
from hipkiln.ops.flags import read_problem
from hipkiln.runtime.drivers.base import Device
from hipkiln.tools.explain import dispatcher_for, fields_of

DEVICE = Device("hip", 0, "gfx942", "Card A", 304)


def problem(flags):
    return read_problem(flags.split())


def finding(flags, instance, splits=1, product=DEVICE.product, median_us=10.0):
    name, axes = (instance.name, instance.axes) if instance else (None, {})
    return Finding(product, "gfx942", 304, flags, name, splits, median_us, "clang 22", axes)


def dispatcher_of(instances, tuning=UNTUNED):
    with TemporaryDirectory() as folder:
        return dispatcher_for(instances, Path(folder), tuning)


def choice(dispatcher, flags, product=DEVICE.product, compute_units=304, **more):
    """The instances that the plan launches, its first one's splits, and whether a table decided."""
    each = problem(flags)
    fields = fields_of(each, ARCHES["gfx942"]) | more
    explanation = dispatcher.explain(each.op, "gfx942", compute_units, fields, product)
    first = explanation.planned.launches[0]
    names = list(dict.fromkeys(launch.instance for launch in explanation.planned.launches))
    splits = 1
    if len(names) == 1:
        keyword = OPS[each.op].tuner.SPLITS
        forced = fields | {"instance": first.instance, keyword: 1}
        unsplit = dispatcher.plan(each.op, "gfx942", compute_units, forced).launches[0]
        splits = first.grid[0] // unsplit.grid[0]
    tuned = any(v.chosen and "tuning table decided" in v.reason for v in explanation.verdicts)
    return names, splits, tuned
