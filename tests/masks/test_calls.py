"""Masks and variants through the library, on the cases that a random draw would miss."""

import itertools
import re
import time

import numpy as np
import pytest
from ml_dtypes import bfloat16

import hipkiln
from attention import helpers
from hipkiln.matrix import make_instance
from hipkiln.ops.attention import reference
from hipkiln.ops.attention.variants import definition_of
from hipkiln.runtime import log
from hipkiln.toolchain import build
from hipkiln.tools.diff import diff
from hipkiln.tools.diff.text import lines
from hipkiln.tools.verify import verify
from support.devices import GPU, library_on

DEVICES = ["gfx942", GPU]
EDGES = [-(2**31), -(2**31) + 1, -65537, -7, -2, -1, 0, 1, 2, 7, 65536, 2**31 - 2, 2**31 - 1]
SCALED = {
    "arguments": {"gain": "float", "t": "fp32[heads]"},
    "score": "gain * score + t[head] * key",
}


def qkv(sq, sk, batch=1):
    random = np.random.default_rng(0)
    shapes = [(sq, 2), (sk, 1), (sk, 1)]
    return [random.standard_normal((batch, *shape, 64)).astype(bfloat16) for shape in shapes]


def checked(lib, q, k, v, **keywords):
    return helpers.checked(lib, {"q": q, "k": k, "v": v, "return_lse": True} | keywords)


def test_the_reference_reads_each_mask_as_the_bias_that_it_stands_for():
    q, k, v = qkv(3, 6)
    meanings = {
        "key_spans": ([[-5, 2], [4, 4], [3, 99]], ["110000", "000000", "000111"]),
        "mask": ([[False, True], [True, False]], ["111111", "111101", "111110"]),
        "key_indices": ([[[5, 0, -1], [6, -9, 7], [2, 2, 3]]], ["100001", "000000", "002100"]),
    }
    for name, (value, counts) in meanings.items():
        with np.errstate(divide="ignore"):
            bias = np.log([[float(each) for each in row] for row in counts])
        pairs = zip(
            reference.attention(q, k, v, **{name: np.array(value)}),
            reference.attention(q, k, v, bias=bias),
            strict=True,
        )
        for ours, expected in pairs:
            np.testing.assert_allclose(ours, expected)


@pytest.mark.parametrize("arch", DEVICES)
def test_any_span_is_valid_and_spans_broadcast(arch):
    spans = np.array([*itertools.product(EDGES, EDGES)], np.int32)
    q, k, v = qkv(len(spans), 9, batch=2)
    for each in (spans, spans[None, 86:87], np.array([2, 7], np.int32), spans[::-1, ::-1]):
        checked(library_on(arch), q, k, v, key_spans=each)


@pytest.mark.parametrize("arch", DEVICES)
def test_a_mask_is_aligned_bottom_right_at_any_size(arch):
    q, k, v = qkv(40, 70)
    whole = np.random.default_rng(1).random((1, 2, 50, 90)) < 0.5
    views = whole, whole[0, 0, :40, :33], whole[:, :, :1, :1], whole[..., ::-1, ::-1], whole[0, 0].T
    odd = (7 * whole.view(np.uint8)).view(bool)
    for mask in (*views, whole[..., :0], np.broadcast_to(whole[0, 0, 0], (40, 90)), odd):
        checked(library_on(arch), q, k, v, mask=mask)


@pytest.mark.parametrize("arch", DEVICES)
def test_the_tiles_that_a_mask_hides_are_not_read(arch):
    lib, (q, k, v) = library_on(arch), qkv(40, 640)
    mask = np.ones((1, 640), bool)
    mask[:, 128:512] = False
    # With too few queries to fill the GPU, a call would share out its keys instead.
    full = lib.plan_attention(*qkv(640, 640, batch=64), mask=mask)
    keywords = {"mask": mask, "instance": full.launches[-1].kernel}
    expected = lib.attention(q, k, v, **keywords)
    k[:, 128:512] = v[:, 128:512] = np.nan
    assert np.array_equal(lib.attention(q, k, v, **keywords), expected)


@pytest.mark.parametrize("arch", DEVICES)
def test_listed_keys_may_lie_anywhere(arch):
    q, k, v = qkv(3, 50, batch=2)
    indices = np.array([[[49, 0, 0, 50, -1, *EDGES[:2], EDGES[-1]]] * 3] * 2, np.int32)
    checked(library_on(arch), q[:, ::-1], k[::-1, ::-1], v, key_indices=indices)


@pytest.mark.parametrize("arch", DEVICES)
def test_a_kernel_divides_as_python_does_and_never_faults(arch):
    pairs = [*itertools.product(EDGES, EDGES)]
    results = [divmod(a, b) if b else (0, 0) for a, b in pairs]
    a, b, quotient, rest = np.array(
        [*zip(*pairs, strict=True), *zip(*results, strict=True)]
    ).astype(np.int32)
    tables = {"a": a, "b": b, "quotient": quotient, "rest": rest}
    variant = {
        "arguments": dict.fromkeys(tables, "int32[keys]"),
        "score": "0 * a[a[key]]",
        "mask": "a[key] // b[key] == quotient[key] and a[key] % b[key] == rest[key]",
    }
    _, lse = checked(library_on(arch), *qkv(20, len(pairs)), variant=variant, variant_args=tables)
    np.testing.assert_allclose(np.exp(lse), len(pairs), rtol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"key_spans": np.zeros((5, 2), np.int64)}, "key_spans is int64"),
        ({"key_spans": np.zeros((5, 1), np.int32)}, "an axis of length 2"),
        ({"key_spans": np.zeros((4, 2), np.int32)}, r"key_spans.*\[batch, sq, 2\]"),
        ({"mask": np.zeros((5, 9), np.float32)}, "it must be bool, or be given as a bias"),
        ({"mask": np.zeros((2, 9), bool)}, r"padding must be \[batch, 1, 1, sk\]"),
        ({"mask": np.zeros((5, 9), np.uint8)}, "it must be bool"),
        ({"mask": np.zeros((1, 5, 9), bool)}, "mask has rank 3"),
        ({"mask": np.zeros((1, 3, 5, 9), bool)}, r"mask.*\[batch, heads, m, n\]"),
        ({"mask": np.zeros((5, 9), bool), "batch_invariant": True}, "does not go with mask"),
        ({"key_indices": np.zeros((5, 4), np.int32)}, r"key_indices.*\[batch, sq, count\]"),
        (
            {"key_indices": np.zeros((1, 5, 4), np.int32), "bias": np.zeros(9, np.float32)},
            "key_indices does not go with bias",
        ),
        ({"variant_args": {"gain": 1}}, "variant_args is given without a variant"),
        ({"variant": "relative"}, "pass a mapping that defines it"),
        ({"variant": SCALED, "variant_args": {"gain": 1, "t": np.zeros(2)}}, r"\['t'\] has dtype"),
        ({"variant": SCALED, "variant_args": {"gains": 1}}, "has no argument 'gains'"),
        ({"variant": 3}, "variant must be a name or a mapping"),
        ({"variant": {"score": lambda s: s}}, "variant may hold only text"),
        ({"variant": SCALED}, r"\['t'\] is missing; it must be fp32\[heads\]"),
        ({"variant": SCALED, "variant_args": {"gain": 1, "t": 2}}, "is a number; it must be"),
        ({"variant": SCALED, "variant_args": {"gain": "1"}}, r"variant_args\['gain'\] must be"),
        (
            {"variant": SCALED, "variant_args": {"gain": 1, "t": np.zeros(3, np.float32)}},
            r"t has .*\[3\]",
        ),
    ],
)
@pytest.mark.parametrize("method", ["attention", "plan_attention"])
def test_mistakes_are_refused_by_name(keywords, message, method):
    with pytest.raises(hipkiln.InputError, match=message):
        getattr(library_on("gfx942"), method)(*qkv(5, 9), **keywords)


def test_a_new_variant_compiles_nothing_again():
    lib = library_on("gfx942")

    def compiled():
        return {file: file.stat().st_mtime_ns for file in lib.folder.glob(".*/objects/*/*.co")}

    lib.attention(*qkv(20, 30))
    before = compiled()
    with pytest.raises(hipkiln.InputError, match="is missing"):
        lib.attention(*qkv(20, 30), variant=SCALED | {"score": f"score + {time.time()}"})
    assert before and before.items() <= compiled().items()


def test_the_log_gives_back_calls_with_masks_and_variants(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPKILN_LOG", str(tmp_path / "log"))
    lib, (q, k, v) = hipkiln.load(device="emulator:gfx942"), qkv(20, 30)
    varied = {"variant": SCALED, "variant_args": {"gain": 2, "t": np.zeros(2, np.float32)}}
    spans = {"key_spans": np.array([0, 9], np.int32)}
    lib.attention(q, k, v, **varied)
    lib.attention_backward(q, q, k, v, *lib.attention(q, k, v, return_lse=True, **spans), **spans)
    first, second, third = log.read(tmp_path / "log").values()
    assert "gain * score + t[head] * key" in definition_of(first.variant).score
    assert second.key_spans == third.key_spans == "causal" and third.op == "attention_backward"


@pytest.mark.parametrize("compiled", [False, True])
def test_autograd_follows_spans_and_variants(compiled, monkeypatch):
    torch = pytest.importorskip("torch")
    from hipkiln.torch import attention

    monkeypatch.setenv("HIPKILN_DEVICE", "emulator:gfx942")
    q, k, v = (torch.from_numpy(x.astype("f4")).bfloat16().requires_grad_() for x in qkv(20, 30))
    t, spans = torch.tensor([0.1, -0.1]), torch.tensor([3, 25], dtype=torch.int32)

    def ours(q, k, v, t):
        varied = attention(q, k, v, variant=SCALED, variant_args={"gain": 2.0, "t": t})
        return varied + attention(q, k, v, key_spans=spans)

    def theirs(q, k, v):
        scores = torch.einsum("bihd,bjd->bhij", q.double(), k[:, :, 0].double()) / 8
        keys = torch.arange(30)
        weights = (2 * scores + t[:, None, None] * keys).softmax(-1)
        weights = weights + scores.masked_fill((keys < 3) | (keys >= 25), -torch.inf).softmax(-1)
        return torch.einsum("bhij,bjd->bihd", weights, v[:, :, 0].double())

    call = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    found, expected = (
        torch.autograd.grad(out.square().sum(), (q, k, v))
        for out in (call(q, k, v, t), theirs(q, k, v))
    )
    for own, truth in zip(found, expected, strict=True):
        assert (own - truth).norm() < 0.02 * truth.norm()
    with pytest.raises(hipkiln.UnsupportedError, match="no gradient for the variant's t"):
        ours(q, k, v, t.requires_grad_()).sum().backward()


def test_a_saturated_variant_passes_verify_and_diff_shows_an_edit(tmp_path):
    def built(name, gain):
        score = f"0.1 * tanh(score * {gain}) + 1 / (1 + exp(-90 * score))"
        variant = {"name": "flat", "score": score}
        axes = {"dtype": "bf16", "head_dim": 16, "variant": variant}
        instance = make_instance("attention_backward", "gfx1100", **axes)
        return build([instance], tmp_path / name, toolchain="bundled").manifest

    manifest, _ = built("old", 9), built("new", 8)
    (verdict,) = verify(tmp_path / "old", manifest, [(*manifest.instances, "emulator:gfx1100")])
    assert verdict.failures == []
    text = "\n".join(lines(diff(tmp_path / "old", tmp_path / "new"), markdown=False))
    assert re.search(r"flat: score\n +was .*score \* 9.*\n +now .*score \* 8", text)
