"""The shipped `default` set, which serves whoever has no matrix of their own."""

from importlib.resources import files
from pathlib import Path

from hipkiln.matrix import select
from hipkiln.ops.base import Instance


def default_instances(arch: str) -> dict[str, Instance]:
    """By name. An instances.yaml in the current folder plays no part."""
    selection = select(Path(str(files("hipkiln") / "instances.yaml")), ["default"], [arch])
    return {instance.name: instance for instance in selection.instances}
