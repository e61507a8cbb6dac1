import inspect
import random
from importlib import import_module
from types import SimpleNamespace

import pytest

from hipkiln import InputError, Plan
from integrations.helpers import assert_right, framework, ints, normal, run_example

torch, transformers = framework("torch"), framework("transformers")
models = import_module("integrations.small_models")
SMALL, VOCABULARY, batch, small = models.SMALL, models.VOCABULARY, models.batch, models.small
TorchDispatchMode = import_module("torch.utils._python_dispatch").TorchDispatchMode

ATTENTION = transformers.AttentionInterface()["hipkiln"]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    attention = torch.nn.attention
    # Not cuDNN, which compiles for each shape.
    backends = [attention.SDPBackend.FLASH_ATTENTION, attention.SDPBackend.MATH]
    with torch.no_grad(), attention.sdpa_kernel(backends):
        yield


def assert_as_good_as(peer, model, logits_of):
    """At most twice the peer's error, both in bf16, against the peer in fp32."""
    model.set_attn_implementation("hipkiln")
    assert model.config._attn_implementation == "hipkiln"
    ours = logits_of(model).float()
    model.set_attn_implementation(peer)
    theirs = logits_of(model).float()
    exact = logits_of(model.float())
    assert (ours - exact).norm() <= 2 * (theirs - exact).norm() < 0.2 * exact.norm()


def cache_name(model):
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def prefill_and_decode(inputs, make_cache=lambda model: None):
    """Logits of a prompt, then of a longer step and a single one through the cache."""

    def logits_of(model):
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        positions, cache, logits = (mask.cumsum(1) - 1).clamp(min=0), make_cache(model), []
        name = cache_name(model)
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


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {}), ("mistral", {"sliding_window": 16}), ("mistral", {"sliding_window": 6})],
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_sequences_packed_by_their_bounds(device, kind, changes, is_edited):
    ids, bounds = batch(device)["input_ids"][:1], ints(device, [0, 9, 24])

    def logits_of(model):
        if model.config._attn_implementation == "hipkiln":
            if is_edited:
                model.model.layers[0].register_forward_pre_hook(copy_the_mask, with_kwargs=True)
            return model(ids, cu_seq_lens_q=bounds, cu_seq_lens_k=bounds).logits
        return torch.cat([model(part).logits for part in ids.split([9, 15], 1)], 1)

    def copy_the_mask(layer, arguments, keywords):
        if (mask := keywords["attention_mask"]) is not None:
            keywords["attention_mask"] = mask.clone()

    assert_as_good_as("sdpa", small(kind, device, **changes), logits_of)


def test_with_a_cache_positions_do_not_pack_as_they_do_not_for_eager(emulator):
    ids = batch(emulator)["input_ids"][:1]
    positions = torch.cat([torch.arange(9), torch.arange(15)])[None]
    model = small("llama", emulator)
    assert_as_good_as("eager", model, lambda model: model(ids, position_ids=positions).logits)


@pytest.mark.parametrize(
    ("kind", "changes", "padding", "side"),
    [
        ("llama", {}, (0, 0), "left"),
        ("llama", {}, (3, 11), "left"),
        ("llama", {}, (0, 2), "right"),
        ("mistral", {"sliding_window": 1024}, (0, 11), "left"),
    ],
)
def test_ordinary_decoders_take_the_fast_kernels_and_compute_no_mask(
    emulator, monkeypatch, attention_calls, kind, changes, padding, side
):
    """Only planned, since the prompt is as long as a real one."""
    model = small(kind, emulator, num_hidden_layers=1, num_attention_heads=32, **changes)
    inputs = batch(emulator, padding, side, tokens=2048)
    kernels = []
    monkeypatch.setattr(
        Plan, "run", lambda plan: kernels.append(plan.launches[0].kernel) or plan.out
    )
    monkeypatch.delattr(transformers.masking_utils, "sdpa_mask")  # Eager's is made from it.
    cache = {cache_name(model): transformers.DynamicCache(config=model.config)}
    model(**inputs, **cache)
    assert len(kernels) == 1 and "general" not in kernels[0] and "split_kv" not in kernels[0]

    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)
    model(inputs["input_ids"][:, :1], attention_mask=mask, **cache)
    assert attention_calls and not any("bias" in call for call in attention_calls)


def test_a_padded_prompt_takes_linear_memory(emulator):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if type(result) is torch.Tensor:
                held = result.untyped_storage().nbytes() // result.element_size()
                self.elements = max(self.elements, held)
            return result

    tokens, model = 400, small("llama", emulator, num_hidden_layers=1)
    with Largest() as largest:
        model(**batch(emulator, (0, 150), tokens=tokens))
    assert 0 < largest.elements <= 2 * tokens * SMALL["hidden_size"] < tokens**2


@pytest.mark.parametrize("seed", range(40))
def test_any_mask_gives_what_eager_attention_gives_with_its_own(emulator, seed):
    """In every row, padded ones too, and whether or not the model has looked at the mask."""
    stock, draw = transformers.masking_utils, random.Random(seed)
    queries, cached, spare = draw.choice([1, 5, 19]), draw.choice([0, 7]), draw.choice([0, 0, 4])
    dropped = draw.choice([0, cached // 2])
    keys = queries + cached + spare - dropped
    functions = [
        stock.causal_mask_function,
        stock.causal_mask_function,
        stock.bidirectional_mask_function,
        stock.sliding_window_causal_mask_function(4),
        stock.sliding_window_bidirectional_mask_function(3),
        stock.chunked_causal_mask_function(4, torch.tensor([0, 1, 2])),
    ]
    places = torch.arange(queries + cached)
    begins, ends = (torch.randint(0, draw.choice([1, 6]), (3, 1)) for _ in range(2))
    padding = (begins <= places) & (places < len(places) - ends) & (places != draw.randrange(40))
    sizes = (3, queries, keys, cached, dropped, functions[seed % 6], padding)
    exact = stock.eager_mask(*sizes, dtype=torch.bfloat16)
    q, k, v = normal(emulator, (3, 4, queries, 64), *[(3, 2, keys, 64)] * 2, seed=seed)
    weights = (q.float() @ k.float().repeat_interleave(2, 1).mT / 8 + exact).softmax(-1)
    expected = (weights @ v.float().repeat_interleave(2, 1)).transpose(1, 2)

    mask = transformers.AttentionMaskInterface()["hipkiln"](*sizes, dtype=torch.bfloat16)
    for _ in range(2):
        out, _ = ATTENTION(None, q, k, v, mask)
        assert (out - expected).abs().max() < 0.03
        assert torch.equal(mask, exact)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mask_that_is_edited_in_place_through_a_view(emulator, mode):
    with mode():
        mask = transformers.AttentionMaskInterface()["hipkiln"](1, 5, 5)
        assert mask.to("cpu", non_blocking=True) is mask and mask.size(-1) == 5 and mask.visibility
        mask[0].fill_(0)
        [x] = normal(emulator, (1, 5, 2, 64))
        assert_right(ATTENTION(None, *[x.transpose(1, 2)] * 3, mask)[0], x, x, x)


def test_layers_that_are_compiled_one_by_one(emulator):
    model, inputs = small("llama", emulator), batch(emulator, (0, 11))
    expected = model(**inputs, use_cache=False).logits.float()
    for layer in model.model.layers:
        layer.compile(fullgraph=True, backend="aot_eager")
    assert (model(**inputs, use_cache=False).logits - expected).norm() < 0.02 * expected.norm()


def test_a_compiled_model_generates_with_a_static_cache(emulator):
    model, inputs = small("llama", emulator, num_hidden_layers=1), batch(emulator, (0, 11))
    options = {"max_new_tokens": 3, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**inputs, **options)
    model.forward = torch.compile(model.forward, fullgraph=True, backend="eager")
    assert torch.equal(model.generate(**inputs, **options), expected)


def test_a_model_that_edits_its_mask(emulator):
    layers = ["compressed_sparse_attention", "heavily_compressed_attention"]
    changes = {"layer_types": layers, "compress_rates": dict(zip(layers, (4, 8), strict=True))}
    changes |= {"n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    changes |= {"q_lora_rank": 32, "o_lora_rank": 32, "o_groups": 2, "sliding_window": 6}
    model, ids = small("deepseek_v4", emulator, **changes), batch(emulator)["input_ids"]
    assert_as_good_as("eager", model, lambda model: model(ids).logits)


def test_fewer_queries_than_keys_in_layers_that_share_a_cache(emulator):
    changes = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "global_head_dim": 64}
    changes |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
    changes |= {"vocab_size_per_layer_input": VOCABULARY, "initializer_range": 0.02}
    model, ids = small("gemma4_text", emulator, **changes), batch(emulator)["input_ids"]
    assert_as_good_as("eager", model, lambda model: model(ids, logits_to_keep=4).logits)


def test_queries_of_batch_1_are_broadcast(emulator):
    q, k, v = normal(emulator, (1, 3, 2, 64), *[(3, 15, 2, 64)] * 2)
    out, _ = ATTENTION(None, *(x.transpose(1, 2) for x in (q, k, v)), None)
    assert_right(out, q.repeat(3, 1, 1, 1), k, v)


def eager_attention_forward(module, query, key, value, attention_mask, temperature=1, **others):
    """Of a model that nobody has heard of."""
    return query / temperature * others.get("decay", 1) * module.gate


class Novel(torch.nn.Module):
    gate = is_causal = None


def test_what_an_unknown_model_s_eager_function_reads_is_not_dropped(emulator):
    layer, [x] = Novel(), normal(emulator, (1, 2, 5, 64))
    assert ATTENTION(layer, x, x, x, None, use_cache=True)[0].shape == (1, 5, 2, 64)
    for name in ("temperature", "decay"):
        with pytest.raises(InputError, match=f"cannot serve {name}"):
            ATTENTION(layer, x, x, x, None, **{name: 2})
    layer.is_causal = True
    assert_right(ATTENTION(layer, x, x, x, None)[0], *[x.transpose(1, 2)] * 3)
    with pytest.raises(InputError, match="calls itself causal but passes no mask"):
        ATTENTION(SimpleNamespace(is_causal=True), x, x, x, None)
    layer.gate = torch.ones(2)
    with pytest.raises(InputError, match=r"cannot serve Novel\.gate"):
        ATTENTION(layer, x, x, x, None)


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
    out, _ = ATTENTION(None, *heads_first, bias, s_aux=sinks)
    assert_right(out, q, k, v, bias=bias, sinks=sinks.float())


def test_refusals(emulator):
    model, inputs = small("llama", emulator), batch(emulator)
    with pytest.raises(InputError, match="output_attentions"):
        model(**inputs, output_attentions=True)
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
    names = capsys.readouterr().out.partition("the model ran on")[2].split()
    assert len(names) == 2 and all(name.startswith("attn_bf16_d64_") for name in names)


def test_the_logits_of_vit(emulator):
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", dtype=torch.bfloat16, attn_implementation="hipkiln"
    )
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 7, 7), 224, mode="bicubic")
    assert_as_good_as("sdpa", model, lambda model: model(image.to(model.dtype)).logits)


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt", "mpnet"])
def test_a_model_that_computes_attention_itself_is_refused(kind):
    """It would never call hipkiln."""
    config = transformers.AutoConfig.for_model(kind)
    with torch.device("meta"):
        assert transformers.AutoModel.from_config(config, attn_implementation="eager") is not None
        with pytest.raises(InputError, match="computes attention itself"):
            transformers.AutoModel.from_config(config, attn_implementation="hipkiln")
