"""A whole expert layer of gpt-oss on MXFP4 weights, beside transformers' own.

Nothing here waits for the routing, so the layer can be compiled, or captured in a graph.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/experts.py
"""

import torch
from transformers import GptOssConfig
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP

import hipkiln.torch

device = "cuda" if torch.cuda.is_available() else "cpu"
tokens, width, experts, chosen = 6, 160, 16, 4
config = GptOssConfig(
    hidden_size=width,
    intermediate_size=96,
    num_local_experts=experts,
    num_experts_per_tok=chosen,
    swiglu_limit=7.0,
    experts_implementation="eager",
)

torch.manual_seed(0)
torch.set_grad_enabled(False)
theirs = GptOssMLP(config).to(device)
for parameter in theirs.parameters():
    parameter.normal_(std=width**-0.5)

# A checkpoint holds these blocks and scales. transformers gets the values that they stand for.
checkpoint = {}
for name in ("gate_up_proj", "down_proj"):
    weight = getattr(theirs.experts, name)
    pairs, scales = hipkiln.quantize(weight.transpose(1, 2), "mxfp4", "b")
    blocks = pairs.unflatten(-1, (-1, 16))
    checkpoint[name] = blocks, scales, getattr(theirs.experts, f"{name}_bias")
    weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))


def project(name, x, group_ends, a_rows=None):
    blocks, scales, bias = checkpoint[name]
    return hipkiln.torch.gemm_mx(
        x, blocks.flatten(-2), None, scales, bias=bias, group_ends=group_ends, a_rows=a_rows
    )


def layer(x):
    _, shares, picks = theirs.router(x.float())
    # One row for each token and expert that it picked, in the order of the experts.
    expert_of_row, order = picks.flatten().sort(stable=True)
    every_expert = torch.arange(experts, device=device)
    group_ends = torch.searchsorted(expert_of_row, every_expert, right=True, out_int32=True)

    both = project("gate_up_proj", x, group_ends, a_rows=(order // chosen).int())
    limit = config.swiglu_limit
    gate, up = both[:, ::2].clamp(max=limit), both[:, 1::2].clamp(-limit, limit)
    rows = project("down_proj", (up + 1) * gate * torch.sigmoid(1.702 * gate), group_ends)
    return (rows[order.argsort()].view(-1, chosen, width) * shares[..., None]).sum(1)


x = torch.randn(tokens, width, device=device).bfloat16()
expected = theirs(x.float()[None])[0][0]
error = float((layer(x) - expected).norm() / expected.norm())
assert error < 0.01  # transformers ran in fp32, and this rounds its activations to bf16.
print(f"the layer differs from transformers' by {error:.2%}")
