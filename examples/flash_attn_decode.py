"""Code written for flash-attn 2, with only its import changed: a prompt, then one decode step.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/flash_attn_decode.py
"""

import torch

from hipkiln.flash_attn import flash_attn_func, flash_attn_with_kvcache

torch.manual_seed(0)
like = {"dtype": torch.bfloat16, "device": "cuda" if torch.cuda.is_available() else "cpu"}
batch, prompt, heads, kv_heads, dim = 2, 40, 8, 2, 64
q = torch.randn(batch, prompt + 1, heads, dim, **like)
k, v = torch.randn(2, batch, prompt + 1, kv_heads, dim, **like)

k_cache, v_cache = torch.zeros(2, batch, 256, kv_heads, dim, **like)
for tokens in (slice(0, prompt), slice(prompt, None)):
    new = {"k": k[:, tokens], "v": v[:, tokens], "cache_seqlens": tokens.start}
    out = flash_attn_with_kvcache(q[:, tokens], k_cache, v_cache, **new, causal=True)

all_at_once = flash_attn_func(q, k, v, causal=True)
torch.testing.assert_close(out, all_at_once[:, -1:], atol=0.01, rtol=0.01)
print("the decode step equals the last row of one causal pass")
