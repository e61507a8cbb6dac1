"""The latent pipelines: which calls get them, and when they may take V from K."""

from dataclasses import replace

import numpy as np
import pytest

from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.attention.trial import judge
from hipkiln.tools.trial import arguments
from support.devices import GPU, arch_of, library_on
from support.dispatched import dispatched

TRAFFIC = traffic(0)
CDNA = ("gfx90a", "gfx942", "gfx950", "gfx1250")
DECODE = AttentionProblem(
    heads=5, kv_heads=1, seqlen_q=1, seqlen_k=(70, 9), head_dim=576, head_dim_v=512, page_size=16
)


@pytest.mark.parametrize("arch", CDNA)
def test_the_tile_follows_the_number_of_heads(arch):
    def chosen(name):
        (instance,) = dispatched(arch, TRAFFIC[name])
        return instance.variant.pipeline, instance.tile_q

    assert chosen("latent-h16") == chosen("latent-log-normal") == ("latent", 16)
    largest = 64 if arch == "gfx1250" else 128
    assert chosen("latent-h128") == chosen("latent-h128-q2") == ("latent", largest)
    assert chosen("d512-4k") == ("latent", 64)


@pytest.mark.parametrize("name", [name for name, p in TRAFFIC.items() if p.head_dim >= 512])
def test_hopper_takes_them_all_in_one_pipeline(name):
    (instance,) = dispatched("sm_90", TRAFFIC[name])
    assert instance.variant.pipeline == "latent_wgmma"


@pytest.mark.parametrize("arch", [*CDNA, "sm_90"])
@pytest.mark.parametrize("name", ["decode-ragged", "queries-17", "turns", "plain-4k"])
def test_head_dim_256_is_not_padded_to_a_latent_tile(arch, name):
    instances = dispatched(arch, replace(TRAFFIC[name], head_dim=256))
    assert {each.variant.head_dim for each in instances} == {256}


@pytest.fixture(params=["gfx942", GPU])
def lib(request):
    return library_on(request.param)


def test_v_is_taken_from_k_only_where_it_is_the_start_of_each_row(lib):
    """Each V here overlaps K, and most begin at its address."""
    given = arguments(DECODE, arch_of(lib))
    pages = len(given["k"])
    shape = (2 * pages, 32, 2, 576)
    pool = np.random.default_rng(0).standard_normal(shape).astype(given["k"].dtype)
    k = pool[:pages, :16, :1]
    given["q"] = given["q"][..., :4, :]
    del given["out"]
    for keys, values in (
        (k, k[..., :512]),
        (k, k[..., :384]),
        (k, k[..., 64:]),
        (k, pool[::2, :16, :1, :512]),
        (k, pool[:pages, ::2, :1, :512]),
        (k[..., :448], k[..., :512]),
        (pool[:pages, :16], np.broadcast_to(k[..., :512], (pages, 16, 2, 512))),
    ):
        own = given | {"q": given["q"][..., : keys.shape[-1]], "k": keys, "v": values}
        plan = lib.plan_attention(**own)
        assert "latent" in plan.launches[0].kernel
        assert [str(each) for each in judge(own, plan.run()) if not each.passed] == []


@pytest.mark.gpu
def test_a_repeated_call_notices_that_v_has_left_k():
    torch = pytest.importorskip("torch")
    lib = library_on(None)
    q, k, other = (torch.randn(2, n, 1, 576, device="cuda").bfloat16() for n in (1, 300, 300))
    for cache in (k, k, k, k, other, k):
        v = cache[..., :512]
        assert torch.equal(lib.attention(q, k, v), lib.plan_attention(q, k, v.clone()).run())
