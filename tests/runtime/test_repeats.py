"""The fast path of a repeated call must refuse and compute just what the slow path does."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import hipkiln
from hipkiln import InputError, toolchain
from hipkiln.arches import ARCHES
from hipkiln.matrix import select

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def lib(torch, gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats") / "lib"
    filters = ["attn_fp16_d64_*", "attn_fp16_d128_*narrow*", "gemm_fp8_row_*_m16_n32_*"]
    toolchain.build(select(None, ["default"], [gpu.arch], filters).instances, folder)
    with torch.cuda.device(gpu.index):
        yield hipkiln.load(folder, str(gpu))


@pytest.fixture
def qkv(torch):
    def qkv(queries=200, keys=1000):
        return [torch.randn(2, n, 4, 64, device="cuda").half() for n in (queries, keys, keys)]

    torch.manual_seed(0)
    return qkv


@pytest.mark.parametrize("queries", [1, 200])
def test_new_addresses_give_what_a_plan_gives(lib, torch, qkv, queries):
    inputs = [qkv(queries) for _ in range(5)]
    results = [lib.attention(*each, causal=True, return_lse=True) for each in inputs]
    for each, result in zip(inputs, results, strict=True):
        expected = lib.plan_attention(*each, causal=True, return_lse=True).run()
        assert all(map(torch.equal, result, expected))


def test_a_gemm_repeats_with_numbers_and_tensors_for_scales(lib, torch):
    encoding = ARCHES[lib.device.arch].fp8
    if not encoding:
        pytest.skip("needs FP8")
    fp8 = torch.float8_e4m3fnuz if encoding == "fnuz" else torch.float8_e4m3fn
    kept = []
    for scale in (0.5, 0.5, 0.5, 0.5, 0.5, 2.0):
        a, b = (torch.randn(rows, 2048, device="cuda").to(fp8) for rows in (16, 256))
        kept.append(operands := (a, b, scale, torch.rand(256, device="cuda")))
        expected = lib.plan_gemm_fp8(*operands, split_k=2).run()
        assert torch.equal(lib.gemm_fp8(*operands, split_k=2), expected)


def test_a_repeat_at_an_unaligned_address_takes_another_kernel(lib, torch, qkv):
    q, k, v = qkv()
    results = [lib.attention(q, k, v) for _ in range(4)]
    shifted = q.new_empty(q.numel() + 1)[1:].view_as(q).copy_(q)
    torch.testing.assert_close(lib.attention(shifted, k, v), results[0], atol=2e-3, rtol=0)
    assert torch.equal(lib.attention(q, k, v), results[0])


def test_a_repeat_is_still_checked(lib, torch, qkv):
    q, k, v = qkv()
    out = torch.empty_like(q)
    for _ in range(4):
        assert lib.attention(q, k, v, out=out, window=(1, 0)) is out
    with pytest.raises(InputError, match="out overlaps q"):
        lib.attention(q, k, v, out=q, window=(1, 0))
    with pytest.raises(InputError, match="must be an int"):
        lib.attention(q, k, v, out=out, window=(True, 0))
    with pytest.raises(InputError, match="requires grad"):
        lib.attention(q.requires_grad_(), k, v, out=out, window=(1, 0))


def test_no_tensor_is_kept(lib, qkv):
    tensors = qkv(33)
    tensors += [lib.attention(*tensors[:3]) for _ in range(4)]
    references = list(map(weakref.ref, tensors))
    del tensors
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_threads_repeat_one_call_on_their_own_tensors(lib, torch, qkv):
    inputs = [qkv() for _ in range(8)]
    expected = [lib.plan_attention(*each).run() for each in inputs]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda each: [lib.attention(*each) for _ in range(50)], inputs))
    for outs, out in zip(results, expected, strict=True):
        assert all(torch.equal(each, out) for each in outs)
