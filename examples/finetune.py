"""Fine-tunes SmolLM2-135M on packed sequences, with hipkiln and with sdpa, and compares the two.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/finetune.py
With a GPU, at full size: python examples/finetune.py --random --steps 200 --rows 4 --length 2048
"""

import argparse
import copy
import random
import statistics
import time
from itertools import cycle

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import hipkiln.transformers  # noqa: F401

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
TEXTS = [
    "The kiln at Marlow is fired on Tuesdays, and cools for three days.",
    "Its glazes are named after rivers: Wend, Ashe and Little Orrin.",
    "Nobody opens the kiln before Friday, not even the potter's cat.",
]
NO_LABEL = -100


def made_up(longest):
    """Each document keeps to the words of one topic, so earlier words tell of later ones."""
    draw = random.Random(0)
    topics = [draw.sample(range(256), 32) for _ in range(32)]
    while True:
        yield draw.choices(draw.choice(topics), k=draw.randint(2, longest))


def pack(documents, rows, length, device):
    """Fills the rows with documents, end to end. Positions that start again keep them apart."""
    tokens, positions = [], []
    while len(tokens) < rows * length:
        document = next(documents)[: length - len(tokens) % length]
        tokens += document
        positions += range(len(document))
    tokens, positions = torch.tensor([tokens, positions], device=device).view(2, rows, length)
    labels = tokens.masked_fill(positions == 0, NO_LABEL)
    return {"input_ids": tokens, "position_ids": positions, "labels": labels, "use_cache": False}


def train(original, attention, batches, rate):
    """Returns each step's loss, the median seconds of a step, and the peak bytes on a GPU."""
    device = batches[0]["input_ids"].device
    model = copy.deepcopy(original).to(device).train()
    model.set_attn_implementation(attention)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=len(batches) // 10 + 1)
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    losses, seconds = [], []
    for step, batch in enumerate(batches, 1):
        start = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        warm_up.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
        if step == 1 or step % (len(batches) // 10 or 1) == 0:
            print(
                f"{attention}, step {step}: loss {losses[-1]:.4f}, {seconds[-1]:.3f} s", flush=True
            )
    return losses, statistics.median(seconds), torch.cuda.max_memory_allocated() if on_gpu else None


def compare(model, batches, rate):
    """Trains a copy with each attention function, and returns both runs' losses."""
    runs = {name: train(model, name, batches, rate) for name in ("hipkiln", "sdpa")}
    ours, theirs = (losses for losses, _, _ in runs.values())
    gaps = [abs(a - b) / b for a, b in zip(ours, theirs, strict=True)]
    print(
        f"The losses differ by {statistics.mean(gaps):.2%} on average, and {max(gaps):.2%} at most."
    )
    for name, (_, seconds, peak) in runs.items():
        memory = f", and {peak / 2**30:.2f} GiB at the peak" if peak else ""
        print(f"{name}: {seconds * 1e3:.1f} ms a step{memory}")
    return ours, theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rows", type=int, default=1, help="rows in a batch")
    parser.add_argument("--length", type=int, default=48, help="tokens in a row")
    parser.add_argument("--random", action="store_true", help="random weights and made-up data")
    options = parser.parse_args()

    if options.random:
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(LlamaConfig(**SHAPE))
        documents, rate = made_up(options.length // 2), 3e-4
    else:
        model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        documents, rate = cycle(AutoTokenizer.from_pretrained(NAME)(TEXTS)["input_ids"]), 5e-5
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = [pack(documents, options.rows, options.length, device) for _ in range(options.steps)]
    ours, theirs = compare(model, batches, rate)
    if not sum(abs(a - b) for a, b in zip(ours, theirs, strict=True)) < 0.02 * sum(theirs):
        raise SystemExit("The loss with hipkiln does not follow that with sdpa.")
