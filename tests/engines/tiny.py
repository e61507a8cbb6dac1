"""Tiny models with random weights, whose results depend strongly on their attention."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

VOCABULARY = 128

_DECODER = {
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
}
_WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_ENCODER = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
_GEMMA_4 = {  # Its last two layers read the caches of the first two.
    "num_hidden_layers": 4,
    "layer_types": _WINDOWS["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
}
_LLAMA_4 = {
    "attention_chunk_size": 32,
    "no_rope_layers": [1, 0],
    "intermediate_size_mlp": 64,
    "interleave_moe_layer_step": 3,
    "moe_layers": [],
}
_DEEPSEEK = {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
}

# Every token goes to every expert, so that no rounding error changes a route.
SETTINGS = {
    "llama": _DECODER,
    "gemma2": _DECODER | _WINDOWS | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 64},
    "gemma3_text": _DECODER | _WINDOWS | {"query_pre_attn_scalar": 64},
    "gemma4_text": _DECODER | _WINDOWS | _GEMMA_4,
    "llama4_text": _DECODER | _LLAMA_4,
    "gpt_oss": _DECODER | _WINDOWS | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "deepseek_v3": _DECODER | _DEEPSEEK,
    "bloom": {"hidden_size": 256, "n_head": 4, "n_layer": 2},
    "bert": _ENCODER | {"intermediate_size": 64},
    "modernbert": _ENCODER | {"intermediate_size": 64, "local_attention": 8},
}


def save(kind, folder, loader="AutoModelForCausalLM", **changes):
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **tokens | SETTINGS[kind] | changes)
    torch.manual_seed(0)
    model = getattr(transformers, loader).from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith("sinks"):
            torch.nn.init.normal_(weight, mean=2)
        elif weight.ndim > 1:
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    model.bfloat16().save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def _tokenizer():
    """A token's text is its number."""
    words = Tokenizer(models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{{ messages[0].content }}"
    return PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)


def prompts(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(3, VOCABULARY, (n,), generator=generator).tolist() for n in lengths]
