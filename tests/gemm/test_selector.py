"""The plans that the shipped set gets. Nothing here is compiled but the dispatcher."""

from itertools import product

import pytest

from gemm.helpers import COUNTER_BYTES, EMULATED, shipped
from hipkiln import UnsupportedError
from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_fp8.workloads import SUITES
from hipkiln.runtime.binding import unbacked_fields
from hipkiln.runtime.tensors import Tensor, contiguous_strides, unbacked_address
from hipkiln.tools.explain import dispatcher_for

WITH_FP8 = [*EMULATED, "sm_90"]
ROWS = [1, 16, 17, 32, 64, 65, 128, 255, 256, 257, 1024, 8192]
COLUMNS = [1, 32, 512, 1536, 2048, 4096, 7168, 16384, 36864, 129280]
DEPTHS = [0, 16, 512, 2048, 7168, 18432]
SCRATCH = Tensor(unbacked_address(0), "uint8", (1 << 30,), (1,))


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return dispatcher_for(shipped(*WITH_FP8), tmp_path_factory.mktemp("default"))


def plan(dispatcher, arch, m, n, k, scales="row", units=None, **keywords):
    def tensor(dtype, *shape):
        return Tensor(1 << 20, dtype, shape, contiguous_strides(shape))

    dtype = "fp8_e4m3fnuz" if arch == "gfx942" else "fp8_e4m3fn"
    a_scale = b_scale = 1.0
    if scales == "block":
        a_scale = tensor("fp32", m, -(-k // 128))
        b_scale = tensor("fp32", -(-n // 128), -(-k // 128))
    a, b = tensor(dtype, m, k), tensor(dtype, n, k)
    fields = unbacked_fields(GEMM_FP8, dict(a=a, b=b, a_scale=a_scale, b_scale=b_scale, **keywords))
    return dispatcher.plan("gemm_fp8", arch, units or ARCHES[arch].compute_units, fields)


@pytest.mark.parametrize("arch", WITH_FP8)
def test_every_shape_is_served_and_every_instance_is_used(default, arch):
    chosen = {
        plan(default, arch, *shape).launches[0].instance
        for shape in product(ROWS, COLUMNS, DEPTHS, ("row", "block"))
    }
    assert chosen == {instance.name for instance in shipped(arch)}
    assert len(chosen) <= 40


@pytest.mark.parametrize("arch", EMULATED)
def test_decode_shapes_keep_half_of_256_cus_busy(default, arch):
    for p in (p for suite in SUITES.values() for p in suite.values() if p.m <= 64):
        assert plan(default, arch, p.m, p.n, p.k, p.scales, 256).launches[0].grid[0] >= 128, p


def test_the_cu_count_decides_the_splits(default):
    assert len(plan(default, "gfx950", 16, 256, 18432, units=256).launches) == 2
    assert plan(default, "gfx950", 16, 256, 18432, units=4).workspace_bytes == 0


def test_the_last_arriver_is_not_chosen_untuned(tmp_path):
    both = dispatcher_for(shipped("gfx1250", sets=["default", "tuning"]), tmp_path)
    for shape in product(ROWS, COLUMNS, DEPTHS):
        planned = plan(both, "gfx1250", *shape)
        assert len(planned.launches) == (2 if planned.workspace_bytes else 1), shape


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_nor_is_an_alternative_that_only_timing_can_judge(arch, tmp_path):
    both = dispatcher_for(shipped(arch, sets=["default", "tuning"]), tmp_path)
    for shape in product(ROWS, COLUMNS, DEPTHS, ("row", "block")):
        chosen = plan(both, arch, *shape).launches[0].instance
        assert "smallest" not in chosen and "streamed" not in chosen, shape


def test_the_last_arriver_needs_counters_that_are_known_to_be_zero(tmp_path):
    instance = make_instance("gemm_fp8", "gfx950", reduction="last_arriver")
    only = dispatcher_for([instance], tmp_path)
    shape = ("gfx950", 16, 64, 65536)
    assert plan(only, *shape, workspace=SCRATCH).workspace_bytes == 0
    with pytest.raises(UnsupportedError, match="counters are known to be zero"):
        plan(only, *shape, workspace=SCRATCH, split_k=2)
    named = plan(only, *shape, workspace=SCRATCH, split_k=2, instance=instance.name)
    assert named.workspace_bytes > named.zeroed_bytes == COUNTER_BYTES
    assert plan(only, *shape, split_k=1).zeroed_bytes == 0
    with pytest.raises(UnsupportedError, match="at most 4096 output tiles"):
        plan(only, "gfx950", 8192, 8192, 512, split_k=2)
    with pytest.raises(UnsupportedError, match=r"op: gemm_fp8, arches: \[gfx950\], scales: block"):
        plan(only, *shape, "block")


def test_sizes_past_the_limits_are_refused(default):
    with pytest.raises(ValueError, match=r"longer than the limit, 2\^30"):
        plan(default, "gfx950", 1, 1, 2**30 + 16)
    with pytest.raises(UnsupportedError, match=r"2\^32 threads"):
        plan(default, "gfx950", 2**22, 2**22, 16)
    with pytest.raises(UnsupportedError, match="gfx1100 has no FP8"):
        plan(default, "gfx1100", 1, 1, 16)
