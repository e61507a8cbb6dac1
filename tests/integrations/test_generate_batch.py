"""transformers' continuous batching. Each step's logits are compared with eager attention's."""

from importlib import import_module

import pytest

from integrations.helpers import assert_right, framework, ints, normal

torch, transformers = framework("torch"), framework("transformers")
pytest.importorskip("transformers", "5.27")
models = import_module("integrations.small_models")

WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"num_key_value_heads": 2, "first_k_dense_replace": 2, "head_dim": 16}
LATENT |= {"kv_lora_rank": 32, "qk_nope_head_dim": 48, "qk_rope_head_dim": 16, "v_head_dim": 32}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "gemma2": WINDOWS | {"attn_logit_softcapping": 2.0},
    "gpt_oss": WINDOWS | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "deepseek_v3": LATENT,
}
NEW_TOKENS = 8


@pytest.mark.parametrize("kind", MODELS)
def test_generate_batch(kind, device, attention_calls):
    torch.manual_seed(0)
    model = models.small(kind, device, intermediate_size=64, **MODELS[kind])
    prompts = [torch.randint(1, models.VOCABULARY, (length,)).tolist() for length in (45, 3, 14)]
    results = model.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(
            page_size=16, num_blocks=32, max_batch_tokens=32, return_logprobs=True
        ),
        progress_bar=False,
    ).values()
    assert [len(each.generated_tokens) for each in results] == [NEW_TOKENS] * 3
    paged = {"block_table" in call for call in attention_calls}
    assert paged == ({False, True} if kind == "llama" else {False})

    @torch.no_grad()
    def eager(dtype):
        model.to(dtype).set_attn_implementation("eager")
        for each in results:
            tokens = torch.tensor([each.prompt_ids + each.generated_tokens], device=device)
            logprobs = model(tokens).logits[0, -NEW_TOKENS - 1 : -1].float().log_softmax(-1)
            yield from logprobs[range(NEW_TOKENS), each.generated_tokens].tolist()

    ours = torch.tensor([value for each in results for value in each.logprobs])
    theirs, exact = (torch.tensor([*eager(dtype)]) for dtype in (torch.bfloat16, torch.float32))
    assert (ours - exact).norm() <= 2 * (theirs - exact).norm() < 0.05 * exact.norm()


def test_a_sequence_that_only_pads_a_graphs_batch_writes_nothing(device):
    q, k, v, k_cache, v_cache = normal(device, *[(1, 1, 3, 64)] * 3, *[(4, 16, 1, 64)] * 2)
    expected_k, expected_v = k_cache.clone(), v_cache.clone()
    for cache, new in ((expected_k, k), (expected_v, v)):
        cache[0, 3], cache[1, 15] = new[0, :, 0], new[0, :, 1]
    table, starts = ints(device, [[2, 0], [1, -1], [-1, -1]]), ints(device, [0, 1, 2, 2])
    step = {"cu_seq_lens_q": starts, "cu_seq_lens_k": ints(device, [0, 20, 36, 36])}
    step |= {"block_table": table, "k_cache": k_cache, "v_cache": v_cache}
    layer = torch.nn.Identity().eval()
    layer.config = transformers.LlamaConfig()
    out, _ = transformers.AttentionInterface()["hipkiln"](
        layer, q, k, v, None, max_length_q=1, write_index=[], **step
    )
    assert torch.equal(k_cache, expected_k) and torch.equal(v_cache, expected_v)
    layout = {"block_table": table[:2], "seqlens_k": ints(device, [20, 16])}
    assert_right(out[0, :2, None], q[0, 0, :2, None, None], k_cache, v_cache, **layout)
