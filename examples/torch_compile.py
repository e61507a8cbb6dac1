"""An FP8 projection and attention, compiled as one graph.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/torch_compile.py
"""

import torch

import hipkiln.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
fp8 = torch.float8_e4m3fnuz if hipkiln.load().device.arch == "gfx942" else torch.float8_e4m3fn
tokens, width, heads, dim = 48, 256, 2, 64


def layer(x, weight):
    qkv = hipkiln.torch.gemm_fp8(x, weight, 1.0, width**-0.5)
    q, k, v = qkv.view(1, tokens, 3, heads, dim).unbind(2)
    return hipkiln.torch.attention(q, k, v, causal=True).flatten(2)


torch.manual_seed(0)
x = torch.randn(tokens, width, device=device).to(fp8)
weight = torch.randn(3 * heads * dim, width, device=device).to(fp8)

assert torch.equal(torch.compile(layer, fullgraph=True)(x, weight), layer(x, weight))
print("the compiled layer equals the eager one")
