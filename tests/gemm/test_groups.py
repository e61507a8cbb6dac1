"""`group_ends` and `a_rows`, on the emulator. tests/test_default_set.py tries every arch."""

import ctypes
import mmap

import numpy as np
import pytest

import hipkiln
from gemm.helpers import arguments, assert_right, named
from hipkiln import InputError, UnsupportedError
from hipkiln.matrix import make_instance
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_fp8.cases import edge_cases
from hipkiln.ops.gemm_fp8.trial import judge
from hipkiln.runtime import log
from hipkiln.tools.trial import attempt
from support.built import build

SMALL = {"groups": "with", "tile": {"m": 16, "n": 32, "k": 128}, "waves": 2}
INSTANCES = [
    make_instance("gemm_fp8", "gfx950", scales="row", reduction="last_arriver", **SMALL),
    make_instance("gemm_fp8", "gfx950", scales="block", reduction="separate", **SMALL),
]


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    build(INSTANCES, folder)
    return hipkiln.load(folder, device="emulator:gfx950")


@pytest.fixture
def call(grouped):
    return arguments(grouped, m=6, group_sizes=(2, 0, 3), gather_from=4, n=5, k=32, bias="fp32")


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("instance", INSTANCES, ids=lambda each: each.scales)
def test_edges(grouped, instance):
    for case in edge_cases(instance.name, instance.axes):
        assert attempt(grouped, case).passed, case.flags


@pytest.mark.parametrize("scales", ["tensor", "row", "block"])
def test_each_group_equals_a_product_of_its_own(grouped, scales):
    sizes = (17, 0, 1, 16)
    fields = dict(m=36, group_sizes=sizes, gather_from=7, n=130, k=144, scales=scales, exact=True)
    call = arguments(grouped, **fields, bias="fp32", out_dtype="fp32")
    out = grouped.gemm_fp8(**call)
    a_scale, b_scale = call["a_scale"], call["b_scale"]
    if scales == "block":
        a_scale = a_scale.repeat(128, 1)[:, :144]
        b_scale = b_scale.repeat(128, 1).repeat(128, 2)[:, :130, :144]
    else:
        b_scale = b_scale[..., None]
    a, b = call["a"].astype(float) * a_scale, call["b"].astype(float) * b_scale
    for row, group in enumerate(np.repeat(range(4), sizes)):
        expected = b[group] @ a[call["a_rows"][row]] + call["bias"][group]
        np.testing.assert_array_equal(out[row], expected)
    assert np.isnan(out[34:]).all()


def test_one_plan_serves_any_routing(grouped):
    call = arguments(grouped, m=40, groups=5, gather_from=9, n=33, k=32, exact=True)
    call["group_ends"], call["a_rows"] = ends, rows = ints(0, 0, 0, 0, 0), call["a_rows"].copy()
    plan = grouped.plan_gemm_fp8(**call)
    for sizes in [(0, 0, 0, 0, 0), (0, 0, 0, 0, 40), (40, 0, 0, 0, 0), (17, 1, 1, 17, 1)]:
        ends[:], rows[:] = np.cumsum(sizes), np.roll(rows, 1)
        call["out"].fill(np.nan)
        assert judge(call, plan.run())[0].passed


def test_an_empty_groups_weights_are_never_read(grouped):
    call = arguments(grouped, m=3, group_sizes=(1, 0, 2), n=32, k=mmap.PAGESIZE // 32)
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    b = np.ndarray(call["b"].shape, call["b"].dtype, memory)
    b[...] = call["b"]
    no_access = ctypes.c_void_p(b[1].ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0
    assert ctypes.CDLL(None).mprotect(*no_access) == 0
    assert judge(call, grouped.gemm_fp8(**call | {"b": b}))[0].passed


def test_the_grid_is_the_most_that_any_routing_needs(grouped):
    for m, groups, tiles in [(1, 256, 1), (8, 256, 8), (64, 1, 4), (34, 2, 4), (33, 2, 3)]:
        call = arguments(grouped, m=m, groups=groups, n=32, k=16, split_k=1)
        assert grouped.plan_gemm_fp8(**call).launches[0].grid[0] == tiles


def test_a_rows_needs_no_groups(grouped):
    assert_right(grouped, m=19, gather_from=3, n=5, k=144, scales="block", exact=True)


def test_scales_and_bias_may_be_shared_or_strided(grouped, call):
    call |= {"b_scale": 0.5, "bias": call["bias"][1], "group_ends": ints(5, 0, 2, 0, 2)[::-2]}
    assert judge(call, grouped.gemm_fp8(**call))[0].passed


def test_indices_that_nothing_has_checked_reach_no_other_memory(grouped, call, monkeypatch):
    """The emulator stops any access outside a tensor."""
    monkeypatch.setattr(GEMM_FP8.signature, "check_indices", None)
    call |= {"group_ends": ints(-7, -9, 2**31 - 1), "a_rows": ints(0, 1, 4, -1, 2**31 - 1, 3)}
    out = grouped.gemm_fp8(**call)
    cut = {"group_ends": ints(0, 0, 6), "a_rows": ints(0, 1, 3, 3, 3, 3)}
    assert judge(call | cut, out)[0].passed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"group_ends": ints(2, 1, 5)}, r"group_ends\[1\] is 1; it must be from 2"),
        (lambda c: {"group_ends": ints(2, 2, 7)}, r"group_ends\[2\] is 7; .* to 6"),
        (lambda c: {"group_ends": ints(2, 5)}, r"it must be \[groups\] = \[3\]"),
        (lambda c: {"group_ends": np.array([2, 2, 5])}, "group_ends is int64; it must be int32"),
        (lambda c: {"group_ends": None}, r"b has rank 3; .* with group_ends"),
        (lambda c: {"b": c["b"][0]}, "b has rank 2"),
        (lambda c: {"a_rows": ints(0, 1, 4, 0, 0, 0)}, r"a_rows\[2\] is 4, but a has 4 rows"),
        (lambda c: {"a_rows": c["a_rows"][:5]}, r"\[len\(a_rows\), N\] = \[5, 5\]"),
        (lambda c: {"a": c["a"][:0]}, "a has no rows for a_rows to name"),
        (lambda c: {"a_scale": np.ones(6, "f4")}, r"\[M\] = \[4\]"),
        (lambda c: {"b_scale": c["b_scale"][0]}, r"\[groups, N\] = \[3, 5\]"),
        (lambda c: {"bias": c["bias"][:2]}, r"bias has shape \[2, 5\]"),
        (lambda c: {"offs": c["group_ends"]}, "did you mean group_ends"),
    ],
)
def test_refusals_name_their_cause(grouped, call, change, message):
    with pytest.raises(InputError, match=message):
        grouped.gemm_fp8(**call | change(call))


def test_an_instance_without_groups_never_ignores_them(lib, call):
    with pytest.raises(UnsupportedError, match="scales: row, groups: with}"):
        lib.gemm_fp8(**call)
    with pytest.raises(UnsupportedError, match="needs `groups: with`"):
        lib.gemm_fp8(**call, instance=named(lib, "row", "none"))


@pytest.mark.parametrize("scales", ["tensor", "row", "block"])
def test_the_log_has_the_call(grouped, tmp_path, monkeypatch, scales):
    monkeypatch.setenv("HIPKILN_LOG", str(tmp_path / "log"))
    fields = dict(m=6, groups=3, gather_from=4, n=5, k=144, scales=scales)
    logging = hipkiln.load(grouped.folder, device="emulator:gfx950")
    logging.plan_gemm_fp8(**arguments(grouped, **fields))
    assert [*log.read(tmp_path / "log").values()] == [GEMM_FP8.problem(**fields)]
