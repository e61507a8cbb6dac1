"""A real server, asked through its OpenAI-compatible API."""

import pytest

from engines import tiny
from engines.judge import Answer, assert_logprobs_match
from engines.server import serving

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm_environment")]

ASKED = {
    "temperature": 0,
    "max_tokens": 8,
    "ignore_eos": True,
    "logprobs": True,
    "top_logprobs": 20,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
}


def answer(response):
    [choice] = response["choices"]
    logprobs = [
        {int(x["token"].removeprefix("token_id:")): x["logprob"] for x in each["top_logprobs"]}
        for each in choice["logprobs"]["content"]
    ]
    cached = (response["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
    return Answer(response["prompt_token_ids"], choice["token_ids"], logprobs, cached)


def chat(model, questions, tmp_path, caches):
    """Asks all the questions at once, and then the first again."""

    def compiled():
        return {file for file in (caches / "hipkiln").rglob("*") if file.suffix in (".co", ".so")}

    bodies = [ASKED | {"messages": [{"role": "user", "content": each}]} for each in questions]
    log = tmp_path / "server.log"
    with serving(model, log, "--enable-prompt-tokens-details") as post:
        at_start = compiled()
        responses = post("/v1/chat/completions", bodies) + post("/v1/chat/completions", bodies[:1])
    assert "| HIPKILN" in log.read_text()  # In vLLM's table of each layer's back end.
    assert at_start and compiled() == at_start
    answers = list(map(answer, responses))
    assert answers[-1].cached >= 32
    assert_logprobs_match(model, answers)
    return [each["choices"][0]["message"]["content"] for each in responses]


def test_a_tiny_gemma(tmp_path, caches):
    """CI runs this one."""
    questions = [" ".join(map(str, each)) for each in tiny.prompts(70, 3, 21)]
    chat(tiny.save("gemma2", tmp_path), questions, tmp_path, caches)


def test_smollm2(tmp_path, caches):
    questions = ["What is the capital of France?", "Count from one to five.", "Name a red fruit."]
    replies = chat("HuggingFaceTB/SmolLM2-135M-Instruct", questions, tmp_path, caches)
    assert "Paris" in replies[0]
