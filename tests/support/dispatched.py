"""The standard shapes, and the instances that the `default` set gives a problem."""

from hipkiln.arches import ARCHES
from hipkiln.ops.attention.workloads import SUITES
from hipkiln.tools.explain import explain
from support.planning import default_dispatcher, default_instances

SHAPES = {name: problem for suite in SUITES.values() for name, problem in suite.items()}


def dispatched(arch, problem):
    instances = {each.name: each for each in default_instances(arch)}
    launches = explain(default_dispatcher(arch), problem, ARCHES[arch]).planned.launches
    return [instances[name] for name in dict.fromkeys(launch.instance for launch in launches)]
