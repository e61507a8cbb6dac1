import inspect
from importlib import import_module

import pytest

from hipkiln import InputError
from integrations.helpers import assert_right, framework, ints, normal, run_example

torch, transformers = framework("torch"), framework("transformers")
masks = import_module("hipkiln.integrations.masks")
import_module("hipkiln.transformers")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 96
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "initializer_range": 0.1,  # At the usual 0.02, attention hardly moves the logits.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    attention = torch.nn.attention
    # Not cuDNN, which compiles for each shape.
    backends = [attention.SDPBackend.FLASH_ATTENTION, attention.SDPBackend.MATH]
    with torch.no_grad(), attention.sdpa_kernel(backends):
        yield


def small(kind, device, **changes):
    config = transformers.AutoConfig.for_model(kind, **SMALL | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="hipkiln")
    return model.to(device, torch.bfloat16).eval()


def batch(device, padding=(0, 0), side="left", tokens=24):
    mask = torch.arange(tokens) >= torch.tensor(padding)[:, None]
    mask = mask.long() if side == "left" else mask.long().flip(1)
    ids = torch.randint(1, VOCABULARY, mask.shape) * mask
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


def assert_as_good_as(peer, model, logits_of):
    """At most twice the peer's error, both in bf16, against the peer in fp32."""
    model.set_attn_implementation("hipkiln")
    assert model.config._attn_implementation == "hipkiln"
    ours = logits_of(model).float()
    model.set_attn_implementation(peer)
    theirs = logits_of(model).float()
    exact = logits_of(model.float())
    assert (ours - exact).norm() <= 2 * (theirs - exact).norm() < 0.2 * exact.norm()


def prefill_and_decode(inputs, make_cache=lambda model: None):
    """Logits of a prompt, then of a longer step and a single one through the cache."""

    def logits_of(model):
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        positions, cache, logits = (mask.cumsum(1) - 1).clamp(min=0), make_cache(model), []
        renamed = "cache" in inspect.signature(model.forward).parameters
        name = "cache" if renamed else "past_key_values"
        for begin, end in [(0, 20), (20, 23), (23, 24)]:
            step = {"attention_mask": mask[:, :end], "position_ids": positions[:, begin:end]}
            result = model(ids[:, begin:end], use_cache=True, **step, **{name: cache})
            cache = getattr(result, name)
            logits.append(result.logits)
        return torch.cat(logits, 1)[mask.bool()]

    return logits_of


@pytest.mark.parametrize("padding", [(0, 0), (0, 11)])
@pytest.mark.parametrize(
    ("kind", "changes", "peer"),
    [
        ("llama", {}, "sdpa"),
        ("mistral", {"sliding_window": 6}, "sdpa"),
        ("gemma2", {"sliding_window": 6, "attn_logit_softcapping": 0.5}, "eager"),
    ],
)
def test_decoders(device, kind, changes, peer, padding):
    logits_of = prefill_and_decode(batch(device, padding))
    assert_as_good_as(peer, small(kind, device, **changes), logits_of)


@pytest.mark.parametrize("padding", [(0, 0), (0, 11)])
def test_a_static_cache(device, padding):
    def make_cache(model):
        return transformers.StaticCache(config=model.config, max_cache_len=40)

    logits_of = prefill_and_decode(batch(device, padding), make_cache)
    assert_as_good_as("sdpa", small("llama", device), logits_of)


def test_greedy_generation_from_a_random_llama(device):
    """Random logits have near ties, so each token is scored by sdpa instead of compared."""
    model, inputs = small("llama", device), batch(device, (0, 11))
    tokens = model.generate(**inputs, max_new_tokens=6, do_sample=False)
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 6), value=1)
    model.set_attn_implementation("sdpa")
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = model(tokens, attention_mask=mask, position_ids=positions).logits[:, -7:-1].float()
    chosen = logits.gather(2, tokens[:, -6:, None])[..., 0]
    assert (logits.amax(2) - chosen).max() < 0.1 * logits.std()


def test_sequences_packed_by_their_positions(device):
    ids = batch(device)["input_ids"][:1]
    positions = torch.cat([torch.arange(9), torch.arange(15)])[None].to(device)
    assert_as_good_as(
        "sdpa",
        small("llama", device),
        lambda model: model(ids, position_ids=positions, use_cache=False).logits,
    )


def test_sequences_packed_by_their_bounds(device):
    ids, bounds = batch(device)["input_ids"][:1], ints(device, [0, 9, 24])

    def logits_of(model):
        if model.config._attn_implementation == "hipkiln":
            return model(ids, cu_seq_lens_q=bounds, cu_seq_lens_k=bounds).logits
        return torch.cat([model(part).logits for part in ids.split([9, 15], 1)], 1)

    assert_as_good_as("sdpa", small("llama", device), logits_of)


def test_a_padded_model_compiles_whole(emulator):
    model, inputs = small("mistral", emulator, sliding_window=6), batch(emulator, (0, 11))
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    ours, eager = (each(**inputs, use_cache=False).logits for each in (compiled, model))
    assert torch.equal(ours, eager)


def test_an_encoder_and_decoder_with_position_biases(emulator):
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=64, d_kv=64, d_ff=64, num_layers=1, num_heads=2
    )
    inputs = batch(emulator, (0, 11), side="right")
    inputs["decoder_input_ids"] = inputs["input_ids"][:, :5]
    logits = {}
    for name in ("hipkiln", "eager"):
        torch.manual_seed(0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=name)
        logits[name] = model.bfloat16().eval()(**inputs).logits
    assert (logits["hipkiln"] - logits["eager"]).norm() < 0.02 * logits["eager"].norm()


def test_sinks_and_an_additive_mask(device):
    q, k, v, bias, sinks = normal(device, *[(1, 5, 2, 64)] * 3, (1, 1, 5, 5), (2,))
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    out, _ = transformers.AttentionInterface()["hipkiln"](None, *heads_first, bias, s_aux=sinks)
    assert_right(out, q, k, v, bias=bias, sinks=sinks.float())


@pytest.mark.parametrize(("queries", "keys"), [(9, 9), (4, 11), (11, 4)])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (3, 0), (2, 2), (20, 0), (20, 20)])
def test_a_mask_that_is_a_window_needs_no_bias(queries, keys, left, right):
    def band(left, right):
        everything = torch.ones(2, 1, queries, keys, dtype=torch.bool)
        return everything.tril(keys - queries + right).triu(keys - queries - left)

    keywords = masks.as_keywords(band(left, right))
    assert keywords["bias"] is None and torch.equal(band(*keywords["window"]), band(left, right))
    padded = band(left, right)
    padded[1, :, :, -1] = False
    with_padding = masks.as_keywords(padded)
    assert with_padding["window"] == keywords["window"]
    assert torch.equal(with_padding["bias"].exp(), padded.bfloat16())


def test_refusals(emulator):
    model, inputs = small("llama", emulator, attention_dropout=0.1), batch(emulator)
    with pytest.raises(InputError, match="output_attentions"):
        model(**inputs, output_attentions=True)
    with pytest.raises(InputError, match=r"dropout is 0\.1"):
        model.train()(**inputs)
    with torch.enable_grad(), pytest.raises(InputError, match=r"requires grad.*torch\.no_grad"):
        model.eval()(**inputs)
    with pytest.raises(InputError, match=r"torch\.float32.*dtype=torch\.bfloat16"):
        model.float()(**inputs)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(**inputs).logits.isfinite().all()


def test_the_example_generates_what_sdpa_does(emulator, capsys):
    made = run_example("transformers_generate", emulator)
    assert "The capital of France is Paris" in capsys.readouterr().out
    assert made["name"] == SMOLLM and not made["batch"]["attention_mask"][0, 0]
    made["model"].set_attn_implementation("sdpa")
    expected = made["model"].generate(**made["batch"], max_new_tokens=4, do_sample=False)
    assert torch.equal(made["generated"], expected)


def test_the_library_of_init_serves_its_model(emulator, capsys):
    run_example("model_library", emulator)
    [name] = capsys.readouterr().out.partition("the model ran on")[2].split()
    assert name.startswith("attn_bf16_d64_")


def test_the_logits_of_vit(emulator):
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", dtype=torch.bfloat16, attn_implementation="hipkiln"
    )
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 7, 7), 224, mode="bicubic")
    assert_as_good_as("sdpa", model, lambda model: model(image.to(model.dtype)).logits)


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt", "mpnet"])
def test_a_model_that_computes_attention_itself_is_refused(kind):
    """It would get the masks and not the function, and so attend to the future and to padding."""
    config = transformers.AutoConfig.for_model(kind)
    with torch.device("meta"):
        assert transformers.AutoModel.from_config(config, attn_implementation="eager") is not None
        with pytest.raises(InputError, match="computes attention itself"):
            transformers.AutoModel.from_config(config, attn_implementation="hipkiln")
