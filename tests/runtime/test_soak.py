"""The soak's cases, and the soak on a real GPU. test_commands_on_hip.py has it on a stand-in."""

import math

import pytest

from hipkiln.arches import ARCHES
from hipkiln.generate import render
from hipkiln.matrix import make_instance
from hipkiln.ops import OPS
from hipkiln.runtime.drivers import gpus
from hipkiln.runtime.tensors import Tensor
from hipkiln.toolchain import build
from hipkiln.tools.explain import dispatcher_for, fields_of
from hipkiln.tools.soak import build_kernels
from hipkiln.tools.verify import verify
from support.arches import MAIN_ARCHES
from support.planning import default_instances
from toolchain.tools import needs_nvcc


@pytest.mark.parametrize("arch", [ARCHES[name] for name in MAIN_ARCHES], ids=str)
def test_every_default_instance_serves_its_cases_which_fill_the_gpu(arch, tmp_path):
    instances, units = default_instances(arch.name), arch.compute_units
    dispatcher = dispatcher_for(instances, tmp_path)
    for instance in instances:
        soak_cases = OPS[instance.op].soak_cases
        for case in soak_cases(instance.name, instance.axes, units) if soak_cases else ():
            fields = fields_of(case, arch)
            launches = dispatcher.plan(instance.op, arch.name, units, fields).launches
            launch = next(each for each in launches if each.kernel == instance.name)
            assert math.prod(launch.grid) >= 0.75 * units, case.flags
            spans = [each.span for each in fields.values() if isinstance(each, Tensor)]
            assert sum(end - start for start, end in spans) <= units * 12 << 20, case.flags


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_its_own_kernels_compile(arch):
    if arch == "sm_90":
        needs_nvcc()
    assert len(list(build_kernels(arch).glob("kernels/soak_fill*"))) >= 2


def ring_without_its_fence():
    path, fence = "include/hipkiln/nvidia/ring.h", "(Writes != Proxy::kGeneric)"
    return {path: render.template_text(path, {}).replace(fence, "(false)")}


def test_that_fence_is_still_where_the_next_test_removes_it():
    (text,) = ring_without_its_fence().values()
    assert text.count("(false) async_proxy_fence();") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("fenced", [True, False])
def test_it_catches_a_ring_without_its_fence(tmp_path, fenced):
    if gpus()[0].arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    overlay = {} if fenced else ring_without_its_fence()
    axes = {"dtype": "fp16", "head_dim": 96, "pipeline": "warp_specialized", "tile": {"q": 128}}
    built = build([make_instance("attention", "sm_90", **axes)], tmp_path, overlay=overlay).manifest
    [verdict] = verify(tmp_path, built, [(built.instances[0], str(gpus()[0]))], soak_runs=1000)
    assert (verdict.failures == []) == fenced
    assert all("different bits" in each.reason for each in verdict.failures)
