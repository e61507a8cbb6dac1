"""Gradients against float64, with shapes, strides, layouts and features drawn together."""

from functools import partial

import pytest
from hypothesis import strategies as st

from hipkiln.ops.attention_backward.problem import BackwardProblem
from support.devices import GPU, library_on
from support.properties import check_kind, rarely

HEAD_DIMS = [(dim, dim) for dim in range(8, 257, 8)] + [(192, 128)]


@st.composite
def problems(draw, dtypes, dims, longest=150, unaligned=False):
    batch, kv_heads = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    packed, layout = draw(st.booleans()), draw(st.sampled_from(["dense", "packed", "cache"]))

    def lengths(most, vary):
        count = batch if vary else 1
        shortfalls = st.lists(st.integers(0, most), min_size=count, max_size=count)
        return [most - n for n in draw(shortfalls)]

    bias = draw(rarely(st.sampled_from(["fp32", "fp16", "bf16"])))
    axes = st.sampled_from([None, "bhqk", "hqk", "bk", "bhq", "qk", ""])
    return BackwardProblem(
        batch=batch,
        heads=kv_heads * draw(st.sampled_from([1, 2, 3])),
        kv_heads=kv_heads,
        seqlen_q=lengths(draw(st.sampled_from([1, 40, longest])), packed),
        seqlen_k=lengths(2 * longest, layout != "dense"),
        head_dim=dims[0],
        head_dim_v=dims[1],
        dtype=dtypes[0],
        packed=packed,
        kv_layout=layout,
        views=draw(st.sampled_from(["contiguous", "strided", *["unaligned"] * unaligned])),
        causal=draw(st.booleans()),
        window=draw(rarely(st.tuples(st.integers(-1, 90), st.integers(-1, 20)))),
        scale=draw(rarely(st.sampled_from([0.2, 0.0, -0.1]))),
        softcap=draw(rarely(st.sampled_from([2.0, 50.0]))),
        bias=bias,
        bias_axes=bias and draw(axes),
        alibi=bool(draw(rarely(st.just(True)))),
        dropout_p=draw(rarely(st.sampled_from([0.1, 0.6, 1.0]))),
        sinks=draw(st.booleans()),
        lse=draw(st.booleans()),
        deterministic=draw(st.booleans()),
        num_splits=draw(rarely(st.integers(1, 5))),
        late_peak=draw(st.booleans()),
        seed=draw(st.integers(0, 999)),
    )


@pytest.mark.parametrize(
    ("arch", "number", "dims"),
    [
        ("gfx90a", 1, (24, 24)),
        ("gfx942", 0, (64, 64)),
        ("gfx950", 1, (56, 40)),
        ("gfx1100", 0, (40, 40)),
        ("gfx1201", 1, (8, 16)),
        ("gfx1250", 0, (32, 32)),
    ],
)
def test_gradients_match_float64(arch, number, dims):
    check_kind(library_on(arch), number, problems, [dims], with_fp8=False)


@pytest.mark.parametrize("number", range(24))
@pytest.mark.parametrize("arch", [GPU])
def test_gradients_match_float64_on_the_gpu(arch, number):
    larger = partial(problems, longest=300, unaligned=True)
    check_kind(library_on(arch), number, larger, HEAD_DIMS, with_fp8=False)
