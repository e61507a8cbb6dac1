"""What the kernels get for transformers' masks, and what a library without masks gets."""

import random
from importlib import import_module

import pytest

from hipkiln import toolchain
from hipkiln.matrix import make_instance
from integrations.helpers import framework, normal

torch, transformers = framework("torch"), framework("transformers")
import_module("hipkiln.transformers")
stock = import_module("transformers.masking_utils")
masking = import_module("hipkiln.integrations.masking")
lenient = import_module("hipkiln.integrations.lenient")
packing = import_module("hipkiln.integrations.transformers.packing")
visibility_of_values = import_module(
    "hipkiln.integrations.transformers.visibility"
).visibility_of_values
sdpa = import_module("hipkiln.torch").scaled_dot_product_attention

ATTENTION = transformers.AttentionInterface()["hipkiln"]
MAKE_MASK = transformers.AttentionMaskInterface()["hipkiln"]
ORDINARY = lenient.attention
TOKENS = 24
PLACES = torch.arange(TOKENS)


def tensor_keywords(calls):
    return [{name for name, x in call.items() if isinstance(x, torch.Tensor)} for call in calls]


def runs(draw):
    """The number of each token's run, in two rows."""
    return torch.tensor([[draw.random() < 0.25 for _ in PLACES] for _ in range(2)]).cumsum(1)


def random_function(draw):
    """As transformers puts one together, and whether each query is sure to see one run of keys."""
    function = draw.choice(
        [
            stock.causal_mask_function,
            stock.sliding_window_causal_mask_function(draw.randint(1, 9)),
            stock.sliding_window_bidirectional_mask_function(3),
            stock.chunked_causal_mask_function(draw.randint(1, 30), torch.tensor([0, 3])),
        ]
    )
    numbers, is_regular = runs(draw), draw.random() < 0.7
    if is_packed := draw.random() < 0.4:
        positions = PLACES - torch.searchsorted(numbers, numbers) + numbers
        positions = positions if is_regular else positions // 2
        function = stock.remap_positions_for_packed_sequence(function, positions)
    if draw.random() < 0.6:
        groups = runs(draw) if is_regular else runs(draw) % 3
        images = torch.where(groups % 2 == 0, groups, -1)
        function = stock.or_masks(function, stock.blockwise_overlay(images))
    if not is_regular and draw.random() < 0.3:
        function = stock.or_masks(function, stock.chunked_overlay(5, torch.tensor([0, 1])))
    if is_packed:
        function = stock.and_masks(function, stock.packed_sequence_mask_function(numbers))
    return function, is_regular


def shown_by(visibility, queries, keys):
    ahead = torch.arange(keys) - torch.arange(visibility.keys - queries, visibility.keys)[:, None]
    left, right = (keys + queries if side < 0 else side for side in visibility.window)
    shown = (-left <= ahead) & (ahead <= right) & (torch.arange(keys) < visibility.keys)
    if visibility.sequences:
        spans = packing.sequence_spans(visibility.sequences.starts, (2, 1, keys, keys))
        shown = shown & masking.as_mask(spans, keys)
    if visibility.spans is not None:
        shown = shown & masking.as_mask(visibility.spans, keys)
    if visibility.mask is not None:
        shown = shown & torch.nn.functional.pad(visibility.mask, (0, keys - visibility.keys))
    return shown.expand(2, 1, queries, keys)


def test_known_parts_show_what_their_function_does_in_linear_memory():
    with_spans = 0
    for seed in range(400):
        draw = random.Random(seed)
        function, is_regular = random_function(draw)
        cached, spare = draw.choice([0, 0, 9]), draw.choice([0, 0, 4])
        dropped, queries = draw.choice([0, cached // 2]), TOKENS - cached - spare
        padding = (torch.tensor([[0], [3]]) <= PLACES) & (draw.randrange(60) != PLACES)
        padding = draw.choice([None, padding, padding.flip(1)])
        sizes = (2, queries, TOKENS - dropped, cached, dropped, function, padding)
        visibility, expected = MAKE_MASK(*sizes).visibility, stock.eager_mask(*sizes) == 0
        assert torch.equal(shown_by(visibility, *sizes[1:3]), expected), seed
        blind = torch.zeros(2, queries).bool() if visibility.blind is None else visibility.blind
        assert torch.equal(blind, ~expected[:, 0].any(-1)), seed
        assert not is_regular or visibility.mask is None or visibility.mask.shape[2] == 1, seed
        with_spans += visibility.spans is not None
    assert with_spans > 100


@pytest.mark.parametrize(("queries", "keys"), [(9, 9), (4, 11), (11, 4)])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (3, 0), (2, 2), (20, 0), (20, 20)])
def test_a_mask_that_is_a_window_is_left_out(queries, keys, left, right):
    def band(left, right):
        everything = torch.ones(2, 1, queries, keys, dtype=torch.bool)
        return everything.tril(keys - queries + right).triu(keys - queries - left)

    visibility = visibility_of_values(band(left, right))
    assert visibility.is_window and torch.equal(band(*visibility.window), band(left, right))
    padded = band(left, right)
    padded[1, :, :, -1] = False
    with_padding = visibility_of_values(padded)
    assert with_padding.window == visibility.window
    assert torch.equal(with_padding.mask, padded)


IMAGES = stock.blockwise_overlay(torch.where((PLACES > 4) & (PLACES < 15), 0, -1).expand(2, -1))
CAUSAL, RIGHT = stock.causal_mask_function, torch.tensor([[TOKENS], [13]]) > PLACES
CASES = {
    "right padding": (CAUSAL, RIGHT, {"key_spans"}),
    "holes": (CAUSAL, RIGHT | (PLACES > 20), {"mask"}),
    "images": (stock.or_masks(CAUSAL, IMAGES), RIGHT.flip(1), {"key_spans"}),
    "stripes": (lambda batch, head, query, key: (query - key) % 3 == 0, None, {"mask"}),
}


def assert_as_eager(device, function, padding, attend=ATTENTION):
    q, k, v = normal(device, *[(2, 2, TOKENS, 64)] * 3)
    sizes = (2, TOKENS, TOKENS, 0, 0, function, padding)
    expected = (q.float() @ k.float().mT / 8 + stock.eager_mask(*sizes)).softmax(-1) @ v.float()
    out, _ = attend(None, q, k, v, MAKE_MASK(*sizes))
    assert (out.transpose(1, 2) - expected).abs().max() < 0.03


@pytest.mark.parametrize("case", CASES)
def test_a_mask_is_one_call_and_no_bias(emulator, attention_calls, case):
    assert_as_eager(emulator, *CASES[case][:2])
    assert tensor_keywords(attention_calls) == [CASES[case][2]]


@pytest.mark.parametrize("shape", [(2, 1, TOKENS, TOKENS), (1, 2, 1, TOKENS), (TOKENS, 1)])
def test_a_callers_own_bool_mask(emulator, attention_calls, shape):
    q, k, v, values = normal(emulator, *[(2, 2, TOKENS, 64)] * 3, shape)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, values > 0).float()
    for out in (ATTENTION(None, q, k, v, values > 0)[0].transpose(1, 2), sdpa(q, k, v, values > 0)):
        assert (out - expected).abs().max() < 0.03
    assert tensor_keywords(attention_calls) == [{"mask"}] * 2


def test_a_library_without_masks_gets_bounds_or_a_bias(
    emulator, attention_calls, monkeypatch, tmp_path
):
    axes = {"dtype": "bf16", "head_dim": 64, "kv_layout": "paged", "scores": "general"}
    toolchain.build([make_instance("attention", "gfx942", **axes)], tmp_path / "lib")
    monkeypatch.setenv("HIPKILN_LIBRARY", str(tmp_path / "lib"))
    for function, padding, _ in CASES.values():
        assert_as_eager(emulator, function, padding)
    assert ["bias" in call for call in attention_calls] == [False, False, True, True, True]

    monkeypatch.setattr(lenient, "attention", ORDINARY)
    compiled = torch.compile(ATTENTION, fullgraph=True, backend="eager")
    assert_as_eager(emulator, CAUSAL, RIGHT, compiled)
