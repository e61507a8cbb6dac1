"""Shapes, strides, layouts and features, drawn together."""

import pytest
from hypothesis import strategies as st

from hipkiln.ops.attention.problem import AttentionProblem
from support.arches import AMD_ARCHES
from support.devices import GPU, library_on
from support.properties import check_kind, rarely

HEAD_DIMS = [(dim, dim) for dim in range(8, 257, 8)] + [(512, 512), (192, 128), (576, 512)]
KINDS_PER_ARCH, KINDS_ON_A_GPU = 3, 12


@st.composite
def problems(draw, dtypes, dims):
    batch, kv_heads = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    packed = draw(st.booleans())
    layout = draw(st.sampled_from(["dense", "packed", "cache", "paged"]))
    most_queries = draw(st.sampled_from([1, 16, 40, 280 if dims[0] <= 256 else 40]))

    def lengths(longest, vary):
        count = batch if vary else 1
        return draw(st.lists(st.integers(0, longest), min_size=count, max_size=count))

    seqlen_q = [most_queries - n for n in lengths(most_queries, packed)]
    short = max(seqlen_q) <= 16
    views = draw(st.sampled_from(["contiguous", "strided", "strided", "unaligned"]))
    wide = views != "unaligned" and (dtypes[1] != "fp8" or dims[0] % 16 == 0)
    return AttentionProblem(
        batch=batch,
        heads=kv_heads * draw(st.sampled_from([1, 2, 5] if short else [1, 2])),
        kv_heads=kv_heads,
        seqlen_q=seqlen_q,
        seqlen_k=[330 - n for n in lengths(330, layout != "dense")],
        head_dim=dims[0],
        head_dim_v=dims[1],
        dtype=dtypes[0],
        kv_dtype=dtypes[1],
        packed=packed,
        kv_layout=layout,
        page_size=draw(st.sampled_from([16, 1, 7, 48, 256])) if layout == "paged" else None,
        views=views,
        causal=draw(st.booleans()),
        window=draw(rarely(st.tuples(st.integers(-1, 90), st.integers(-1, 20)))),
        scale=draw(rarely(st.sampled_from([0.2, 0.0, -0.1]))),
        softcap=draw(rarely(st.sampled_from([2.0, 50.0]))),
        bias=draw(rarely(st.sampled_from(["fp32", "fp16", "bf16"]))),
        alibi=bool(draw(rarely(st.just(True)))),
        sinks=draw(st.booleans()),
        lse=True,
        num_splits=draw(rarely(st.integers(1, 9))) if wide and short and max(seqlen_q) else None,
        late_peak=draw(st.booleans()),
        seed=draw(st.integers(0, 999)),
    )


@st.composite
def batches(draw, dtypes, dims):
    """Ragged ones, with empty sequences, and long enough for the device to cut their keys."""
    batch = draw(st.integers(2, 9))
    most_queries = draw(st.sampled_from([1, 3, 16, 70]))
    layout = draw(st.sampled_from(["paged", "paged", "cache", "packed"]))

    def lengths(*choices):
        return draw(st.lists(st.one_of(st.just(0), *choices), min_size=batch, max_size=batch))

    kv_heads = draw(st.integers(1, 4))
    return AttentionProblem(
        heads=kv_heads * draw(st.sampled_from([1, 3, 4])),
        kv_heads=kv_heads,
        seqlen_q=[most_queries, *lengths(st.just(1), st.integers(1, most_queries))],
        seqlen_k=[draw(st.integers(600, 1500)), *lengths(st.integers(1, 70), st.integers(1, 700))],
        head_dim=dims[0],
        head_dim_v=dims[1],
        dtype=dtypes[0],
        kv_dtype=dtypes[1],
        kv_layout=layout,
        page_size=draw(st.sampled_from([16, 7, 256])) if layout == "paged" else None,
        room=draw(st.sampled_from([None, (1, 8192), (700, 8192)])),
        causal=draw(st.booleans()),
        window=draw(rarely(st.tuples(st.integers(0, 900), st.integers(-1, 20)))),
        softcap=draw(rarely(st.just(20.0))),
        sinks=draw(st.booleans()),
        lse=True,
        late_peak=draw(st.booleans()),
        seed=draw(st.integers(0, 999)),
    )


@pytest.mark.parametrize("number", range(KINDS_PER_ARCH))
@pytest.mark.parametrize("arch", AMD_ARCHES)
def test_results_match_float64(arch, number):
    check_kind(library_on(arch), number, problems, HEAD_DIMS)


@pytest.mark.parametrize("number", range(KINDS_ON_A_GPU))
@pytest.mark.parametrize("arch", [GPU])
def test_results_match_float64_on_the_gpu(arch, number):
    check_kind(library_on(arch), number, problems, HEAD_DIMS)


@pytest.mark.parametrize(
    ("arch", "number"), [("gfx942", 2), ("gfx950", 1), ("gfx1100", 0), ("gfx1201", 3)]
)
def test_ragged_batches_match_float64(arch, number):
    check_kind(library_on(arch), number, batches, [(64, 64), (48, 32)])


@pytest.mark.parametrize("number", range(8))
@pytest.mark.parametrize("arch", [GPU])
def test_ragged_batches_match_float64_on_the_gpu(arch, number):
    check_kind(library_on(arch), number, batches, [(64, 64), (128, 128), (192, 128), (256, 256)])
