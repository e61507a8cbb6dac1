"""The driver of the GPU at hand, with torch: streams, graphs, threads and host memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hipkiln
from hipkiln import InputError, toolchain
from hipkiln.matrix import make_instance
from hipkiln.runtime.drivers import gpus
from runtime.helpers import (
    assert_right,
    last_problem,
    python,
    qkv,
    with_namespace,
    with_stand_in_dispatcher,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def built(gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "lib"
    toolchain.build([make_instance("attention", gpu.arch, dtype="fp16", head_dim=64)], folder)
    return folder


@pytest.fixture(scope="module")
def lib(built, gpu):
    return hipkiln.load(built, device=str(gpu))


@pytest.fixture(scope="module")
def permissive(built, gpu, tmp_path_factory):
    folder = with_stand_in_dispatcher(built, tmp_path_factory.mktemp("permissive") / "lib")
    return hipkiln.load(folder, device=str(gpu))


@pytest.fixture
def on_gpu(torch, gpu):
    with torch.cuda.device(gpu.index):
        yield lambda arrays: [torch.from_numpy(array).cuda() for array in arrays]


def keep_busy(torch):
    """Queues work that lasts long enough for a launch on any other stream to overtake it."""
    torch.cuda._sleep(200_000_000)


def test_the_device_is_the_one_torch_sees(torch, gpu):
    facts = torch.cuda.get_device_properties(gpu.index)
    assert (gpu.product, gpu.compute_units) == (facts.name, facts.multi_processor_count)


def test_numpy_is_copied_in_and_out(lib):
    q, k, v = qkv(queries=200, keys=300)
    wide = np.full((2, 200, 2, 80), 7, np.float16)
    plan = lib.plan_attention(q, k, v, out=wide[..., 8:72])
    for seed in (1, 2):
        q[...] = qkv(seed, queries=200)[0]
        assert_right(plan.run(), q, k, v)
        assert (wide[..., :8] == 7).all() and (wide[..., 72:] == 7).all()


def test_results_are_where_q_is(lib, torch, on_gpu):
    q, k, v = on_gpu(qkv())
    for tensors in ((q, k, v), (q.cpu(), k.cpu(), v.cpu()), (q, k.cpu(), v), (q.cpu(), k, v)):
        out = lib.attention(*tensors)
        assert out.device == tensors[0].device
        assert_right(out.cpu(), *qkv())


def test_a_run_takes_the_stream_that_is_current_then(lib, torch, on_gpu):
    q, k, v = on_gpu(qkv())
    late = torch.zeros_like(q)
    plan, side = lib.plan_attention(late, k, v), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        keep_busy(torch)
        late.copy_(q)
        assert_right(plan.run().cpu(), *qkv())


@pytest.mark.parametrize("as_handle", [False, True])
def test_a_given_stream_is_used(lib, torch, on_gpu, as_handle):
    q, k, v = on_gpu(qkv())
    late, side = torch.zeros_like(q), torch.cuda.Stream()
    lib.attention(late, k, v)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        keep_busy(torch)
        late.copy_(q)
    out = lib.attention(late, k, v, stream=side.cuda_stream if as_handle else side)
    side.synchronize()
    assert_right(out.cpu(), *qkv())


def test_the_first_call_of_a_process_may_be_captured(built, gpu):
    script = """
import sys, torch, hipkiln
from runtime.helpers import assert_right, qkv
lib = hipkiln.load(sys.argv[1], device=sys.argv[2])
torch.cuda.set_device(lib.device.index)
q, k, v = (torch.from_numpy(array).cuda() for array in qkv())
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    out = lib.attention(q, k, v)
del lib
for seed in (1, 2):
    q.copy_(torch.from_numpy(qkv(seed)[0]))
    graph.replay()
    assert_right(out.cpu(), qkv(seed)[0], *qkv()[1:])
print("replayed")
"""
    assert python("-Wignore", "-c", script, built, str(gpu)) == "replayed\n"


def test_a_plans_first_run_may_be_captured(lib, torch, on_gpu):
    q, k, v = on_gpu(qkv())
    plan, dying = lib.plan_attention(q, k, v), lib.plan_attention(*qkv())
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plan.run()
        del dying  # Frees memory of the driver's, which must not spoil the capture.
        with pytest.raises(InputError, match="k: host memory cannot be used under graph capture"):
            lib.attention(q, qkv()[1], v)
    plan.out.fill_(torch.nan)
    graph.replay()
    assert_right(plan.out.cpu(), *qkv())


def test_a_default_workspace_comes_from_torch_and_goes_back(permissive, torch, on_gpu):
    q, k, v = on_gpu(qkv())
    gc.collect()
    out, before = torch.empty_like(q), torch.cuda.memory_allocated()
    plan = permissive.plan_attention(q, k, v, out=out, num_splits=1024)
    assert torch.cuda.memory_allocated() - before == plan.workspace_bytes == 102_400
    address = last_problem(permissive)["workspace"]["data"]
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy(torch)
        plan.run()
    del plan
    assert q.new_empty(102_400, dtype=torch.uint8).data_ptr() != address  # It is still in use.
    assert torch.cuda.memory_allocated() == before


def test_device_indices_are_checked_on_request(permissive, on_gpu, monkeypatch):
    q, k, v, lengths = on_gpu([*qkv(), np.array([9, 10], np.int32)])
    monkeypatch.delenv("HIPKILN_CHECK", raising=False)
    permissive.attention(q, k, v, seqlens_k=lengths)
    monkeypatch.setenv("HIPKILN_CHECK", "1")
    with pytest.raises(InputError, match=r"seqlens_k\[1\] is 10"):
        permissive.attention(q, k, v, seqlens_k=lengths)


def test_other_dlpack_tensors(lib, torch, on_gpu):
    array = with_namespace(torch.from_dlpack)
    out = lib.attention(*map(array, on_gpu(qkv())))
    assert type(out) is array and out.inner.is_cuda
    assert_right(out.inner.cpu(), *qkv())


def test_eight_fresh_threads(built, gpu, on_gpu):
    library = hipkiln.load(built, device=str(gpu))
    inputs = [on_gpu(qkv(seed)) for seed in range(8)]

    def work(seed):
        from_host = library.attention(*qkv(seed))  # Before torch gives this thread a context.
        return from_host, [library.attention(*inputs[seed]) for _ in range(50)][-1].cpu()

    with ThreadPoolExecutor(8) as pool:
        for seed, results in enumerate(pool.map(work, range(8))):
            for out in results:
                assert_right(out, *qkv(seed))


def test_every_gpu_serves_while_another_is_current(built, torch, gpu):
    alike = [device for device in gpus() if device.arch == gpu.arch]
    for device in alike:
        tensors = [torch.from_numpy(array).cuda(device.index) for array in qkv()]
        with torch.cuda.device(alike[-1].index):
            out = hipkiln.load(built, device=str(device)).attention(*tensors)
            assert torch.cuda.current_device() == alike[-1].index
        assert_right(out.cpu(), *qkv())
