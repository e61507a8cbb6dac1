"""What the C planner refuses, how it says so, and the launches that it lists."""

import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hipkiln.arches import ARCHES
from hipkiln.errors import InputError, UnsupportedError
from hipkiln.matrix import make_instance, select
from hipkiln.runtime.tensors import Tensor
from support import planning
from support.arches import MAIN_ARCHES
from support.built import build, kernels_of
from support.planning import attention_fields, call, dispatcher_of, plan, tensor

BF16 = ("bf16", "bf16")
PREFILL, DECODE = (2, 8, 2, 300), (2, 8, 2, 1)


def dense(**changes):
    return call("gfx942", BF16, (64, 64), "dense", PREFILL) | changes


def paged(**changes):
    return call("gfx942", BF16, (64, 64), "packed over pages", PREFILL) | changes


@pytest.fixture(scope="module")
def small():
    return dispatcher_of([make_instance("attention", "gfx942", dtype="bf16", head_dim=64)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dense(q=tensor(0, "bf16", 300, 8, 64)), "q has rank 3"),
        (dense(q=tensor(0, "fp32", 2, 300, 8, 64)), "q is fp32"),
        (dense(q=tensor(0, "fp16", 2, 300, 8, 64)), "q is fp16 but k is bf16"),
        (dense(q=tensor(0, "bf16", 3, 300, 8, 64)), "batch of 3 but k has 2"),
        (dense(q=tensor(0, "bf16", 2, 300, 3, 64)), "3 heads are not a multiple of the 2 KV heads"),
        (dense(q=tensor(0, "bf16", 2, 300, 8, 32)), "q has head dim 32 but k has 64"),
        (dense(q=tensor(0, "bf16", 1, 1, 2, 64, strides=(1, 1, 1, 2))), "last stride of q is 2"),
        (dense(q=tensor(0, "bf16", 2, 300, 8, 64, offset_bytes=1)), "q lacks the alignment"),
        (dense(v=tensor(2, "bf16", 2, 4095, 2, 64)), r"v has shape \[2, 4095, 2, 64\]"),
        (dense(v=tensor(2, "bf16", 2, 4096, 2, 60)), "multiples of 8"),
        (dense(v=tensor(2, "bf16", 2, 4096, 2, 520)), "up to 576 and 512"),
        (dense(out=tensor(9, "fp16", 2, 300, 8, 64)), "out is fp16; it must be bf16"),
        (dense(out=tensor(0, "bf16", 2, 300, 8, 64)), "out overlaps q"),
        (dense(out=tensor(9, "bf16", 2, 300, 8, 64, strides=(0, 512, 64, 1))), "overlaps itself"),
        (dense(workspace=tensor(1, "uint8", 64)), "workspace overlaps k"),
        (dense(scale=float("nan")), "scale is nan"),
        (dense(scale=float("inf")), "scale is inf"),
        (dense(softcap=float("nan")), "softcap is nan"),
        (call("gfx942", ("bf16", "fp8"), (64, 64), "dense", DECODE) | {"v_descale": np.nan}, "nan"),
        (paged(max_seqlen_k=-1), "max_seqlen_k is -1"),
        (dense(softcap=-1.0), "softcap is -1"),
        (dense(window=(-2, 0)), r"window is \(-2, 0\)"),
        (dense(sinks=tensor(9, "fp32", 7)), r"sinks has shape \[7\]"),
        (dense(alibi_slopes=tensor(9, "fp16", 8)), "alibi_slopes is fp16"),
        (dense(bias=tensor(9, "fp32", 299, 4096)), "bias has shape .* must broadcast"),
        (dense(k_descale=2.0), "k_descale is for FP8 inputs, but k is bf16"),
        (dense(max_seqlen_q=299), "every sequence has length 300"),
        (dense(softmax_scale=0.1), "did you mean scale"),
        (dense(seqlens_k=tensor(9, "fp32", 2)), "must be int32"),
        (
            call("gfx942", BF16, (64, 64), "dense", DECODE, aligned=False) | {"num_splits": 2},
            "(?s)needs an alignment of 16 bytes.* pipeline: split_kv",
        ),
        (dense(num_splits=5000), "num_splits is 5000"),
        (dense(instance="attn_none"), "no attention instance attn_none"),
        (paged(cu_seqlens_k=tensor(9, "int32", 3)), "cannot be used with block_table"),
        (paged(seqlens_k=tensor(5, "int32", 3)), r"seqlens_k has shape \[3\]"),
        (paged(block_table=tensor(6, "fp32", 2, 9)), "block_table is fp32"),
        (paged(block_table=tensor(6, "int32", 2, 9, strides=(1, 2))), "stride of block_table is 2"),
        (paged(block_table=tensor(6, "int32", 2, (1 << 28) + 1)), "the limit is 2\\^28"),
        (paged(num_splits=4, workspace=tensor(9, "uint8", 64)), "workspace is too small"),
        (
            call("gfx942", BF16, (64, 64), "dense", (1 << 14, 1 << 10, 1, 512), aligned=False),
            "split the batch",
        ),
    ],
)
def test_a_bad_call_is_refused_by_name(arguments, message):
    with pytest.raises(InputError, match=message):
        plan("gfx942", **arguments)


@pytest.mark.parametrize(
    "field", ["scale", "window_left", "window_right", *(f"{x}_descale_value" for x in "qkv")]
)
def test_a_c_callers_value_without_its_flag_is_refused(small, field):
    fields = attention_fields(**dense()) | {field: 2}
    with pytest.raises(InputError, match=f"{field} is set, but has_"):
        small.plan("attention", "gfx942", 304, fields)


@pytest.mark.parametrize(
    ("arguments", "condition"),
    [
        (call("gfx942", ("fp16", "fp16"), (64, 64), "dense", PREFILL), "has dtype bf16"),
        (call("gfx942", ("bf16", "fp8"), (72, 72), "dense", DECODE), "kv_dtype bf16"),
        (call("gfx942", BF16, (192, 128), "dense", PREFILL), "serves head_dim up to 64"),
        (call("gfx942", BF16, (576, 512), "pages", DECODE), "serves head_dim up to 64"),
        (paged(), "block_table needs `kv_layout: paged`"),
        (dense(softcap=5.0), "softcap needs `scores: general`"),
        (call("gfx942", BF16, (64, 64), "dense", PREFILL, aligned=False), "alignment of 16 bytes"),
        (call("gfx942", BF16, (64, 64), "dense", DECODE) | {"num_splits": 2}, "cannot split"),
        (call("gfx942", BF16, (64, 64), "packed", PREFILL) | {"num_splits": 2}, "cannot split"),
    ],
)
def test_a_miss_names_the_condition_and_prints_an_entry_that_serves(
    small, tmp_path, arguments, condition
):
    with pytest.raises(UnsupportedError, match=re.escape(condition)) as miss:
        plan("gfx942", dispatcher=small, **arguments)
    entries = [line for line in str(miss.value).splitlines() if line.startswith("    - {")]
    matrix = tmp_path / "instances.yaml"
    matrix.write_text("\n".join(["version: 1", "arches: [gfx942]", "sets:", "  mine:", *entries]))
    assert plan("gfx942", dispatcher=dispatcher_of(select(matrix).instances), **arguments).launches


def test_a_library_without_decode_instances_decodes_with_its_prefill_one(small):
    arguments = call("gfx942", BF16, (64, 64), "cache", DECODE)
    assert len(plan("gfx942", dispatcher=small, **arguments).launches) == 1


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_a_mixed_batch_gets_a_decode_launch_unless_its_prefill_tile_decodes_as_well(arch):
    arguments = call(arch, BF16, (128, 128), "packed over pages", (64, 32, 8, 2048))
    kernels = [launch.kernel for launch in plan(arch, **arguments).launches]
    assert len(kernels) <= 4 and "split_kv" not in kernels[-1]
    assert "split_kv" in kernels[0] or (len(kernels) == 2 and "even" in kernels[0])


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_a_split_count_is_kept_at_any_query_count(arch):
    arguments = call(arch, BF16, (128, 128), "dense", (1, 8, 1, 40))
    two, six = (plan(arch, **arguments, num_splits=n).launches[0].grid[0] for n in (2, 6))
    assert six == 3 * two


def test_the_split_count_follows_the_compute_units():
    fields = attention_fields(**call("gfx942", BF16, (128, 128), "dense", (1, 32, 8, 1)))
    dispatcher = planning.default_dispatcher("gfx942")
    few, many = (dispatcher.plan("attention", "gfx942:xnack-", cus, fields) for cus in (38, 152))
    assert 1 < few.launches[0].grid[0] // 8 < many.launches[0].grid[0] // 8
    assert few.workspace_bytes < many.workspace_bytes


@pytest.mark.parametrize("shape", [(0, 8, 2, 300), (2, 8, 2, 0)])
def test_an_empty_call_has_no_launch(shape):
    assert plan("gfx942", **call("gfx942", BF16, (64, 64), "dense", shape)).launches == []


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_out_is_refused_if_it_shares_memory_with_q_and_served_if_sliced_beside_it(data):
    fused = np.empty((4, 6, 4, 32), np.float16).transpose(*data.draw(st.permutations(range(3))), 3)
    shape = (*(data.draw(st.integers(1, size)) for size in fused.shape[:3]), 8)

    def view():
        starts = [data.draw(st.integers(0, n - m)) for n, m in zip(fused.shape, shape, strict=True)]
        array = fused[tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))]
        return array, Tensor(array.ctypes.data, "fp16", shape, tuple(s // 2 for s in array.strides))

    (a, q), (b, out) = view(), view()
    keys = tensor(1, "fp16", shape[0], 9, 1, 8)
    if np.shares_memory(a, b):
        with pytest.raises(InputError, match="out overlaps q"):
            plan("gfx942", q, keys, keys, out=out)
    else:
        assert plan("gfx942", q, keys, keys, out=out).launches


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1151", "sm_90"])
def test_launches_agree_with_their_code_objects(arch, tmp_path):
    """A kernel's one argument is a struct from a header that the planner includes too."""
    instances = {each.name: each for each in planning.default_instances(arch)}
    calls = product(("dense", "packed over pages"), [(2, 32, 8, 4096)])
    launches = [
        launch
        for layout, shape in calls
        for launch in plan(arch, **call(arch, BF16, (64, 64), layout, shape)).launches
    ]
    assert any(launch.kernel.endswith("_merge") for launch in launches)
    launched = [instances[name] for name in {x.instance for x in launches}]
    manifest = build(launched, tmp_path, toolchain="bundled").manifest
    built = {each.name: each for each in manifest.instances}
    for launch in launches:
        kernel = kernels_of(tmp_path, built[launch.instance])[launch.kernel]
        (argument,) = kernel.arguments
        assert argument.size_bytes == len(launch.kernarg)
        if ARCHES[arch].platform == "amd":
            assert (argument.offset, argument.kind) == (0, "by_value")
            assert (kernel.kernarg_bytes, launch.lds_bytes) == (len(launch.kernarg), 0)
        if launch.kernel == launch.instance:
            assert built[launch.instance].lds_bytes >= instances[launch.instance].lds_bytes
