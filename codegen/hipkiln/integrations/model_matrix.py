"""The matrix for a model: just the instances of `default` that its calls are planned on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from hipkiln.arches import find_arch
from hipkiln.errors import InputError
from hipkiln.integrations.model_config import calls_of
from hipkiln.integrations.shipped import default_instances
from hipkiln.matrix import make_instance
from hipkiln.ops.base import Instance, Unworkable
from hipkiln.ops.problem import Problem
from hipkiln.tools.explain import dispatcher_for, explain

_HEAD = """\
# The kernels that one model needs. `hipkiln build -o lib` compiles them.
version: 1
arches: [{arches}]
sets:
  default:
"""
_LINE_COLUMNS = 1000


def matrix_for(config: Path, arches: Sequence[str]) -> str:
    calls = calls_of(config)
    purposes: dict[Instance, list[str]] = {}
    for arch in arches:
        for purpose, instance in _chosen(calls, arch):
            purposes.setdefault(instance, []).append(purpose)

    lines = []
    for instance, served in purposes.items():
        entry = {"op": instance.op, "arches": [instance.arch.name], **_fewest_axes(instance)}
        if len(arches) == 1:
            del entry["arches"]
        text = yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=_LINE_COLUMNS)
        lines += [f"    # For {'; '.join(dict.fromkeys(served))}.\n", f"    - {text}"]
    return _HEAD.format(arches=", ".join(arches)) + "".join(lines)


def _chosen(calls: Sequence[tuple[str, Problem]], arch: str) -> Iterator[tuple[str, Instance]]:
    instances = default_instances(arch)
    with TemporaryDirectory() as folder:
        dispatcher = dispatcher_for(list(instances.values()), Path(folder))
    for purpose, problem in calls:
        try:
            explanation = explain(dispatcher, problem, find_arch(arch))
            if explanation.planned is None:
                raise InputError(explanation.message.partition("\n")[0])
        except InputError as error:
            raise InputError(f"cannot serve this model's {purpose} on {arch}: {error}") from None
        for launch in explanation.planned.launches:
            yield purpose, instances[launch.instance]


def _fewest_axes(instance: Instance) -> dict[str, Any]:
    """Leaves out each axis whose default gives the same instance."""
    axes = instance.axes
    for name in reversed(instance.axes):
        fewer = {key: value for key, value in axes.items() if key != name}
        with suppress(InputError, Unworkable):
            if make_instance(instance.op, instance.arch.name, **fewer) == instance:
                axes = fewer
    return axes
