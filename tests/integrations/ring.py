"""One rank of causal ring attention: `ring.py FOLDER RANKS RANK`.

Each rank holds a part of the sequence. Keys and values go round the ring, and in the backward pass
their gradients go with them, and arrive home after a whole turn.
"""

import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

import hipkiln.torch
from hipkiln.flash_attn.flash_attn_interface import _flash_attn_backward, _flash_attn_forward

folder, ranks, rank = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])


def passed_on(tensor):
    received = torch.empty_like(tensor)
    sending = distributed.isend(tensor, (rank + 1) % ranks)
    distributed.recv(received, (rank - 1) % ranks)
    sending.wait()
    return received


def options(step):
    """At step 0 a rank has its own keys. Up to step `rank` it has earlier ones, then later ones."""
    return 0.0, 64**-0.5, step == 0, -1, -1, 0.0, None, False


class Ring(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        kv, parts = torch.stack([k, v]), []
        for step in range(ranks):
            if step <= rank:
                parts.append(_flash_attn_forward(q, *kv, *options(step))[:2])
            kv = passed_on(kv)
        out, lse = hipkiln.torch.merge_attention(*map(torch.stack, zip(*parts, strict=True)))
        ctx.save_for_backward(q, kv, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, kv, out, lse = ctx.saved_tensors
        dq, dkv = torch.zeros(q.shape), torch.zeros(kv.shape)
        for step in range(ranks):
            if step <= rank:
                of_q, of_kv = torch.empty_like(q), torch.empty_like(kv)
                _flash_attn_backward(dout, q, *kv, out, lse, of_q, *of_kv, *options(step))
                dq, dkv = dq + of_q, dkv + of_kv
            kv, dkv = passed_on(kv), passed_on(dkv)
        return dq, *dkv


store = distributed.FileStore(str(folder / "store"), ranks)
distributed.init_process_group(
    "gloo", store=store, rank=rank, world_size=ranks, timeout=timedelta(minutes=2)
)
*inputs, dout = (x.chunk(ranks, 1)[rank] for x in torch.load(folder / "given"))
out = Ring.apply(*(x.requires_grad_() for x in inputs))
torch.save([out.detach(), *torch.autograd.grad(out, inputs, dout)], folder / f"rank{rank}")
distributed.destroy_process_group()
