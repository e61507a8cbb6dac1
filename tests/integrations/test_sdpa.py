"""The stand-in for torch's `scaled_dot_product_attention`."""

import math
from functools import partial
from importlib import import_module

import pytest

from hipkiln import InputError
from integrations.helpers import compiled, framework, normal

torch = framework("torch")
ours = import_module("hipkiln.torch").scaled_dot_product_attention
plain = import_module("integrations.gradients")
theirs = plain.torchs_sdpa


def assert_as_torch(*inputs, **keywords):
    plain.assert_gradients(partial(ours, **keywords), partial(theirs, **keywords), *inputs)


@pytest.mark.parametrize(("queries", "keys"), [(20, 20), (20, 33), (33, 20), (1, 20)])
def test_is_causal_is_aligned_top_left(device, queries, keys):
    q, k, v = normal(device, (2, 2, queries, 64), *[(2, 2, keys, 64)] * 2)
    if queries == 1:  # It sees one key, so the gradients of q and k are nothing but rounding.
        assert torch.equal(ours(q, k, v, is_causal=True), v[:, :, :1])
    else:
        assert_as_torch(q, k, v, is_causal=True, scale=0.2)


@pytest.mark.parametrize(
    ("q", "k", "v", "enable_gqa"),
    [
        ((), (), (), False),
        ((3,), (3,), (3,), False),
        ((2, 2, 2), (2, 2, 2), (2, 2, 2), False),
        ((2, 4), (1, 1), (), False),
        ((1, 1), (2, 3), (2, 3), False),
        ((2,), (2, 1, 2), (3, 1), False),
        ((2, 4), (2, 2), (2, 2), True),
        ((1, 6), (1, 2), (1, 3), True),
    ],
)
def test_any_rank_and_broadcasting(device, q, k, v, enable_gqa):
    inputs = normal(device, (*q, 20, 64), (*k, 24, 64), (*v, 24, 64))
    assert_as_torch(*inputs, enable_gqa=enable_gqa)


def test_any_strides_and_head_dims(device):
    q, k, v = normal(device, (1, 2, 59, 20), (1, 24, 2, 118), (1, 2, 24, 37))
    assert_as_torch(q.mT, k[..., ::2].transpose(1, 2), v)
    q, k, v = normal(device, *[(1, 2, 20, 67)] * 3)
    assert_as_torch(q[..., 1:65], k[..., 3:], v[..., :64])


@pytest.mark.parametrize("shape", [(24,), (20, 24), (20, 1), (3, 1, 1, 24), (2, 1, 2, 20, 24)])
def test_masks(device, shape):
    *inputs, bias = normal(device, (2, 3, 2, 20, 64), *[(2, 3, 2, 24, 64)] * 2, shape)
    if shape[-1] > 1:  # Else the softmax does not depend on it.
        assert_as_torch(*inputs, bias)
    assert_as_torch(*inputs, attn_mask=(bias > -0.5).expand(2, 3, 2, 20, 24))


def test_a_query_that_sees_no_key_gets_zeros(device):
    q, k, v, bias = normal(device, *[(1, 2, 20, 64)] * 3, (20, 20))
    bias[3] = -math.inf
    assert_as_torch(q, k, v, bias.mT.contiguous().mT)
    assert not ours(q, k, v, bias.float())[:, :, 3].any()
    for queries, keys in [(20, 0), (0, 20)]:
        inputs = q[:, :, :queries], k[:, :, :keys], v[:, :, :keys]
        found = plain.results_and_gradients(ours, inputs)
        assert [x.shape for x in found] == [x.shape for x in (inputs[0], *inputs)]
        assert not any(x.any() for x in found)
    assert ours(q[0, :0], k[0, :0], v[0, :0]).shape == (0, 20, 64)


def test_a_row_that_the_least_finite_number_hides_spoils_no_gradient(device):
    inputs = normal(device, *[(1, 2, 20, 64)] * 3)
    bias = torch.zeros(20, 20, dtype=torch.bfloat16, device=device)
    bias[:, :3] = bias[:3] = torch.finfo(bias.dtype).min
    plain.assert_gradients(
        lambda *x: ours(*x, bias)[:, :, 3:], lambda *x: theirs(*x, bias.to(x[0]))[:, :, 3:], *inputs
    )


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("hidden", [torch.finfo(torch.bfloat16).min, -1e9, -1e6])
def test_the_gradients_of_a_row_that_a_huge_number_hides(device, hidden, is_causal):
    """They are those of the result. That is the mean of V if the number absorbs the scores."""
    inputs = normal(device, *[(1, 2, 20, 64)] * 3)
    place = torch.arange(20, device=device)
    is_first = place[:, None] < 3
    visible = (place >= 3) & (is_causal | ~is_first)
    bias = torch.where(visible[:1] if is_causal else visible, 0, hidden).bfloat16()

    def expected(q, k, v):
        seen = (visible | is_first) & ((place <= place[:, None]) | (not is_causal))
        return theirs(q * ~is_first if hidden < -1e8 else q, k, v, seen)

    plain.assert_gradients(partial(ours, attn_mask=bias, is_causal=is_causal), expected, *inputs)
    if hidden < -1e8:
        plain_result = ours(*inputs, bias, is_causal=is_causal)
        assert (plain_result - expected(*inputs)).abs().max() < 0.03


@pytest.mark.parametrize("first", [(0, 2), (2, 0), (0,)])
def test_an_empty_call_gives_its_mask_a_gradient(emulator, first):
    inputs = normal(emulator, *[(*first, 5, 64)] * 3, (5, 5))
    found, expected = (plain.results_and_gradients(each, inputs) for each in (ours, theirs))
    assert found[0].dtype == torch.bfloat16 and found[0].shape == expected[0].shape
    assert [x.shape for x in found[1:]] == [x.shape for x in inputs] and not found[-1].any()


def test_a_mask_with_is_causal_and_torchs_causal_biases(emulator):
    biases = import_module("torch.nn.attention.bias")
    q, k, v, bias = normal(emulator, (1, 2, 20, 64), *[(1, 2, 24, 64)] * 2, (20, 24))
    everything = torch.ones(20, 24, dtype=torch.bool)
    for keywords, visible in [
        ({"attn_mask": bias > -1, "is_causal": True}, (bias > -1).tril()),
        ({"attn_mask": biases.causal_upper_left(20, 24)}, everything.tril()),
        ({"attn_mask": biases.causal_lower_right(20, 24)}, everything.tril(4)),
    ]:
        plain.assert_gradients(
            partial(ours, **keywords), partial(theirs, attn_mask=visible), q, k, v
        )
    with pytest.raises(InputError, match="for 5 queries and 9 keys, but there are 20 and 24"):
        ours(q, k, v, biases.causal_lower_right(5, 9))


def test_dropout(device):
    q, k = normal(device, *[(1, 2, 64, 64)] * 2)
    v = torch.eye(64).to(q)
    with torch.no_grad():
        dropped, weights = ours(q, k, v, None, 0.25), theirs(q, k, v)
    assert 0.22 < (dropped == 0).float().mean() < 0.28
    assert (0.75 * dropped - weights * (dropped != 0)).norm() < 0.02 * weights.norm()


def test_it_compiles_whole_under_autocast(device):
    def attend(function, q, k, v, bias):
        with torch.autocast(device, torch.bfloat16, enabled=q.dtype == torch.float32):
            return function(q, k, v, bias, enable_gqa=True) + function(q, q, q, is_causal=True)

    function = compiled(partial(attend, ours), device, dynamic=True)
    inputs = [x.float() for x in normal(device, (2, 4, 20, 64), *[(2, 2, 24, 64)] * 2, (20, 24))]
    plain.assert_gradients(function, partial(attend, theirs), *inputs)


X = normal("cpu", (2, 4, 5, 64))[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": X.float()}, r"query is torch.float32.*torch\.autocast"),
        ({"key": X.half()}, "torch.bfloat16, torch.float16 and torch.bfloat16"),
        ({"key": X[0, 0, 0]}, "key has rank 1"),
        ({"key": X[:, :2], "value": X[:, :2]}, "pass enable_gqa=True"),
        ({"key": X[:, :3], "enable_gqa": True}, "must divide"),
        ({"value": X[:, :, :4]}, "key has length 5 but value has 4"),
        ({"value": X[[0, 1, 1]]}, "do not broadcast"),
        ({"attn_mask": torch.ones(5, 6)}, r"attn_mask is \[5, 6\].*\[2, 4, 5, 5\]"),
        ({"attn_mask": torch.ones(5, 5).long()}, "attn_mask is torch.int64"),
        ({"dropout_p": -0.1}, "dropout_p"),
        ({"query": torch.nested.as_nested_tensor(X, layout=torch.jagged)}, "nested"),
    ],
)
def test_refusals(emulator, changes, message):
    with pytest.raises(InputError, match=message):
        ours(**{"query": X, "key": X, "value": X} | changes)


def test_a_diffusers_model(emulator, monkeypatch, library_calls):
    """It attends to itself, and through a mask to a text, at a head dim that is not ours."""
    torch.manual_seed(0)
    model = framework("diffusers").PixArtTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=36,
        num_layers=2,
        cross_attention_dim=72,
        caption_channels=16,
        sample_size=12,
    )
    keywords = {"timestep": torch.tensor([10, 700])}
    keywords["encoder_attention_mask"] = (torch.arange(20) < torch.tensor([[20], [7]])).long()

    def denoise(function, image, text):
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", function)
        return model.to(image.dtype)(image, text, **keywords).sample

    model.bfloat16().requires_grad_(False)
    inputs = normal(emulator, (2, 4, 12, 12), (2, 20, 16))
    plain.assert_gradients(partial(denoise, ours), partial(denoise, theirs), *inputs)
    assert [op for op, _ in library_calls] == ["attention"] * 4 + ["attention_backward"] * 4
