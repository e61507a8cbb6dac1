"""In torch's own operations, those of vLLM's compiled operators that these tests reach."""

import torch
from triton.runtime.interpreter import InterpretedFunction
from vllm import _custom_ops, envs
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.platforms import current_platform

FP8 = current_platform.fp8_dtype()


def store(rows, cache, slots, kv_cache_dtype, scale):
    """The cache is `[pages, page_size, ...]`. A negative slot is padding."""
    rows = rows[: len(slots)][slots >= 0]
    slots = slots[slots >= 0]
    if kv_cache_dtype.startswith("fp8"):
        limit = torch.finfo(FP8).max
        rows = (rows.float() / scale.reshape(-1, 1)).clamp(-limit, limit).to(FP8)
        rows, cache = rows.view(torch.uint8), cache.view(torch.uint8)
    cache[slots // cache.shape[1], slots % cache.shape[1]] = rows


def reshape_and_cache_flash(key, value, key_cache, value_cache, slots, dtype, k_scale, v_scale):
    store(key, key_cache, slots, dtype, k_scale)
    store(value, value_cache, slots, dtype, v_scale)


def concat_and_cache_mla(kv_c, k_pe, kv_cache, slots, kv_cache_dtype, scale, skip_scale=False):
    store(torch.cat([kv_c, k_pe], dim=-1), kv_cache, slots, kv_cache_dtype, scale)


def cp_gather_cache(src_cache, dst, block_table, cu_seq_lens, seq_starts, scale=1.0, **_):
    page_size = src_cache.shape[1]
    for table, start, first, end in zip(
        block_table, seq_starts, cu_seq_lens[:-1], cu_seq_lens[1:], strict=True
    ):
        keys = torch.arange(start, start + end - first)
        dst[first:end] = src_cache.float()[table[keys // page_size], keys % page_size] * scale


def cpu_fused_moe(out, x, w13, w2, w13_bias, w2_bias, weights, experts, activation, *_):
    total = torch.zeros(out.shape)
    for expert in range(len(w13)):
        hidden = x.double() @ w13[expert].double().T + (0 if w13_bias is None else w13_bias[expert])
        if activation == "swigluoai":
            gate, up = hidden[:, 0::2].clamp(max=7), hidden[:, 1::2].clamp(-7, 7)
            hidden = gate * torch.sigmoid(1.702 * gate) * (up + 1)
        else:
            gate, up = hidden.chunk(2, dim=-1)
            hidden = torch.nn.functional.silu(gate) * up
        result = hidden @ w2[expert].double().T + (0 if w2_bias is None else w2_bias[expert])
        total += result * (weights * (experts == expert)).sum(-1, keepdim=True)
    out.copy_(total)


def install():
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    InterpretedFunction.constexprs = ()  # vLLM counts them, but only a compiled kernel has them.
    utils.check_cpu_sgl_kernel = lambda *shape: False
    cpu_moe.cpu_prepack_moe_weight = lambda weight, isa: weight
    cpu_moe.cpu_fused_moe = cpu_fused_moe
    _custom_ops.reshape_and_cache_flash = reshape_and_cache_flash
    _custom_ops.concat_and_cache_mla = concat_and_cache_mla
    _custom_ops.cp_gather_cache = _custom_ops.gather_and_maybe_dequant_cache = cp_gather_cache
    # Latent attention then gathers its context as on a GPU, which can also read an FP8 cache.
    mla_attention.current_platform = NotCpu()
    if envs.VLLM_BATCH_INVARIANT:
        torch.nn.functional.linear = in_float64(torch.nn.functional.linear)
        cpu_moe.CPUUnquantizedExperts._supports_batch_invariance = staticmethod(lambda: True)
        torch.bmm = in_float64(lambda a, b: torch.stack([*map(torch.mm, a, b)]))


class NotCpu:
    def is_cpu(self):
        return False

    def __getattr__(self, name):
        return getattr(current_platform, name)


def in_float64(product):
    """A row's result then does not depend on how many rows there are."""

    def exact(x, *others, out=None):
        result = product(*(each if each is None else each.double() for each in (x, *others)))
        return result.to(x.dtype) if out is None else out.copy_(result)

    return exact
