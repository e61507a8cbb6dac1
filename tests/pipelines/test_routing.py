"""Which pipeline the `default` set gives each standard shape."""

from dataclasses import replace
from itertools import product

import pytest

from hipkiln.arches import ARCHES
from hipkiln.tools.explain import explain
from support.arches import MAIN_ARCHES
from support.dispatched import SHAPES, dispatched
from support.planning import default_dispatcher

CDNA, RDNA = ("gfx90a", "gfx942", "gfx950", "gfx1250"), ("gfx1100", "gfx1151", "gfx1201")

LARGE = ("persistent", "baseline", "warp_specialized")
WIDE = ("direct_k", "baseline", "warp_specialized")
FEW = ("whole_k", "whole_k", "warp_specialized")
DECODE = ("split_kv",) * 3
# By shape: on CDNA, on RDNA and on Hopper.
ROUTES = {
    "gqa4-4k": LARGE,
    "gqa4-4k-causal": LARGE,
    "gqa-2k": LARGE,
    "gqa-2k-causal": LARGE,
    "llama70b": LARGE,
    "long-16k": LARGE,
    "long-16k-window": LARGE,
    "vit-d72": LARGE,
    "d256-4k-causal": WIDE,
    "d256-8k-causal": WIDE,
    "d256-4k-causal-paged": WIDE,
    "d256-8k-causal-paged": WIDE,
    "few-wg-d96": FEW,
    "few-wg-d160": FEW,
    "decode-b64": DECODE,
    "decode-b64-paged": DECODE,
    "decode-b1-32k": DECODE,
    "mixed-paged": ("split_kv persistent", "split_kv baseline", "warp_specialized"),
}
EXCEPTIONS = {
    ("gfx1151", "few-wg-d96"): "baseline",  # Tiles of 128 queries nearly fill its 40 CUs.
    ("gfx1151", "few-wg-d160"): "baseline",  # On RDNA3, its tile has 64 queries already.
    ("gfx1100", "few-wg-d160"): "baseline",
} | dict.fromkeys(product(("gfx942", "gfx950"), ("few-wg-d96", "few-wg-d160")), "direct_k")


def route(arch, problem):
    return " ".join(each.variant.pipeline for each in dispatched(arch, problem))


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_each_standard_shape_keeps_its_pipeline(arch):
    family = 0 if arch in CDNA else 1 if arch in RDNA else 2
    assert {name: route(arch, problem) for name, problem in SHAPES.items()} == {
        name: EXCEPTIONS.get((arch, name), routes[family]) for name, routes in ROUTES.items()
    }


@pytest.mark.parametrize("arch", CDNA)
@pytest.mark.parametrize("name", ["llama70b", "few-wg-d96", "d256-8k-causal"])
def test_only_a_bias_and_narrow_loads_leave_a_fast_pipeline(arch, name):
    def prefill(**features):
        return dispatched(arch, replace(SHAPES[name], **features))[-1].variant.pipeline

    for features in (
        {"packed": True},
        {"packed": True, "page_size": 16},
        {"page_size": 1},
        {"window": (1024, 0), "sinks": True, "lse": True},
        {"dtype": "fp16", "views": "strided"},
    ):
        assert prefill(**features) == EXCEPTIONS.get((arch, name), ROUTES[name][0]), features
    for features in ({"bias": "fp32"}, {"views": "unaligned"}):
        assert prefill(**features) in ("baseline", "split_kv"), features


@pytest.mark.parametrize("arch", [*CDNA, "sm_90"])
@pytest.mark.parametrize("features", [{"alibi": True}, {"softcap": 30.0}])
def test_softcap_and_alibi_stay_on_the_fast_pipeline(arch, features):
    (instance,) = dispatched(arch, replace(SHAPES["llama70b"], **features))
    assert instance.variant.scores == "computed"
    assert instance.variant.pipeline == route(arch, SHAPES["llama70b"])


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "sm_90"])
def test_fp8_stays_on_the_fast_pipeline(arch, dtype):
    plain = SHAPES["llama70b"]
    assert route(arch, replace(plain, dtype=dtype, kv_dtype="fp8")) == route(arch, plain)


@pytest.mark.parametrize("arch", CDNA)
def test_a_persistent_grid_has_a_workgroup_for_each_cu(arch):
    explanation = explain(default_dispatcher(arch), SHAPES["llama70b"], ARCHES[arch], 100)
    assert explanation.planned.launches[0].grid == (100, 1, 1)


def test_the_vision_shape_gets_its_configuration_on_gfx1151():
    (instance,) = dispatched("gfx1151", SHAPES["vit-d72"])
    assert (instance.padded_head_dim, instance.padded_head_dim_v, instance.tile_kv) == (80, 80, 64)
    assert instance.variant.loads == "wide"
    arch = instance.arch
    assert instance.waves_per_eu <= arch.waves_per_simd_for_lds(instance.waves, instance.lds_bytes)


@pytest.mark.parametrize(("queries", "order"), [(4096, "linear"), (300, "even")])
def test_paged_prompts_need_no_even_order_if_each_fills_the_gpu(queries, order):
    problem = replace(SHAPES["gqa-2k-causal"], seqlen_q=queries, seqlen_k=4096, page_size=16)
    assert {each.tile_order for each in dispatched("sm_90", problem)} == {order}
