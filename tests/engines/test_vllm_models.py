"""Tiny models through real vLLM, on the emulator."""

import re

import pytest
import torch
from transformers import AutoModel

from engines import offline, tiny
from engines.judge import Answer, Fp8Cache, assert_as_close, assert_logprobs_match
from runtime.conftest import rocm  # noqa: F401

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm_environment")]

FIRST = tiny.prompts(70, 3, 21, 1, 40)
# The first shares 64 tokens with an earlier prompt.
SECOND = [FIRST[0][:64] + tiny.prompts(20, seed=1)[0], *tiny.prompts(9, seed=2)]


def generate(folder, *rounds, **options):
    done = offline.run(folder, *rounds or (FIRST, SECOND), **options)
    assert "| HIPKILN" in done.log  # In vLLM's table of each layer's back end.
    done.answers = [Answer(*each) for each in done.results]
    return done


@pytest.mark.parametrize(
    "kind",
    ["gemma2", "gemma3_text", "gemma4_text", "llama4_text", "gpt_oss", "deepseek_v3", "bloom"],
)
def test_chunked_prefill_decode_and_a_cached_prefix(kind, tmp_path):
    done = generate(tiny.save(kind, tmp_path))
    assert done.answers[len(FIRST)].cached == 64
    assert ("Using HIPKILN MLA prefill backend" in done.log) == (kind == "deepseek_v3")
    assert_logprobs_match(tmp_path, done.answers)


@pytest.mark.parametrize(
    ("kind", "scales"),
    [
        ("llama", ([0.25, 0.0625], [0.125, 0.5])),
        ("gpt_oss", (0.25, 0.5)),
        ("deepseek_v3", (0.25, 1.0)),
    ],
)
def test_an_fp8_cache(kind, scales, tmp_path):
    done = generate(tiny.save(kind, tmp_path), kv_cache_dtype="fp8", scales=scales)
    assert_logprobs_match(tmp_path, done.answers, Fp8Cache)


@pytest.mark.parametrize("kind", ["llama", "deepseek_v3"])
def test_speculation(kind, tmp_path):
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    every_token = list(range(3, tiny.VOCABULARY))  # So that each new token finds a draft.
    done = generate(
        tiny.save(kind, tmp_path),
        [every_token, every_token[::-1], *tiny.prompts(30)],
        speculative_config=drafts | {"prompt_lookup_max": 2},
        max_model_len=160,
    )
    assert done.counts["vllm:spec_decode_num_draft_tokens"] > offline.NEW_TOKENS
    assert_logprobs_match(tmp_path, done.answers)


@pytest.mark.parametrize("kind", ["gpt_oss", "deepseek_v3"])
def test_batch_invariance(kind, tmp_path, vllm_environment):
    vllm_environment.setenv("VLLM_BATCH_INVARIANT", "1")
    rounds = [FIRST[0]], [FIRST[2], FIRST[1], FIRST[0]]
    done = generate(tiny.save(kind, tmp_path), *rounds, enable_prefix_caching=False)
    alone, *_, among_others = done.answers
    assert alone == among_others
    assert_logprobs_match(tmp_path, done.answers)


@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_an_encoder(kind, tmp_path):
    prompts = tiny.prompts(50, 3, 21, 1)
    done = offline.run(
        tiny.save(kind, tmp_path, "AutoModel"),
        prompts,
        runner="pooling",
        pooler_config={"task": "token_embed", "use_activation": False},
        max_num_batched_tokens=128,
    )
    assert "| HIPKILN" in done.log

    @torch.no_grad()
    def eager(dtype):
        model = AutoModel.from_pretrained(tmp_path, dtype=dtype, attn_implementation="eager")
        return torch.cat([model(torch.tensor([each])).last_hidden_state[0] for each in prompts])

    assert_as_close(torch.cat(done.results), eager(torch.bfloat16), eager(torch.float32))


@pytest.mark.parametrize(
    ("kind", "changes", "context_parallel"),
    [("gpt_oss", {}, 1), ("llama", {"num_key_value_heads": 1}, 2), ("deepseek_v3", {}, 2)],
)
def test_two_ranks_compile_once(kind, changes, context_parallel, tmp_path, vllm_environment):
    vllm_environment.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    done = generate(
        tiny.save(kind, tmp_path, **changes),
        tensor_parallel_size=2,
        decode_context_parallel_size=context_parallel,
        distributed_executor_backend="mp",
    )
    assert_logprobs_match(tmp_path, done.answers)
    [log] = (tmp_path / "cache").rglob("library/.hipkiln-build/.ninja_log")
    built = [line.split("\t")[3] for line in log.read_text().splitlines()[1:]]
    code_objects = [name for name in built if name.endswith(".co")]
    assert code_objects and len(code_objects) == len(set(code_objects))


def test_two_ranks_each_load_their_own_gpu(tmp_path, vllm_environment, rocm):  # noqa: F811
    """The stand-in's first GPU is a gfx942, and its second a gfx950."""
    vllm_environment.delenv("HIPKILN_DEVICE")
    vllm_environment.setenv("ROCM_PATH", str(rocm["ROCM_PATH"]))
    ranks = {"tensor_parallel_size": 2, "distributed_executor_backend": "mp"}
    done = generate(tiny.save("llama", tmp_path), **ranks)
    launched = set(re.findall(r"rank (\d) launches \w+_(gfx\d+)", done.log))
    assert launched == {("0", "gfx942"), ("1", "gfx950")}
    assert_logprobs_match(tmp_path, done.answers)


def test_an_fp8_cache_is_refused_at_start_up_on_an_arch_without_fp8(tmp_path, vllm_environment):
    vllm_environment.setenv("HIPKILN_DEVICE", "emulator:gfx90a")
    with pytest.raises(offline.Stopped, match=r"hipkiln.errors.\w+: .*gfx90a.* FP8") as stopped:
        generate(tiny.save("llama", tmp_path), kv_cache_dtype="fp8")
    assert "vLLM has started" not in str(stopped.value)
