"""Compares an engine's results with those of transformers' eager attention."""

from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, DynamicCache

# Two roundings of one computation have errors of about one size, but not of the same size.
ALLOWED_RATIO = 1.25


class Answer(NamedTuple):
    prompt: list[int]
    tokens: list[int]
    logprobs: list[dict[int, float]]  # At each of those tokens, by candidate.
    cached: int = 0  # How many of the prompt's tokens the engine had already.


class Fp8Cache(DynamicCache):
    def update(self, keys, values, *arguments, **keywords):
        rounded = (x.to(torch.float8_e4m3fnuz).to(x.dtype) for x in (keys, values))
        return super().update(*rounded, *arguments, **keywords)


@torch.no_grad()
def eager_logprobs(folder, answers, dtype, cache=DynamicCache):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    found = []
    for answer in answers:
        tokens = torch.tensor([answer.prompt + answer.tokens[:-1]])
        logits = model(tokens, past_key_values=cache()).logits[0, len(answer.prompt) - 1 :]
        for row, candidates in zip(logits.float().log_softmax(-1), answer.logprobs, strict=True):
            found.append(row[list(candidates)])
    return torch.cat(found)


def assert_logprobs_match(folder, answers, cache=DynamicCache):
    given = [value for answer in answers for each in answer.logprobs for value in each.values()]
    exact = eager_logprobs(folder, answers, torch.float32)
    assert_as_close(
        torch.tensor(given), eager_logprobs(folder, answers, torch.bfloat16, cache), exact
    )


def assert_as_close(ours, eager, exact):
    """Ours must be about as close to the result in fp32 as eager attention in bf16 is."""
    our_error, eager_error = ((x.float() - exact).square().mean().sqrt() for x in (ours, eager))
    print(f"\nRMS error of {len(exact)} values: {our_error:.4f}, and eager's {eager_error:.4f}")
    assert our_error <= ALLOWED_RATIO * eager_error
