"""Hopper's rings, where ordinary accesses to LDS meet tensor copies and wgmma."""

import re

import pytest

import hipkiln
from hipkiln.matrix import make_instance
from hipkiln.runtime.drivers import gpus
from support.built import build
from toolchain.tools import needs_nvcc

EVENTS = {
    "w": r"mbarrier\.try_wait",
    "l": r"ldmatrix|ld\.shared",
    "m": r"wgmma\.mma_async",
    "f": r"fence\.proxy\.async",
    "r": r"mbarrier\.arrive\.shared",
}


def hopper(op, **axes):
    return make_instance(op, "sm_90", pipeline="warp_specialized", **axes)


def attention(**axes):
    return hopper("attention", dtype="fp16", head_dim=96, tile={"q": 128}, **axes)


def events(instance, folder, **patterns):
    """The PTX's waits, loads, multiplies, fences and releases: a letter for each run of one."""
    needs_nvcc()
    (built,) = build([instance], folder).manifest.instances
    pattern = "|".join(f"(?P<{name}>{each})" for name, each in (EVENTS | patterns).items())
    letters = (each.lastgroup for each in re.finditer(pattern, built.listing.read(folder).decode()))
    return re.sub(r"(.)\1+", r"\1", "".join(letters))


def test_queries_are_read_before_a_tensor_copy_may_replace_them(tmp_path):
    order = events(attention(), tmp_path, l="ldmatrix")
    assert order.count("l") == order.count("wlfr") == 1
    assert order.count("f") == 2  # The other follows the barriers' set-up: none is in the loop.


def test_chunks_are_written_before_wgmma_reads_them(tmp_path):
    order = events(attention(kv_layout="paged"), tmp_path)
    assert order.count("m") == order.count("wfm") == 4


def test_fp8_is_converted_before_wgmma_reads_it_or_a_copy_replaces_it(tmp_path):
    stores = r"st\.shared\.v4|stmatrix"
    for dtype, count in (("bf16", 2), ("fp8", 1)):  # K and V are widened; or V is transposed.
        instance = hopper("attention", dtype=dtype, kv_dtype="fp8", head_dim=128, tile={"q": 128})
        assert events(instance, tmp_path / dtype, s=stores).count("lsfr") == count


@pytest.mark.parametrize("scales", ["row", "block"])
def test_a_gemm_stage_is_read_before_a_tensor_copy_may_replace_it(tmp_path, scales):
    order = events(hopper("gemm_fp8", scales=scales, tile={"m": 16, "n": 16}), tmp_path)
    assert "wlfr" in order
    assert "lr" not in order


def test_a_gemm_stage_that_only_wgmma_reads_needs_no_fence(tmp_path):
    order = events(hopper("gemm_fp8", scales="row", tile={"m": 64, "n": 64}), tmp_path)
    assert "wmr" in order


@pytest.mark.gpu
def test_many_short_tiles_give_the_same_bits_every_time(tmp_path):
    """Without the fence, about one of these calls in 17 has wrong rows."""
    torch = pytest.importorskip("torch")
    if gpus()[0].arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    instance = attention()
    build([instance], tmp_path)
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, n, 12, 96, device="cuda").half() for n in (100_000, 16, 16))
    plan = hipkiln.load(tmp_path).plan_attention(q, k, v, instance=instance.name)
    first = plan.run().clone()
    assert sum(not torch.equal(plan.run(), first) for _ in range(500)) == 0
