"""The shipped sets that serve whoever has no matrix of their own."""

from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from hipkiln.matrix import Selection, make_instance, select
from hipkiln.ops.attention.variants import Definition
from hipkiln.ops.base import Instance, Unworkable


@cache
def default_set(arch: str) -> Selection:
    """With `training`. An instances.yaml in the current folder plays no part."""
    return select(Path(str(files("hipkiln") / "instances.yaml")), ["default", "training"], [arch])


def default_instances(arch: str) -> dict[str, Instance]:
    return {instance.name: instance for instance in default_set(arch).instances}


@cache
def with_variant(arch: str, op: str, dtype: str, variant: Definition) -> list[Instance]:
    """The twin of each of those instances that can have the variant."""
    twins = {}
    for instance in default_set(arch).instances:
        if instance.op == op and (axes := instance.axes)["dtype"] == dtype:
            # It may need more registers, and so a shorter step.
            rows = {"q": axes["tile"]["q"]} if "waves" in axes else "auto"
            free = {name: "auto" for name in ("waves", "waves_per_eu") if name in axes}
            with suppress(Unworkable):
                twin = make_instance(
                    op, arch, **axes | free | {"tile": rows, "variant": variant.written}
                )
                twins[twin.name] = twin
    return [twins[name] for name in sorted(twins)]
