from functools import partial
from importlib import import_module

import pytest

from hipkiln import InputError, UnsupportedError
from integrations.helpers import assert_right, compiled, framework, ints, normal, qkv

torch = framework("torch")
ops = import_module("hipkiln.torch")
plain = import_module("integrations.gradients")
checkpoint = import_module("torch.utils.checkpoint").checkpoint


@pytest.fixture
def determinism():
    """torch then also fills each new tensor with NaN."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("bias_shape", [(2, 4, 20, 33), (4, 1, 33)])
def test_every_gradient_through_the_result_and_the_lse(device, bias_shape):
    scores = {"scale": 0.2, "window": (9, 2), "softcap": 3.0}
    scores["alibi_slopes"] = torch.tensor([0.1, 0.2, 0.0, 0.05], device=device)

    def attend(function, q, k, v, bias, sinks, **keywords):
        return function(q, k, v, bias=bias, sinks=sinks, **scores, **keywords)

    inputs = *qkv(device), *normal(device, bias_shape, (4,), seed=1)
    ours = partial(attend, ops.attention, return_lse=True)
    plain.assert_gradients(ours, partial(attend, plain.textbook), *inputs)


@pytest.mark.parametrize("loss", [lambda out, lse: lse[..., 13:], lambda out, lse: out.sum((1, 3))])
def test_a_loss_of_the_lse_alone_and_a_gradient_that_is_broadcast(device, loss):
    """The first 13 queries see no key."""
    q, k, v = qkv(device, queries=33, keys=20)
    plain.assert_gradients(
        lambda q, k: loss(*ops.attention(q, k, v, causal=True, return_lse=True)),
        lambda q, k: loss(*plain.textbook(q, k, v.to(q), causal=True)),
        q,
        k,
    )


def test_keys_that_are_not_in_use_get_zeros(device, determinism):
    q, k, v = normal(device, (2, 20, 4, 64), (60, 2, 64), (60, 2, 64))
    layout = {"cu_seqlens_k": ints(device, [3, 30, 55]), "seqlens_k": ints(device, [21, 25])}

    def expected(q, k, v):
        runs = zip(q, (slice(3, 24), slice(30, 55)), strict=True)
        return torch.cat([plain.textbook(x[None], k[None, s], v[None, s])[0] for x, s in runs])

    plain.assert_gradients(partial(ops.attention, **layout), expected, q, k, v)


def test_a_merge_has_the_gradients_of_attention_over_all_the_keys(device):
    def in_parts(q, k, v):
        """The first queries see no key of the second part."""
        first = ops.attention(q, k[:, :20], v[:, :20], window=(-1, 13), return_lse=True)
        second = ops.attention(q, k[:, 20:], v[:, 20:], causal=True, return_lse=True)
        return ops.merge_attention(*map(torch.stack, zip(first, second, strict=True)))

    for function in (in_parts, compiled(in_parts, device)):
        plain.assert_gradients(function, partial(plain.textbook, causal=True), *qkv(device))


def test_one_compiled_graph_trains_at_every_length(device):
    """It is given one tensor as q, k and v, and another as both the starts."""

    def attend(x, starts):
        longest = starts.diff().max()
        layout = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": longest}
        return ops.attention(x, x, x, scale=0.02, causal=True, **layout)

    function = compiled(attend, device, dynamic=True)
    for lengths in ([0, 4, 29], [0, 20, 21, 45]):
        starts = ints(device, lengths)
        with torch._dynamo.config.patch(error_on_recompile=True):
            plain.assert_gradients(
                partial(function, starts=starts),
                lambda x, s=starts: plain.one_by_one(x, x, x, s, s, scale=0.02, causal=True),
                *normal(device, (lengths[-1], 2, 64)),
            )


def test_the_backward_ops_pass_opcheck(device):
    q, k, v = qkv(device)
    out, lse = ops.attention(q, k, v, return_lse=True)
    operands, buffers = (out.clone(), q, k, v, out, lse), map(torch.zeros_like, (q, k, v))
    for op, arguments in [
        (torch.ops.hipkiln.attention_backward, operands),
        (torch.ops.hipkiln.attention_backward_into, (*buffers, *operands)),
    ]:
        verdicts = torch.library.opcheck(op.default, arguments, {"deterministic": True})
        assert set(verdicts.values()) == {"SUCCESS"}


def test_autocast(device):
    q, k, v = qkv(device)
    expected = plain.results_and_gradients(partial(ops.attention, deterministic=True), (q, k, v))

    def attend(q, k, v):
        with torch.autocast(device, torch.bfloat16):
            return ops.attention(q, k, v, deterministic=True)

    for function in (attend, compiled(attend, device)):
        found = plain.results_and_gradients(function, (q.float(), k.float(), v))
        assert [x.dtype for x in found] == [q.dtype, torch.float32, torch.float32, q.dtype]
        assert all(torch.equal(a.bfloat16(), b) for a, b in zip(found, expected, strict=True))
    with torch.autocast(device, torch.float16):
        assert torch.equal(ops.attention(q, k, v), expected[0])
    with pytest.raises(InputError, match="fp32"):
        ops.attention(q.float(), k.float(), v.float())


def test_what_reaches_the_backward_op(emulator, library_calls, request):
    def keywords_of_backward(**keywords):
        plain.results_and_gradients(partial(ops.attention, **keywords), qkv(emulator))
        given = dict(library_calls)["attention_backward"]
        return {name for name, value in given.items() if value is not False}

    assert keywords_of_backward(num_splits=1) == set()
    assert keywords_of_backward(deterministic=True) == {"deterministic"}
    assert keywords_of_backward(bias=torch.zeros(33)) == {"bias"}
    request.getfixturevalue("determinism")
    assert keywords_of_backward() == {"deterministic"}


def test_a_call_that_needs_no_gradient_keeps_nothing(emulator, library_calls):
    q, k, v = qkv(emulator)
    with torch.no_grad():
        assert_right(ops.attention(q, k.requires_grad_(), v), q, k.detach(), v)
    assert not dict(library_calls)["attention"].get("return_lse")


def test_dropout_has_one_mask_in_both_passes(device):
    state = torch.tensor([7, 12], device=device)
    kept = plain.factors((2, 4, 20, 33), 0.3, state)
    ours = partial(ops.attention, dropout_p=0.3, rng_state=state, return_lse=True)
    plain.assert_gradients(ours, partial(plain.textbook, kept=kept), *qkv(device))


def test_dropout_follows_the_seed(device):
    def twice(q, k, v):
        return torch.stack([ops.attention(q, k, v, dropout_p=0.5) for _ in range(2)])

    def after(seed, function):
        torch.manual_seed(seed)
        return torch.cat([function(*qkv(device)) for _ in range(2)])

    for function in (twice, compiled(twice, device)):
        first = after(0, function)
        assert torch.equal(after(0, function), first)
        assert len(torch.cat([first, after(1, function)]).float().unique(dim=0)) == 8


@pytest.mark.parametrize("how", ["reentrant", "not reentrant", "compiled"])
def test_dropout_survives_checkpointing(device, how):
    """The result is linear in v, so with the identity for v it is the weights that were used."""
    q, k = normal(device, *[(1, 64, 2, 64)] * 2)
    v = torch.eye(64)[None, :, None].repeat(1, 1, 2, 1).to(q)

    def layer(q, k, v):
        return ops.attention(q * 1, k, v, dropout_p=0.5) * 1

    def checkpointed(*inputs):
        return checkpoint(layer, *inputs, use_reentrant=how == "reentrant")

    function = compiled(checkpointed, device) if how == "compiled" else checkpointed
    found = plain.results_and_gradients(function, (q, k, v))
    kept = (found[0] != 0).transpose(1, 2)
    assert 0.45 < kept.float().mean() < 0.55
    plain.assert_close_to(lambda *x: plain.textbook(*x, kept=2 * kept)[0], (q, k, v), found)


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_a_new_mask_for_both_passes(gpu):
    q, k, dout = normal(gpu, *[(1, 64, 2, 64)] * 3)
    v = torch.eye(64)[None, :, None].repeat(1, 1, 2, 1).to(q)

    def step():
        leaf = v.detach().requires_grad_()
        out = ops.attention(q, k, leaf, dropout_p=0.5)
        return out.detach(), *torch.autograd.grad(out, leaf, dout)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out, dv = step()
    torch.cuda.synchronize()  # Before a capture, torch writes its seed on the capture's stream.
    masks = []
    for seed in (0, None, None, 0):
        if seed is not None:
            torch.manual_seed(seed)
        graph.replay()
        masks.append(out != 0)
        expected = torch.einsum("bihj,bihd->bjhd", out.float(), dout.float())
        assert (dv - expected).norm() < 0.01 * expected.norm()
    assert torch.equal(masks[0], masks[3])
    assert all(0.45 < (masks[i] != masks[i + 1]).float().mean() < 0.55 for i in range(2))


def test_gradients_that_do_not_exist_are_refused_by_name(emulator):
    q, k, v = qkv(emulator, keys=32)
    q.requires_grad_()
    slopes = torch.ones(4, requires_grad=True)
    pages = {"block_table": ints(emulator, [[1], [0]]), "seqlens_k": ints(emulator, [9, 32])}
    for out, cause in [
        (ops.attention(q, k, v, alibi_slopes=slopes), "no gradient for alibi_slopes"),
        (ops.attention(q, k, v, **pages), "no gradients with block_table"),
        (ops.attention(q, *(x.to(torch.float8_e4m3fnuz) for x in (k, v))), "k is FP8"),
    ]:
        with pytest.raises(UnsupportedError, match=cause):
            out.sum().backward()

    out, lse = ops.attention(q, k, v, return_lse=True)
    [dq] = torch.autograd.grad(out.sum(), q, create_graph=True)
    with pytest.raises(UnsupportedError, match="no second derivative"):
        (dq.sum() + q.sum()).backward()
    with pytest.raises(InputError, match="q requires grad, and attention_backward has no grad"):
        ops.attention_backward(out.detach(), q, k, v, out, lse)
    with pytest.raises(InputError, match="q requires grad, and a call with out= has no gradient"):
        ops.attention(q, k, v, out=torch.empty_like(q))
    with pytest.raises(InputError, match="q requires grad"):
        torch.ops.hipkiln.attention(q, k, v)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        ops.attention(q.detach(), forward_ad.make_dual(k, k), v)
