"""The shipped sets that serve whoever has no matrix of their own."""

from contextlib import suppress
from functools import cache

from hipkiln.matrix import SHIPPED, Selection, make_instance, select
from hipkiln.ops.attention.variants import Definition
from hipkiln.ops.base import Instance, Unworkable


@cache
def default_set(arch: str) -> Selection:
    """The shipped `default` and `training`. A local instances.yaml plays no part."""
    return select(SHIPPED, ["default", "training"], [arch])


def default_instances(arch: str) -> dict[str, Instance]:
    return {instance.name: instance for instance in default_set(arch).instances}


@cache
def with_variant(arch: str, op: str, dtype: str, variant: Definition) -> list[Instance]:
    """Each default instance of that op and dtype with the variant added, where that can work."""
    found = {}
    for instance in default_set(arch).instances:
        if instance.op == op and (axes := instance.axes)["dtype"] == dtype:
            # The variant may need more registers, so only the tile's queries stay as they were.
            tile = {"q": axes["tile"]["q"]} if "waves" in axes else "auto"
            free = {name: "auto" for name in ("waves", "waves_per_eu") if name in axes}
            with suppress(Unworkable):
                made = make_instance(
                    op, arch, **axes | free | {"tile": tile, "variant": variant.written}
                )
                found[made.name] = made
    return [found[name] for name in sorted(found)]
