"""The shipped sets that serve whoever has no matrix of their own."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from hipkiln.matrix import Selection, select
from hipkiln.ops.base import Instance


@cache
def default_set(arch: str) -> Selection:
    """With `training`. An instances.yaml in the current folder plays no part."""
    return select(Path(str(files("hipkiln") / "instances.yaml")), ["default", "training"], [arch])


def default_instances(arch: str) -> dict[str, Instance]:
    return {instance.name: instance for instance in default_set(arch).instances}
