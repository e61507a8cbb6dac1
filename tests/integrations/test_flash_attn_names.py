"""What projects import from flash-attn besides its public functions, and under its own name."""

import math
import os
import subprocess
import sys
from importlib import import_module

import pytest

from hipkiln import InputError, UnsupportedError
from integrations.helpers import assert_right, framework, ints, normal, parameters_of

torch = framework("torch")
flash = import_module("hipkiln.flash_attn")
interface = import_module("hipkiln.flash_attn.flash_attn_interface")
padding = import_module("hipkiln.flash_attn.bert_padding")
flash_3 = import_module("hipkiln.flash_attn._version_3")

LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
OPTIONS_3 = (
    "softmax_scale=None causal=False qv=None q_descale=None k_descale=None v_descale=None "
    "window_size=(-1, -1) attention_chunk=0 softcap=0.0 num_splits=1 pack_gqa=None "
    "deterministic=False sm_margin=0 return_attn_probs=False"
)
OF_BACKWARD = "dout q k v out softmax_lse dq dk dv"
OPTIONS_OF_BACKWARD = (
    "dropout_p softmax_scale causal window_size_left window_size_right softcap alibi_slopes "
    "deterministic rng_state=None"
)
# Those of flash-attn 2.8, and of the FlashAttention-3 beside it.
SIGNATURES = {
    interface._flash_attn_forward: "q k v dropout_p softmax_scale causal window_size_left "
    "window_size_right softcap alibi_slopes return_softmax",
    interface._flash_attn_varlen_forward: f"q k v {LENGTHS} dropout_p softmax_scale causal "
    "window_size_left=-1 window_size_right=-1 softcap=0.0 alibi_slopes=None return_softmax=False "
    "block_table=None leftpad_k=None seqused_k=None zero_tensors=False",
    interface._flash_attn_backward: f"{OF_BACKWARD} {OPTIONS_OF_BACKWARD}",
    interface._flash_attn_varlen_backward: f"{OF_BACKWARD} {LENGTHS} {OPTIONS_OF_BACKWARD} "
    "zero_tensors=False",
    flash_3.flash_attn_qkvpacked_func: "qkv softmax_scale=None causal=False q_descale=None "
    "k_descale=None v_descale=None window_size=(-1, -1) attention_chunk=0 softcap=0.0 "
    "deterministic=False num_heads_q=None sm_margin=0 return_attn_probs=False",
    padding.index_first_axis: "input indices",
    padding.unpad_input: "hidden_states attention_mask unused_mask=None",
    padding.pad_input: "hidden_states indices batch seqlen",
    flash_3.flash_attn_func: f"q k v {OPTIONS_3}",
    flash_3.flash_attn_with_kvcache: "q k_cache v_cache k=None v=None qv=None rotary_cos=None "
    "rotary_sin=None cache_seqlens=None cache_batch_idx=None cache_leftpad=None page_table=None "
    "cu_seqlens_q=None cu_seqlens_k_new=None max_seqlen_q=None rotary_seqlens=None q_descale=None "
    "k_descale=None v_descale=None softmax_scale=None causal=False window_size=(-1, -1) "
    "attention_chunk=0 softcap=0.0 rotary_interleaved=True scheduler_metadata=None num_splits=0 "
    "pack_gqa=None sm_margin=0 return_softmax_lse=False",
    flash_3.flash_attn_varlen_func: f"q k v {LENGTHS} seqused_q=None seqused_k=None {OPTIONS_3}",
}


def test_signatures():
    for function, expected in SIGNATURES.items():
        assert parameters_of(function) == expected


def test_the_forward_form(device):
    q, k, v = normal(device, (2, 20, 4, 64), (2, 30, 2, 64), (2, 30, 2, 64))
    slopes = torch.tensor([0.1, 0.2, 0.3, 0.4], device=device)
    forward = interface._wrapped_flash_attn_forward
    out, lse, mask, state = forward(q, k, v, 0.0, 0.2, False, 7, 2, 3.0, slopes, False)
    keywords = {"scale": 0.2, "window": (7, 2), "softcap": 3.0, "alibi_slopes": slopes}
    assert_right((out, lse), q, k, v, return_lse=True, **keywords)
    assert (mask.shape, state.shape, state.dtype) == ((0,), (2,), torch.int64)


def test_the_varlen_forward_form(device):
    q, k, v = normal(device, (25, 4, 64), (48, 2, 64), (48, 2, 64))
    starts_q, starts_k = ints(device, [0, 20, 25]), ints(device, [0, 32, 48])
    used = ints(device, [27, 9])
    expected = {"cu_seqlens_q": starts_q, "cu_seqlens_k": starts_k, "seqlens_k": used}
    pages = [x.view(3, 16, 2, 64).flip(0) for x in (k, v)]
    for keys, table in [((k, v), None), (pages, ints(device, [[2, 1], [0, 0]]))]:
        out, lse, _, _ = interface._wrapped_flash_attn_varlen_forward(
            q, *keys, starts_q, starts_k, 20, 32, 0.0, 0.2, True, block_table=table, seqused_k=used
        )
        assert_right((out, lse), q, k, v, scale=0.2, causal=True, return_lse=True, **expected)


def test_flash_attention_3(device):
    q, k, v = normal(device, (30, 4, 64), (30, 2, 64), (30, 2, 64))
    options = {"softmax_scale": 0.2, "window_size": (7, 2), "softcap": 3.0}
    keywords = {"scale": 0.2, "window": (7, 2), "softcap": 3.0}
    dense = q[None], k[None], v[None]
    assert_right(flash_3.flash_attn_func(*dense, **options), *dense, **keywords)

    starts, used = ints(device, [0, 3, 30]), ints(device, [0, 25])
    out, lse = flash_3.flash_attn_varlen_func(
        q, k, v, starts, starts, 27, 27, seqused_k=used, return_attn_probs=True, **options
    )
    layout = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "seqlens_k": used}
    assert_right((out, lse), q, k, v, return_lse=True, **layout, **keywords)
    assert (lse[:, :3] == -math.inf).all()  # Where flash-attn 2 has +inf.


def test_flash_attention_3_in_fp8(emulator):
    q, k, v = (x.to(torch.float8_e4m3fnuz) for x in normal("cpu", *[(1, 4, 2, 64)] * 3))
    factors = {"q": [[0.5, 1.0]], "k": [[0.25, 2.0]], "v": [[3.0, 0.1]]}
    descales = {f"{name}_descale": torch.tensor(each) for name, each in factors.items()}
    out = flash_3.flash_attn_func(q, k, v, **descales)
    q, k, v = (x.float() * s[..., None] for x, s in zip((q, k, v), descales.values(), strict=True))
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    exact = torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)
    assert ((out - exact).norm(dim=-1) < 0.05 * exact.norm(dim=-1)).all()


def test_what_is_not_computed_is_refused_by_name():
    [q] = normal("cpu", (4, 2, 64))
    starts = ints("cpu", [0, 4])
    packed = q, q, q, starts, starts, 4, 4
    for name, value in [("leftpad_k", starts), ("zero_tensors", True)]:
        with pytest.raises(UnsupportedError, match=name):
            interface._flash_attn_varlen_forward(*packed, 0.0, 1.0, False, **{name: value})
    for name, value in [("seqused_q", starts), ("qv", q), ("attention_chunk", 2)]:
        with pytest.raises(UnsupportedError, match=name):
            flash_3.flash_attn_varlen_func(*packed, **{name: value})
    with pytest.raises(InputError, match="must be 2 or 3"):
        flash.install(4)


def test_padding():
    states = torch.arange(24.0).view(2, 4, 3).requires_grad_()
    mask, unused = torch.tensor([[[0, 1, 1, 0], [1, 0, 0, 0]], [[0, 0, 0, 1], [0, 0, 0, 0]]])
    tokens, indices, starts, longest, used = padding.unpad_input(states, mask, unused)
    assert tokens[:, 0].tolist() == [3, 6, 9, 12] and indices.tolist() == [1, 2, 3, 4]
    assert (starts.tolist(), longest, used.tolist()) == ([0, 3, 4], 3, [2, 1])
    assert (starts.dtype, type(longest), used.dtype) == (torch.int32, int, torch.int32)

    padded = padding.pad_input(*padding.unpad_input(states, mask.bool())[:2], 2, 4)
    assert torch.equal(padded, states * mask[..., None])
    padded.sum().backward()
    assert torch.equal(states.grad, mask[..., None].expand(2, 4, 3).float())


def test_version_3_appends_to_a_cache_and_reads_it_with_packed_queries(device):
    q, new, cache = normal(device, (2, 3, 2, 64), (2, 2, 3, 2, 64), (2, 4, 16, 2, 64))
    table, lengths = ints(device, [[3, 0], [1, 2]]), ints(device, [20, 0])
    call = {"page_table": table, "causal": True}
    out = flash_3.flash_attn_with_kvcache(q, *cache, *new, cache_seqlens=lengths, **call)
    assert torch.equal(cache[:, 1, :3], new[:, 1])
    assert_right(out, q, *cache, block_table=table, seqlens_k=lengths + 3, causal=True)

    layout = {"cu_seqlens_q": ints(device, [0, 5, 6]), "max_seqlen_q": 5}
    q = q.flatten(0, 1)
    out = flash_3.flash_attn_with_kvcache(q, *cache, cache_seqlens=19, **call, **layout)
    lengths = ints(device, [19, 19])
    assert_right(out, q, *cache, block_table=table, seqlens_k=lengths, causal=True, **layout)
    with pytest.raises(UnsupportedError, match="k with cu_seqlens_q or descales"):
        flash_3.flash_attn_with_kvcache(q, *cache, *new, cache_seqlens=19, **call, **layout)


def test_version_3_gives_an_empty_cache_an_lse_of_minus_infinity(device):
    q, k, v = normal(device, *[(1, 2, 2, 64)] * 3)
    _, lse = flash_3.flash_attn_with_kvcache(q, k, v, cache_seqlens=0, return_softmax_lse=True)
    assert (lse == -math.inf).all()


INSTALLING = """
import importlib.metadata, importlib.util, sys
from pytest import raises
from hipkiln import InputError
import hipkiln.flash_attn as ours

with raises(InputError, match="flash_attn is installed, as .*__init__.py.*replace=True"):
    ours.install()
assert "flash_attn" not in sys.modules
ours.install(replace=True)
ours.install()

import flash_attn.bert_padding
from flash_attn.flash_attn_interface import _wrapped_flash_attn_backward, flash_attn_func
assert flash_attn_func is flash_attn.flash_attn_func is ours.flash_attn_func
assert flash_attn.bert_padding.pad_input is ours.bert_padding.pad_input
assert importlib.util.find_spec("flash_attn")
assert importlib.metadata.version("flash-attn") == flash_attn.__version__ == "2.8.3"
assert "flash_attn" in importlib.metadata.packages_distributions()["flash_attn"]
assert importlib.metadata.version("pytest") != "2.8.3"
with raises(ModuleNotFoundError):
    import flash_attn.layers  # Which the hidden one has.

import flash_attn_interface
assert flash_attn_interface.real
with raises(InputError, match="another flash_attn_interface has been imported"):
    ours.install(3, replace=True)
del sys.modules["flash_attn_interface"]
sys.path.remove(sys.argv[1])
ours.install(3)
from flash_attn_interface import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
assert flash_attn_func.__module__.startswith("hipkiln") and "qv" in flash_attn_func.__annotations__
"""


def test_install_gives_us_the_names_but_hides_nothing_unasked(tmp_path):
    (tmp_path / "flash_attn").mkdir()
    for name in ("flash_attn/__init__", "flash_attn/layers", "flash_attn_interface"):
        (tmp_path / f"{name}.py").write_text("real = True")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-c", INSTALLING, tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
