"""Masks and variants, drawn at random together with shapes, layouts and other features."""

import json
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import strategies as st

from attention import test_properties as forward
from backward import test_properties as backward
from support import expressions
from support.devices import GPU, library_on
from support.properties import check_kind, rarely

SPANS = st.sampled_from(["random", "random", "causal", "prefix:70", "documents:45", "padding:131"])
RUNS = ["causal", "prefix:70", "documents:150", "padding:131"]
MASKS = st.sampled_from(["tree", "blocks:64", "keys:33", "random:16", "random:64", *RUNS])


@st.composite
def masked(draw, problems, dtypes, dims):
    spans, mask = draw(st.one_of(st.tuples(SPANS, rarely(MASKS)), st.tuples(rarely(SPANS), MASKS)))
    return replace(draw(problems(dtypes, dims)), key_spans=spans, mask=mask)


@st.composite
def sparse(draw, dtypes, dims):
    problem = draw(forward.problems(dtypes, dims))
    return replace(
        problem,
        seqlen_q=[min(n, 5) for n in problem.seqlen_q],
        key_indices=draw(st.sampled_from([40, 0, 1, 300])),
        key_spans=draw(rarely(SPANS)),
        mask=draw(rarely(st.sampled_from(["tree", "keys:33"]))),
        views=draw(st.sampled_from(["contiguous", "strided"])),
        bias=None,
        alibi=False,
    )


@st.composite
def varied(draw, problems, seed, dtypes, dims):
    variant, period = json.dumps(expressions.variant(seed)), draw(st.sampled_from([7, 0, -3]))
    return replace(draw(problems(dtypes, dims)), variant=variant, variant_int=period)


@st.composite
def plainly(draw, problems, dtypes, dims):
    """Without what takes other instances, each of which would have to be compiled."""
    features = {"softcap": None, "bias": None, "alibi": False, "views": "strided"}
    problem = draw(problems(dtypes, dims))
    if problem.op == "attention_backward":
        features |= {"bias_axes": None, "dropout_p": None, "deterministic": False}
    return replace(problem, **features, num_splits=None)


@pytest.mark.parametrize(("arch", "number"), [("gfx942", 2), ("gfx950", 3), ("gfx1100", 0)])
def test_masks_match_float64(arch, number):
    problems = partial(masked, partial(plainly, forward.problems))
    check_kind(library_on(arch), number, problems, [(64, 64)])


def test_masks_match_float64_with_every_feature():
    check_kind(library_on("gfx1201"), 1, partial(masked, forward.problems), [(80, 48)])


@pytest.mark.parametrize(("arch", "number"), [("gfx942", 1), ("gfx1100", 0)])
def test_key_indices_match_float64(arch, number):
    check_kind(library_on(arch), number, sparse, [(64, 32)])


def test_gradients_under_masks_match_float64():
    problems = partial(masked, partial(plainly, backward.problems))
    check_kind(library_on("gfx942"), 0, problems, [(64, 64)], with_fp8=False)


@pytest.mark.parametrize(
    ("arch", "problems", "seed"),
    [("gfx942", forward.problems, 0), ("gfx1201", backward.problems, 1)],
)
def test_random_variants_match_float64(arch, problems, seed):
    problems = partial(varied, partial(plainly, problems), seed)
    check_kind(library_on(arch), 0, problems, [(32, 32)], with_fp8=False)


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("kind", ["masks", "indices", "gradients", "variants", "their gradients"])
@pytest.mark.parametrize("arch", [GPU])
def test_all_of_them_match_float64_on_the_gpu(arch, kind, number):
    problems = {
        "masks": partial(masked, forward.problems),
        "indices": sparse,
        "gradients": partial(masked, backward.problems),
        "variants": partial(varied, partial(plainly, forward.problems), number),
        "their gradients": partial(varied, partial(plainly, backward.problems), number),
    }[kind]
    has_gradients = "gradients" in kind
    dims = [(64, 64), (128, 128), (96, 80), (256, 256), *[(576, 512)] * (not has_gradients)]
    check_kind(library_on(arch), number, problems, dims, with_fp8=not has_gradients)
