import os
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from hipkiln import InputError
from integrations.helpers import framework, ints, normal

torch = framework("torch")
flash = import_module("hipkiln.flash_attn")
interface = import_module("hipkiln.flash_attn.flash_attn_interface")
flash_3 = import_module("hipkiln.flash_attn._version_3")
plain = import_module("integrations.gradients")

SCORES = {"scale": 0.2, "window": (9, 2), "softcap": 3.0}
OPTIONS = {"softmax_scale": 0.2, "window_size": (9, 2), "softcap": 3.0}


@pytest.mark.parametrize("dim", [64, 59])
@pytest.mark.parametrize("form", ["", "kvpacked_", "qkvpacked_"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_gradients_with_the_mask_that_is_returned(device, is_packed, form, dim):
    starts, masks = ints(device, [0, 3, 3, 30]), []
    slopes = torch.tensor([0.1, 0.3], device=device)

    def ours(qkv):
        q, k, v = qkv.unbind(-3)
        operands = {"": (q, k, v), "kvpacked_": (q, qkv[..., 1:, :, :]), "qkvpacked_": (qkv,)}[form]
        if is_packed:
            operands += (starts, 27) if form == "qkvpacked_" else (starts, starts, 27, 27)
        function = getattr(flash, f"flash_attn_{'varlen_' * is_packed}{form}func")
        out, _, mask = function(
            *operands, 0.25, alibi_slopes=slopes, return_attn_probs=True, **OPTIONS
        )
        masks.append(mask)
        return out

    def expected(qkv):
        keywords = SCORES | {"alibi_slopes": slopes, "kept": (masks[0] >= 0) / 0.75}
        if is_packed:
            return plain.one_by_one(*qkv.unbind(-3), starts, starts, **keywords)
        return plain.textbook(*qkv.unbind(-3), **keywords)[0]

    shape = (30, 3, 2, dim) if is_packed else (2, 27, 3, 2, dim)
    plain.assert_gradients(ours, expected, *normal(device, shape))
    assert masks[0].shape == (2 + is_packed, 2, 27, 27)
    assert 0.2 < (masks[0] < 0).float().mean() < 0.3


def test_a_stacked_tensor_gets_its_gradient_without_a_copy_and_compiles(device):
    [qkv] = normal(device, (2, 20, 3, 2, 64))
    ours = partial(flash.flash_attn_qkvpacked_func, causal=True)
    out = ours(qkv.requires_grad_())
    [(source, _)] = out.grad_fn.next_functions
    assert source.variable is qkv
    plain.assert_gradients(
        torch.compile(ours, fullgraph=True, backend="aot_eager"),
        lambda qkv: plain.textbook(*qkv.unbind(2), causal=True)[0],
        qkv,
    )


def test_flash_attention_3(device):
    starts = ints(device, [0, 27])

    def split(qkv):
        return qkv.split([4, 2, 2], -2)

    for ours in (
        lambda x: flash_3.flash_attn_func(*split(x), **OPTIONS),
        lambda x: flash_3.flash_attn_qkvpacked_func(x, num_heads_q=4, **OPTIONS),
        lambda x: flash_3.flash_attn_varlen_func(*split(x[0]), starts, starts, 27, 27, **OPTIONS)[
            None
        ],
    ):
        [qkv] = normal(device, (1, 27, 8, 64))
        plain.assert_gradients(ours, lambda x: plain.textbook(*split(x), **SCORES)[0], qkv)
    plain.assert_gradients(
        partial(flash_3.flash_attn_qkvpacked_func, **OPTIONS),
        lambda x: plain.textbook(*x.unbind(2), **SCORES)[0],
        *normal(device, (1, 27, 3, 2, 64)),
    )
    with pytest.raises(InputError, match="num_heads_q is 3"):
        flash_3.flash_attn_qkvpacked_func(qkv, num_heads_q=3)


@pytest.mark.parametrize("dim", [64, 59])
@pytest.mark.parametrize("is_packed", [False, True])
def test_the_private_forms(device, is_packed, dim):
    """The first 13 queries see no key, so their LSE comes back as +inf."""
    inputs = normal(device, (1, 33, 4, dim), *[(1, 20, 2, dim)] * 2)
    q, k, v = (x[0] if is_packed else x for x in inputs)
    layout = (ints(device, [0, 33]), ints(device, [0, 20]), 33, 20) if is_packed else ()
    forward, backward = (
        getattr(interface, f"_wrapped_flash_attn_{'varlen_' * is_packed}{name}")
        for name in ("forward", "backward")
    )
    options = 0.25, 0.2, True, 9, -1, 3.0, None
    out, lse, mask, state = forward(q, k, v, *layout, *options, True)
    dout = plain.results_and_gradients(torch.clone, [out])[1]
    gradients = [torch.full_like(x, torch.nan) for x in (q, k, v)]
    products = backward(dout, q, k, v, out, lse, *gradients, *layout, *options, False, state)

    expected = partial(plain.textbook, causal=True, kept=(mask >= 0) / 0.75, **SCORES)
    found = [x[None] if is_packed else x for x in (out, *gradients)]
    plain.assert_close_to(lambda *x: expected(*x)[0], inputs, found)
    torch.testing.assert_close(products, torch.linalg.vecdot(dout.float(), out.float()).mT)
    with pytest.raises(InputError, match="rng_state"):
        backward(dout, q, k, v, out, lse, *gradients, *layout, *options, False)


def test_ring_attention_over_two_ranks_gives_one_ranks_result_and_gradients(emulator, tmp_path):
    inputs = normal(emulator, (1, 80, 4, 64), *[(1, 80, 2, 64)] * 2)
    whole = plain.results_and_gradients(partial(flash.flash_attn_func, causal=True), inputs)
    dout = plain.results_and_gradients(torch.clone, whole[:1])[1]
    torch.save([*inputs, dout], tmp_path / "given")

    command = [sys.executable, Path(__file__).with_name("ring.py"), tmp_path, "2"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    parts = zip(*(torch.load(tmp_path / f"rank{rank}") for rank in range(2)), strict=True)
    found = [torch.cat(each, 1) for each in parts]
    plain.assert_close_to(lambda *x: plain.textbook(*x, causal=True)[0], inputs, found)
    for ring, single in zip(found, whole, strict=True):
        assert (ring - single).float().norm() < 2**-7 * single.float().norm()


@pytest.mark.parametrize("return_attn_probs", [False, True])
@pytest.mark.parametrize(("dropout_p", "message"), [(True, "pass causal by"), (1.0, "below 1")])
def test_dropping_every_weight_is_refused(emulator, dropout_p, message, return_attn_probs):
    [x] = normal(emulator, (1, 5, 2, 64))
    with pytest.raises(InputError, match=message):
        flash.flash_attn_func(x, x, x, dropout_p, return_attn_probs=return_attn_probs)
