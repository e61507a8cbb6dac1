"""The kernels on the GPU at hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hipkiln
from gemm.helpers import (
    COUNTER_BYTES,
    SPLITTING,
    assert_right,
    check_cancelling_partials,
    check_every_mx_code,
    check_one_scale_past_fp16,
    fp8,
    named,
    problems,
    small_instances,
)
from hipkiln import toolchain
from hipkiln.arches import ARCHES
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import make_instance, select
from hipkiln.runtime.drivers import gpus

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    known = [each for each in gpus() if each.arch in ARCHES and ARCHES[each.arch].fp8]
    if not known:
        pytest.skip("needs a GPU with FP8")
    arch = known[0].arch
    instances = {*small_instances(arch), *select(None, (), [arch], ["gemm_*"]).instances}
    if ARCHES[arch].has_warpgroup_multiply:
        axes = {"pipeline": "warp_specialized", "reduction": "last_arriver", "tile": {"m": 64}}
        instances |= {make_instance("gemm_fp8", arch, scales=s, **axes) for s in ("row", "block")}
    folder = tmp_path_factory.mktemp("gpu") / "lib"
    toolchain.build(sorted(instances, key=lambda each: each.name), folder)
    return hipkiln.load(folder, device=str(known[0]))


def dense(lib):
    instances = Manifest.read(lib.folder).instances
    return [each for each in instances if each.axes.get("groups") == "without"]


def torch_call(lib, scales):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    encoding, device = ARCHES[lib.device.arch].fp8, f"cuda:{lib.device.index}"
    a, a_scale = hipkiln.quantize(torch.randn(16, 7168, device=device), scales, "a", encoding)
    b, b_scale = hipkiln.quantize(torch.randn(1536, 7168, device=device), scales, "b", encoding)
    return torch, (a, b, a_scale, b_scale)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_shape_mode_reduction_and_split(on_gpu, data):
    assert_right(on_gpu, **data.draw(problems(on_gpu, longest_side=600)))


@pytest.mark.parametrize("out_dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("n", [520, 516, 513])
def test_the_largest_tiles_store_rows_of_any_alignment(on_gpu, n, out_dtype):
    for each in dense(on_gpu):
        if each.axes["tile"]["n"] == 256:
            fields = dict(m=4321, n=n, k=400, scales=each.axes["scales"], bias="fp32", exact=True)
            assert_right(on_gpu, **fields, out_dtype=out_dtype, instance=each.name)


@pytest.mark.parametrize("scales", ["row", "block"])
@pytest.mark.parametrize("reduction", SPLITTING)
def test_partials_that_cancel(on_gpu, scales, reduction):
    check_cancelling_partials(on_gpu, named(on_gpu, scales, reduction), scales)


def test_a_large_first_product_does_not_swallow_the_rest(on_gpu):
    largest = 448 if ARCHES[on_gpu.device.arch].fp8 == "ocp" else 240
    row = fp8(on_gpu, [[largest] + [1] * 16383])
    for each in dense(on_gpu):
        scale = np.ones((1, 128), np.float32) if each.axes["scales"] == "block" else 1.0
        out = on_gpu.gemm_fp8(row, row, scale, scale, out_dtype="fp32", instance=each.name)
        assert out.item() == pytest.approx(largest**2 + 16383, rel=0.005), each.name


@pytest.mark.parametrize("scales", ["row", "block"])
def test_a_thousand_graph_replays_on_one_workspace_give_the_same_bits(on_gpu, scales):
    torch, inputs = torch_call(on_gpu, scales)
    workspace = torch.zeros(4 << 20, dtype=torch.uint8, device=inputs[0].device)
    for each in dense(on_gpu):
        if each.axes["scales"] != scales or each.axes["reduction"] == "none":
            continue
        options = {"instance": each.name, "split_k": 5, "out_dtype": "fp32"}
        expected = on_gpu.gemm_fp8(*inputs, **options)
        plan = on_gpu.plan_gemm_fp8(*inputs, **options, workspace=workspace)
        differences = torch.zeros((), dtype=torch.int64, device=workspace.device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            plan.out.fill_(torch.nan)
            workspace[COUNTER_BYTES:].fill_(0xFF)
            differences += (plan.run() != expected).sum()
        for _ in range(1000):
            graph.replay()
        assert differences.item() == 0, each.name
        assert not workspace[:COUNTER_BYTES].any()


@pytest.mark.parametrize("reduction", SPLITTING)
def test_a_call_with_its_own_workspace_can_be_captured(on_gpu, reduction):
    torch, inputs = torch_call(on_gpu, "row")
    options = {"instance": named(on_gpu, "row", reduction), "split_k": 3}
    expected = on_gpu.gemm_fp8(*inputs, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.full((1 << 19,), 0xFF, dtype=torch.uint8, device=expected.device)  # Then reused.
        out = on_gpu.gemm_fp8(*inputs, **options)
    graph.replay()
    assert torch.equal(out, expected)


def test_mx_weights_are_exact_under_any_scale(on_gpu):
    instances = Manifest.read(on_gpu.folder).instances
    tried = [each for each in instances if each.axes["dtype"] in ("fp16", "bf16")]
    assert tried
    for each in tried:
        types = each.axes["dtype"], each.axes["b_dtype"]
        check_every_mx_code(on_gpu, *types, instance=each.name)
        if types == ("fp16", "fp4"):
            check_one_scale_past_fp16(on_gpu, each.axes["tile"]["n"], instance=each.name)


def test_a_captured_call_replays_with_any_routing(on_gpu):
    torch, (a, b, a_scale, b_scale) = torch_call(on_gpu, "row")
    b, b_scale = b.view(4, 384, -1), b_scale.view(4, 384)
    alone = [on_gpu.gemm_fp8(a, b[g], a_scale, b_scale[g], out_dtype="fp32") for g in range(4)]
    ends, rows = (torch.zeros(n, dtype=torch.int32, device=a.device) for n in (4, 200))
    out = torch.empty(200, 384, device=a.device)
    plan = on_gpu.plan_gemm_fp8(a, b, a_scale, b_scale, group_ends=ends, a_rows=rows, out=out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plan.run()
    for sizes in [(50, 50, 50, 50), (0, 0, 200, 0), (1, 0, 130, 3), (0, 0, 0, 0)]:
        ends.copy_(torch.tensor(sizes).cumsum(0))
        rows.random_(16)
        out.fill_(torch.nan)
        graph.replay()
        groups = torch.arange(4).repeat_interleave(torch.tensor(sizes)).to(a.device)
        expected = torch.stack(alone)[groups, rows[: len(groups)]]
        torch.testing.assert_close(out[: len(groups)], expected, rtol=0, atol=7168**0.5 * 2**-7)
        assert out[len(groups) :].isnan().all()
