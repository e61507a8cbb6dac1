"""Runs a job on vLLM's `LLM`, in a process of its own: `run` starts this module."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

NEW_TOKENS = 6

OPTIONS = {
    "attention_backend": "HIPKILN",
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_batched_tokens": 32,  # So long prompts come in chunks, beside others' decode.
    "max_num_seqs": 4,
    "block_size": 16,
    "prefix_cache_retention_interval": None,  # Or else layers with windows keep few prefixes.
    "kv_cache_memory_bytes": 1 << 22,
    "max_logprobs": -1,
}


def run(folder, *rounds, scales=None, **options):
    """Each round is a list of prompts that are sent together. Returns the results and the log."""
    job = folder / "job.pickle"
    job.write_bytes(pickle.dumps((rounds, scales, OPTIONS | {"model": str(folder)} | options)))
    done = subprocess.run(
        [sys.executable, "-m", __name__, job],
        env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    if done.returncode:
        raise Stopped(done.stdout)
    return SimpleNamespace(log=done.stdout, **pickle.loads(job.read_bytes()))


class Stopped(Exception):
    """Its message is vLLM's log."""


def _set_scales(model, scales):
    """As a checkpoint with a calibrated cache would."""
    for layer in model.modules():
        if hasattr(layer, "_k_scale"):
            layer._k_scale, layer._v_scale = map(torch.tensor, scales)


def _generate(llm, prompts):
    from vllm import SamplingParams

    sampling = SamplingParams(
        max_tokens=NEW_TOKENS, temperature=0, logprobs=32, ignore_eos=True, detokenize=False
    )
    for result in llm.generate(prompts, sampling, use_tqdm=False):
        [output] = result.outputs
        logprobs = [{token: x.logprob for token, x in each.items()} for each in output.logprobs]
        yield result.prompt_token_ids, list(output.token_ids), logprobs, result.num_cached_tokens


def _encode(llm, prompts):
    for result in llm.encode(prompts, pooling_task="token_embed", use_tqdm=False):
        yield result.outputs.data


def _main(job):
    from vllm import LLM

    from hipkiln.runtime.target import Target

    rounds, scales, options = pickle.loads(job.read_bytes())
    llm = LLM(disable_log_stats=False, **options)
    print("vLLM has started", flush=True)
    # From here on, a call that needs another kernel fails.
    patch.object(Target, "_load", None).start()
    if scales:
        llm.apply_model(lambda model: _set_scales(model, scales))
    serve = _encode if options.get("runner") == "pooling" else _generate
    results = []
    for prompts in rounds:
        results += serve(llm, [{"prompt_token_ids": each} for each in prompts])
    counts = {each.name: each.value for each in llm.get_metrics() if hasattr(each, "value")}
    job.write_bytes(pickle.dumps({"results": results, "counts": counts}))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
