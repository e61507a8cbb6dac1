import runpy
from importlib import import_module

import pytest

from integrations.helpers import EXAMPLES, framework, ints, normal

torch, transformers = framework("torch"), framework("transformers")
plain = import_module("integrations.gradients")
models = import_module("integrations.small_models")
batch, small = models.batch, models.small

EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients(model, inputs, seed=0):
    """Of the logits of the real tokens, in a fixed random direction."""
    torch.manual_seed(seed)
    model.zero_grad()
    logits = model(**inputs, use_cache=False).logits.float()
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
    if "attention_mask" in inputs and "decoder_input_ids" not in inputs:
        direction *= inputs["attention_mask"][..., None]
    (logits * direction).sum().backward()
    return {name: x.grad.float() for name, x in model.named_parameters() if x.grad is not None}


def assert_trains_as(peer, model, inputs, peers_inputs=None):
    """For each parameter, at most twice the peer's error, against the peer in fp32."""
    ours = gradients(model.train(), inputs)
    for each in model.modules():
        if isinstance(each, transformers.PreTrainedModel):
            each.set_attn_implementation(peer)
    theirs, exact = (
        gradients(model.to(t), peers_inputs or inputs) for t in (model.dtype, torch.float32)
    )
    assert ours.keys() == exact.keys()
    for name, right in exact.items():
        allowed = 2 * (theirs[name] - right).norm() + 2**-7 * right.norm()
        assert (ours[name] - right).norm() <= allowed < 0.5 * right.norm(), name


@pytest.mark.parametrize(
    ("kind", "changes", "padding", "side"),
    [
        ("llama", {}, (0, 0), "left"),
        ("llama", {}, (3, 11), "left"),
        ("llama", {}, (0, 11), "right"),
        ("gemma2", {"sliding_window": 6, "attn_logit_softcapping": 2.0}, (0, 11), "right"),
        ("gpt_oss", {"sliding_window": 6, **EXPERTS}, (0, 11), "left"),
    ],
)
def test_padded_batches(device, kind, changes, padding, side):
    assert_trains_as("eager", small(kind, device, **changes), batch(device, padding, side))


def test_the_gradients_of_padded_queries_under_a_float_mask(emulator):
    """They see no key, so their result is the mean of V."""
    visible = torch.ones(20, 20, dtype=torch.bool).tril() & (torch.arange(20) >= 3)
    is_blind = ~visible.any(1, keepdim=True)
    mask = torch.where(visible, 0, torch.finfo(torch.bfloat16).min).bfloat16()[None, None]

    def ours(*inputs):
        return transformers.AttentionInterface()["hipkiln"](None, *inputs, mask)[0].transpose(1, 2)

    def expected(q, k, v):
        return (q * ~is_blind @ k.mT / 8).masked_fill(~visible & ~is_blind, -1e4).softmax(-1) @ v

    plain.assert_gradients(ours, expected, *normal(emulator, *[(1, 2, 20, 64)] * 3))


def test_a_position_bias_learns(emulator):
    sizes = {"d_model": 64, "d_kv": 64, "d_ff": 64, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=models.VOCABULARY, dropout_rate=0.0, **sizes)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="hipkiln")
    inputs = batch(emulator, (0, 11), side="right")
    inputs["decoder_input_ids"] = inputs["input_ids"][:, :20]
    assert_trains_as("eager", model.bfloat16(), inputs)


@pytest.mark.parametrize("bounds", [None, [0, 9, 24, 48], [0, 9, 24, 30, 48]])
def test_packed_sequences_need_no_bias(device, attention_calls, bounds):
    """They need spans if their bounds cut them at other places than their positions do."""
    positions = torch.tensor([[*range(9), *range(15)], [*range(24)]], device=device)
    inputs = {"input_ids": batch(device)["input_ids"], "position_ids": positions}
    peers_inputs = inputs | {"position_ids": positions.clone()}
    if bounds:
        inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = ints(device, bounds)
    if is_cut_elsewhere := bool(bounds and 30 in bounds):
        peers_inputs["position_ids"][1, 6:] -= 6  # Only differences of positions matter.
    assert_trains_as("eager", small("mistral", device, sliding_window=12), inputs, peers_inputs)
    assert ["key_spans" in call for call in attention_calls] == [is_cut_elsewhere] * 2
    assert not any("bias" in call for call in attention_calls)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])  # The second passes its mask by position.
def test_dropout_under_checkpointing(device, kind, use_reentrant):
    rates = {"attention_dropout": 0.3} if kind == "llama" else {"attn_pdrop": 0.3}
    model, inputs = small(kind, device, **rates).train(), batch(device, (0, 11))
    if kind == "llama":  # The first layer gets the mask untouched, and the second does not.

        def look(layer, arguments, keywords):
            keywords["attention_mask"].sum()

        model.model.layers[1].register_forward_pre_hook(look, with_kwargs=True)
    expected, other = (gradients(model, inputs, seed) for seed in (0, 1))
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    for name, found in gradients(model, inputs).items():
        assert (found - expected[name]).norm() <= 0.02 * (other[name] - expected[name]).norm(), name


def test_dropout_is_only_for_training(emulator):
    model, inputs = small("llama", emulator, attention_dropout=0.3), batch(emulator)
    first, second = (model.eval()(**inputs).logits for _ in range(2))
    assert torch.equal(first, second) and not torch.equal(model.train()(**inputs).logits, first)


def test_a_model_compiles_whole_under_autocast(emulator):
    model, inputs = small("llama", emulator, num_hidden_layers=1), batch(emulator, (0, 11))
    model.float().train()
    with torch.autocast("cpu", torch.bfloat16):
        expected = gradients(model, inputs)
        model.compile(fullgraph=True, backend="aot_eager")
        for name, found in gradients(model, inputs).items():
            assert (found - expected[name]).norm() < 0.02 * expected[name].norm(), name


def test_the_examples_loss_follows_sdpas(device):
    """`make finetune` runs it on the real model."""
    example = runpy.run_path(str(EXAMPLES / "finetune.py"))
    model = small("llama", "cpu", vocab_size=256).float()
    batches = [example["pack"](example["made_up"](30), 2, 40, device)] * 6
    ours, theirs = example["compare"](model, batches, 3e-3)
    assert ours == pytest.approx(theirs, rel=0.01) and ours[-1] < 0.6 * ours[0]
