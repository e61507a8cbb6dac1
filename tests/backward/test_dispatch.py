"""What the `training` set serves, with which kernels, and in how much memory."""

from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from hipkiln.arches import ARCHES
from hipkiln.matrix.shipped import default_instances
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.attention_backward.workloads import SUITES
from hipkiln.tools.explain import fields_of
from hipkiln.tools.inspect import inspect
from support.arches import MAIN_ARCHES
from support.built import build
from support.planning import dispatcher_of

USUAL = SUITES["backward"]["bwd-gqa-4k-causal"]
FEATURES = [{}, {"softcap": 9.0}, {"bias": "bf16"}, {"views": "unaligned"}, {"seqlen_q": (5, 70)}]


@cache
def dispatcher(arch):
    return dispatcher_of(list(default_instances(arch).values()))


def plan(arch, problem):
    fields = fields_of(problem, ARCHES[arch])
    return dispatcher(arch).plan(problem.op, arch, ARCHES[arch].compute_units, fields)


def chosen(arch, problem):
    return default_instances(arch)[plan(arch, problem).launches[0].instance]


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_every_call_is_served_and_only_dropout_pays_for_it(arch):
    dims = [(8, 8), (72, 72), (160, 160), (192, 128), (64, 256), (256, 256)]
    for dtype, (dim, dim_v), features, p in product(("fp16", "bf16"), dims, FEATURES, (None, 0.1)):
        fields = {"dtype": dtype, "head_dim": dim, "head_dim_v": dim_v, "dropout_p": p} | features
        fields = {"heads": 64, "seqlen_q": 2048} | fields
        assert chosen(arch, AttentionProblem(**fields)).variant.drops == bool(p)
        assert not chosen(arch, BackwardProblem(**fields, deterministic=True)).is_fused
        variant = chosen(arch, BackwardProblem(**fields)).variant
        assert (variant.drops >= bool(p) and variant.loads == "wide") or "views" in features
        if not (p or features) and dim == dim_v:
            assert (variant.scores, variant.drops) == ("plain", False)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "sm_90"])
def test_the_standard_shapes_take_five_products(arch):
    for problem in SUITES["backward"].values():
        instance = chosen(arch, problem)
        assert instance.variant.pipeline != "baseline"
        assert instance.is_fused == (problem.head_dim <= 128)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_memory_grows_no_faster_than_length(arch, deterministic):
    for length in (1 << 12, 1 << 16, 1 << 20):
        problem = replace(USUAL, seqlen_q=length, deterministic=deterministic)
        rows = problem.batch * problem.heads * length
        assert plan(arch, problem).workspace_bytes <= rows * 8 * problem.head_dim + (1 << 28)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize("name", ["bwd-one-kv-head", "bwd-cross-77"])
def test_few_tiles_of_keys_still_fill_the_device(arch, name):
    key_pass = plan(arch, SUITES["backward-features"][name]).launches[1]
    assert key_pass.grid[0] >= 0.7 * ARCHES[arch].compute_units


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "floor"), [("gfx942", 72), ("gfx950", 68)])
def test_the_modelled_loop_keeps_its_floor(arch, floor, tmp_path):
    manifest = build([chosen(arch, USUAL)], tmp_path, toolchain="bundled").manifest
    report = inspect(tmp_path, manifest, manifest.instances[0], paths=True)
    assert report.spills == 0
    assert 100 * min(report.modelled.busy, report.busy_by_call["plain"]) >= floor
