"""What only the `staggered` pipeline can get wrong."""

import mmap

import numpy as np
import pytest

import hipkiln
from gemm.helpers import arguments, assert_right, named
from hipkiln import UnsupportedError
from hipkiln.matrix import make_instance
from hipkiln.ops.gemm_fp8.cases import edge_cases
from hipkiln.ops.gemm_fp8.trial import judge
from hipkiln.tools.trial import attempt
from support.built import build

SCALES = ("row", "block")
AXES = {"pipeline": "staggered", "tile": {"m": 128, "n": 128}}


@pytest.fixture(scope="module", params=["gfx942", "gfx950"])
def staggered(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("staggered")
    instances = [make_instance("gemm_fp8", request.param, scales=s, **AXES) for s in SCALES]
    build(instances, folder)
    return hipkiln.load(folder, device=f"emulator:{request.param}")


@pytest.mark.parametrize("scales", SCALES)
def test_edges(staggered, scales):
    instance = make_instance("gemm_fp8", staggered.device.arch, scales=scales, **AXES)
    for case in edge_cases(instance.name, instance.axes):
        assert attempt(staggered, case).passed, case.flags


@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize(("k", "split_k"), [(0, 1), (144, 5)])
def test_workgroups_with_no_steps(staggered, scales, k, split_k):
    instance = named(staggered, scales, "separate", "staggered")
    assert_right(staggered, m=3, n=5, k=k, scales=scales, split_k=split_k, instance=instance)


def test_nan_stays_in_its_row_and_column(staggered):
    call = arguments(staggered, m=3, n=3, k=272)
    call["a"][2, 0] = call["b"][2, 0] = np.nan
    assert np.isnan(staggered.gemm_fp8(**call)).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 1]]


def spaced(matrix, stride):
    memory = mmap.mmap(-1, len(matrix) * stride + matrix.shape[1])
    view = np.ndarray(matrix.shape, matrix.dtype, memory, strides=(stride, 1))
    view[...] = matrix
    return view


@pytest.mark.parametrize("stride", [0, 16, 2 << 20])
def test_rows_that_repeat_overlap_or_are_as_far_apart_as_it_takes(staggered, stride):
    call = arguments(staggered, m=2, n=128, k=144)
    call["b"] = spaced(call["b"], stride)
    assert judge(call, staggered.gemm_fp8(**call))[0].passed


def test_other_rows_are_refused(staggered):
    call = arguments(staggered, m=2, n=2, k=32)
    for rows in (call["a"][::-1], spaced(call["a"], (2 << 20) + 16)):
        with pytest.raises(UnsupportedError, match="reversed or over 2 MiB apart"):
            staggered.gemm_fp8(**call | {"a": rows})
