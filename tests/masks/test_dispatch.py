"""Which instances calls with masks and variants get, and how busy their loops are, as modelled."""

from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from hipkiln import UnsupportedError
from hipkiln.arches import ARCHES
from hipkiln.matrix import SHIPPED, select
from hipkiln.matrix.shipped import with_variant
from hipkiln.ops.attention.extras import variants_among
from hipkiln.ops.attention.masked_shapes import SHAPES
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.attention.variants import definition_of
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.tools.explain import fields_of
from hipkiln.tools.inspect import inspect
from support.arches import MAIN_ARCHES
from support.built import build
from support.planning import (
    ALL_FP8,
    FP8_CACHE,
    SIXTEEN_BIT,
    default_instances,
    dispatcher_of,
)

FASTEST = {"cdna": "persistent", "cdna5": "persistent", "hopper": "warp_specialized"}
MIXED = traffic(0)["chunks-and-decodes"]


@cache
def instances(arch):
    return {
        i.name: i for i in select(SHIPPED, ["default", "training", "variants"], [arch]).instances
    }


@cache
def dispatcher(arch):
    return dispatcher_of(list(instances(arch).values()))


def plan(arch, problem, **changes):
    fields = fields_of(replace(problem, **changes), ARCHES[arch])
    return dispatcher(arch).plan(problem.op, arch, ARCHES[arch].compute_units, fields)


def chosen(arch, problem, **changes):
    return [instances(arch)[each.instance] for each in plan(arch, problem, **changes).launches]


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_each_shape_gets_its_variant_and_masks_and_no_others(arch):
    for name, problem in SHAPES.items():
        (instance,) = set(chosen(arch, problem))
        own = instance.variant
        assert own.definition == (problem.variant and definition_of(problem.variant)), name
        assert own.has_extras == problem.has_extras, name
        if problem.lengths_q[0] == 4096:
            assert own.pipeline == FASTEST.get(ARCHES[arch].family, "baseline"), name
    assert variants_among(each.axes for each in instances(arch).values()).keys() == {
        "relative",
        "stripes",
    }


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_masks_go_with_every_type_size_and_feature_and_each_instance_serves_some(arch):
    dtypes = [*SIXTEEN_BIT, *(FP8_CACHE + ALL_FP8) * bool(ARCHES[arch].fp8)]
    prompt, general = SHAPES["causal-4k"], {"softcap": 9.0, "bias": "bf16"}
    calls = [prompt, replace(prompt, **general), replace(prompt, views="unaligned")]
    calls += [replace(MIXED, seqlen_q=(1500, 1), seqlen_k=9000), SHAPES["draft-causal"]]
    calls += [
        replace(prompt, heads=heads, kv_heads=1, seqlen_q=1, seqlen_k=999) for heads in (16, 128)
    ]
    calls += [replace(calls[-2], **general)]
    masks = {"key_spans": "causal"}, {"mask": "keys:64"}, {"key_indices": 64}
    reached = set()
    for (dtype, kv_dtype), dim, call, mask in product(dtypes, (64, 128, 192, 512), calls, masks):
        if "key_indices" not in mask or not (call.bias or call.views == "unaligned"):
            launches = plan(
                arch, call, dtype=dtype, kv_dtype=kv_dtype, head_dim=dim, **mask
            ).launches
            assert launches[0].kernel.endswith(("_prelude", "_gather"))
            reached.update(each.instance for each in launches)
    masked = {each.name for each in default_instances(arch) if getattr(each, "has_prelude", False)}
    assert masked - reached == set()


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_spans_keep_the_backward_pass_fast_and_its_memory_linear(arch):
    problem = BackwardProblem(heads=32, seqlen_q=4096, key_spans="causal")
    assert chosen(arch, problem)[0].is_fused
    short, long = (plan(arch, problem, seqlen_q=n).workspace_bytes for n in (4096, 16384))
    assert long <= 4 * short
    assert plan(arch, SHAPES["spans-causal"], seqlen_q=1 << 20).workspace_bytes < 1024


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
@pytest.mark.parametrize(("op", "dim"), [("attention", 576), ("attention_backward", 256)])
def test_a_variant_on_demand_has_the_instance_that_serves_any_call(arch, op, dim):
    variant = definition_of(SHAPES["variant-stripes"].variant)
    kinds = {
        (each.variant.head_dim, each.variant.scores, each.variant.loads, each.variant.masks)
        for each in with_variant(arch, op, "bf16", variant)
    }
    assert (dim, "general", "narrow", "any") in kinds


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize("name", ["spans-padding", "mask-blocks"])
def test_a_few_masked_queries_on_many_keys_fill_the_device(arch, name):
    few = {"batch": 1, "heads": 8, "seqlen_q": 128, "seqlen_k": 65536}
    launches = plan(arch, SHAPES[name], **few).launches
    assert launches[1].grid[0] >= ARCHES[arch].compute_units / 1.1
    assert not chosen(arch, SHAPES[name])[0].shares_keys


def test_a_variant_that_no_instance_has_is_refused_with_its_entry():
    with pytest.raises(UnsupportedError, match="head_dim: 256, variant: stripes}"):
        plan("gfx942", SHAPES["variant-stripes"], head_dim=256)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_the_loop_under_spans_models_within_three_points_of_the_causal_one(arch, tmp_path):
    both = [chosen(arch, SHAPES[name])[0] for name in ("causal-4k", "spans-causal")]
    manifest = build(both, tmp_path, toolchain="bundled").manifest
    causal, spans = (inspect(tmp_path, manifest, each) for each in manifest.instances)
    assert abs(causal.modelled.busy - spans.modelled.busy) <= 0.03
    assert causal.spills == spans.spills == 0


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_forced_splits_go_with_masks_in_any_batch(arch):
    masks = {"key_spans": "causal"}, {"mask": "keys:64"}, {"mask": "tree"}
    for queries, mask, size in product((1, 37, (37, 37), (1500, 1)), masks, (None, 16)):
        call = replace(SHAPES["causal-4k"], seqlen_q=queries, seqlen_k=2000, page_size=size)
        assert plan(arch, call, num_splits=2, **mask).launches
