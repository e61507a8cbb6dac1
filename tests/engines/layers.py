"""vLLM's layers without an engine.

Each function without arguments is a test, which test_vllm_layers.py runs in a fresh process.
"""

import copy
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import torch
from emulated_gpu import operators
from pytest import raises
from torch.profiler import profile
from vllm.config import CUDAGraphMode, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.attention.cross_attention import CrossAttention
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from engines import offline, tiny
from hipkiln import HipkilnError, UnsupportedError
from hipkiln.runtime.call import prepare
from integrations.helpers import assert_right, ints, normal

HEADS, KV_HEADS, DIM, PAGE = 4, 2, 64, 16
RANK, ROPE = 512, 64
LONGEST = 1024  # Enough keys for a sequence to be split, which takes a workspace.
LONG = {"max_model_len": LONGEST, "hf_overrides": {"max_position_embeddings": LONGEST}}
SPEC = AttentionSpec(block_size=PAGE, num_kv_heads=KV_HEADS, head_size=DIM, dtype=torch.bfloat16)
LATENT_SPEC = MLAAttentionSpec(
    block_size=PAGE, num_kv_heads=1, head_size=RANK + ROPE, dtype=torch.bfloat16
)
TABLE = ints("cpu", [[7, 2, 4], [1, 8, 3], [9, 5, 6]])


@contextmanager
def building_a_model(kind="llama", **options):
    with tempfile.TemporaryDirectory() as folder:
        options = offline.OPTIONS | {"model": str(tiny.save(kind, folder))} | options
        config = EngineArgs(**options).create_engine_config()
    operators.install()
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        yield config


def layer_of(kind=Attention, prefix="layer", **options):
    return kind(HEADS, DIM, DIM**-0.5, num_kv_heads=KV_HEADS, prefix=prefix, **options)


def latent_layer_of(scale, **options):
    return MLAAttention(
        num_heads=HEADS,
        scale=scale,
        qk_nope_head_dim=128,
        qk_rope_head_dim=ROPE,
        v_head_dim=128,
        q_lora_rank=None,
        kv_lora_rank=RANK,
        kv_b_proj=torch.nn.Identity(),  # Decode does not expand the keys.
        **{"prefix": "layer"} | options,
    )


def builder_of(layer, config, spec=SPEC, device="cpu"):
    return layer.attn_backend.get_builder_cls()(spec, ["layer"], config, torch.device(device))


def common_step(starts, lengths, table=TABLE, **others):
    starts, lengths = ints("cpu", starts), ints("cpu", lengths)
    return CommonAttentionMetadata(
        query_start_loc=starts.to(table.device),
        query_start_loc_cpu=starts,
        seq_lens=lengths.to(table.device),
        seq_lens_cpu_upper_bound=lengths,
        num_reqs=len(lengths),
        num_actual_tokens=int(starts[-1]),
        max_query_len=int(starts.diff().max()),
        max_seq_len=int(lengths.max()),
        block_table_tensor=table.clone(),
        slot_mapping=torch.full((int(starts[-1]),), -1, device=table.device),
        **others,
    )


def assert_attends(layer, common, step, **keywords):
    """Over a cache that is full already."""
    q, cache = normal("cpu", (common.num_actual_tokens, HEADS, DIM), (10, KV_HEADS, PAGE, 2 * DIM))
    out = layer.impl.forward(layer, q, None, None, cache, step, torch.zeros_like(q))
    k, v = cache[..., :DIM].transpose(1, 2), cache[..., DIM:].transpose(1, 2)
    layout = {"seqlens_k": common.seq_lens, "block_table": common.block_table_tensor}
    assert_right(out, q, k, v, cu_seqlens_q=common.query_start_loc, **layout, **keywords)


def a_graph_that_only_decodes_keeps_its_bound_on_the_queries():
    with building_a_model() as config:
        layer = layer_of()
    config.compilation_config.cudagraph_mode = CUDAGraphMode.FULL_AND_PIECEWISE
    decode = common_step([0, 1, 2, 3], [1, 1, 1])
    assert builder_of(layer, config).build_for_cudagraph_capture(decode).max_query_len == 1


def the_result_is_stored_in_fp8_where_that_is_declared():
    static = quant_utils.kFp8StaticTensorSym
    with building_a_model() as config:
        layer = layer_of()
        with patch.dict(os.environ, HIPKILN_DEVICE="emulator:gfx90a"):
            assert not layer_of(prefix="no fp8").impl.fused_output_quant_supported(static)
        with (
            patch("vllm.distributed.parallel_state.get_dcp_world_size_and_rank", lambda *_: (2, 0)),
            patch("hipkiln.integrations.vllm.attention.ContextParallel"),
        ):
            assert not layer_of(prefix="ranks").impl.fused_output_quant_supported(static)
    assert layer.impl.fused_output_quant_supported(static)
    for other in (quant_utils.kFp8DynamicTokenSym, quant_utils.kNvfp4Dynamic):
        assert not layer.impl.fused_output_quant_supported(other)

    common, scale = common_step([0, 1, 23, 24], [48, 30, 1]), torch.tensor(0.005)
    step = builder_of(layer, config).build(0, common)
    q, cache = normal("cpu", (24, HEADS, DIM), (10, KV_HEADS, PAGE, 2 * DIM))
    forward = partial(layer.impl.forward, layer, q, None, None, cache)
    out, limit = torch.ones_like(q, dtype=operators.FP8), torch.finfo(operators.FP8).max
    assert not forward(None, out, output_scale=scale).float().any()
    plain = forward(step, torch.empty_like(q)).float() / scale
    assert plain.abs().max() > limit
    fused = forward(step, out, output_scale=scale).float()
    torch.testing.assert_close(fused, plain.clamp(-limit, limit), rtol=2**-4 + 2**-7, atol=2**-10)


def largest_allocation(function):
    with profile(profile_memory=True) as profiled:
        function()
    return max(event.cpu_memory_usage for event in profiled.events())


def workspace_of(attend):
    """Of the one call of hipkiln's that this makes."""
    with patch("hipkiln.runtime.repeats.prepare", wraps=prepare) as spy:
        attend()
    return prepare(*spy.call_args.args)[0].workspace_bytes


def the_workspace_counts_while_vllm_measures_memory():
    with building_a_model(**LONG) as config:
        layer = layer_of()
    table = torch.zeros(3, LONGEST // PAGE, dtype=torch.int32)
    step = builder_of(layer, config).build(0, common_step([0, 1, 23, 24], [48, 30, 1], table))
    q, out, cache = normal("cpu", *[(24, HEADS, DIM)] * 2, (1, KV_HEADS, PAGE, 2 * DIM))
    forward = partial(layer.impl.forward, layer, q, None, None, cache, output=out)
    assert largest_allocation(partial(forward, None)) >= workspace_of(partial(forward, step)) > 0


def latent_attentions_workspace_counts_too():
    with building_a_model("deepseek_v3", **LONG) as config:
        layer = latent_layer_of(scale=0.1)
    table = torch.zeros(3, LONGEST // PAGE, dtype=torch.int32)
    step = builder_of(layer, config, LATENT_SPEC).build(
        0, common_step([0, 1, 2, 3], [9] * 3, table)
    )
    q, cache = normal("cpu", (3, HEADS, RANK + ROPE), (1, PAGE, RANK + ROPE))
    needed = workspace_of(lambda: layer.impl.forward_mqa(q, cache, step, layer))
    assert largest_allocation(layer.impl.reserve_workspace) >= needed > 0


def a_draft_that_is_not_causal_has_a_window_on_both_sides():
    with building_a_model() as config:
        layer = layer_of(per_layer_sliding_window=4)
    common = common_step([0, 8, 16, 24], [40, 8, 21], causal=False)
    assert_attends(layer, common, builder_of(layer, config).build(0, common), window=(3, 3))


def images_attend_both_ways():
    with building_a_model() as config:
        config.model_config.model_arch_config.is_mm_prefix_lm = True
        cases = {
            (LONGEST, False): layer_of(),
            (4, False): layer_of(prefix="window", per_layer_sliding_window=4),
            (4, True): layer_of(
                prefix="cut", per_layer_sliding_window=4, mm_prefix_clamp_sliding_window=True
            ),
        }
        causal = layer_of(prefix="causal", use_mm_prefix=False)
        with raises(UnsupportedError, match="images that attend both ways with alibi_slopes"):
            layer_of(prefix="alibi", alibi_slopes=[1.0] * HEADS)
    images = {0: [(2, 9)], 1: [(5, 11), (14, 20), (27, 33)], 2: [(0, 1)]}  # Both ends count.
    common = common_step([0, 1, 23, 26], [48, 30, 3], mm_req_doc_ranges=images)
    common.seq_lens_cpu_upper_bound = ints("cpu", [50, 30, 3])  # As if drafts had been rejected.
    builder = builder_of(causal, config)
    assert builder.get_cudagraph_support(config, SPEC).name == "UNIFORM_SINGLE_TOKEN_DECODE"
    step = builder.build(0, common)
    assert_attends(causal, common, step, causal=True)

    for (width, is_cut), layer in cases.items():
        bias = torch.full((3, 1, 22, 48), -torch.inf)
        for sequence, first_query in enumerate([47, 8, 0]):
            query, key = torch.arange(22)[:, None] + first_query, torch.arange(48)
            is_near = query - key < width
            visible = is_near & (key <= query)
            for first, last in images[sequence]:
                in_image = (first <= query) & (query <= last) & (first <= key) & (key <= last)
                visible |= in_image & is_near if is_cut else in_image
            bias[sequence, 0][visible] = 0
        assert_attends(layer, common, step, bias=bias)
    common.mm_req_doc_ranges = {0: images[0]}
    assert builder.build(0, common).images is None


def sparse_attention_sees_only_the_listed_keys():
    listed = torch.full((32, 8), -1, dtype=torch.int32)
    with building_a_model("deepseek_v3", hf_overrides={"index_topk": 8}) as config:
        layer_of = partial(latent_layer_of, 0.1, use_sparse=True, topk_indices_buffer=listed)
        layer = layer_of()
        with raises(UnsupportedError, match="sparse attention with sinks"):
            layer_of(prefix="sinks", sinks=torch.zeros(HEADS))
    builder = builder_of(layer, config, LATENT_SPEC)
    for starts, lengths in [([0, 1, 23, 24], [48, 30, 1]), ([0, 1, 2, 3], [9, 31, 2])]:
        common, tokens = common_step(starts, lengths), starts[-1]
        q, cache = normal("cpu", (tokens, HEADS, RANK + ROPE), (10, PAGE, RANK + ROPE))
        bias = torch.full((3, 1, 22, 48), -torch.inf)
        listed.fill_(-1)
        for sequence, (start, end) in enumerate(pairwise(starts)):
            for token in range(start, end):
                chosen = torch.randperm(lengths[sequence] - end + token + 1)[:8]
                listed[token, : len(chosen)] = chosen
                bias[sequence, 0, token - start, chosen] = 0
        layer.impl.record_logical_topk_ready()
        step, k = builder.build(0, common), cache.unsqueeze(2)
        assert not layer._use_sparse_mha(step)
        out, _ = layer.impl.forward_mqa(q.split([RANK, ROPE], dim=-1), cache, step, layer)
        layout = {"seqlens_k": common.seq_lens, "block_table": common.block_table_tensor}
        layout["cu_seqlens_q"] = common.query_start_loc
        assert_right(out, q, k, k[..., :RANK], scale=0.1, bias=bias, **layout)


def cross_attention_caches_the_encoders_keys_and_then_reads_them():
    with building_a_model() as config:
        layer = layer_of(CrossAttention)
    encoded = np.array([40, 7, 33], np.int32)
    encoder = {"encoder_seq_lens": torch.tensor(encoded), "encoder_seq_lens_cpu": encoded}
    k, v = normal("cpu", *[(80, KV_HEADS, DIM)] * 2, seed=1)
    cache = torch.full((10, KV_HEADS, PAGE, 2 * DIM), torch.nan, dtype=torch.bfloat16)
    for common, keys in [
        (common_step([0, 20, 22, 23], [20, 2, 1], **encoder), (k, v)),
        (common_step([0, 1, 2, 3], [21, 3, 2], **encoder), (None, None)),
    ]:
        step = builder_of(layer, config).build(0, common)
        [q] = normal("cpu", (common.num_actual_tokens, HEADS, DIM))
        out = layer.impl.forward(layer, q, *keys, cache, step, torch.zeros_like(q))
        starts = {"cu_seqlens_k": ints("cpu", [0, 40, 47, 80])}
        assert_right(out, q, k, v, cu_seqlens_q=common.query_start_loc, **starts)


def what_is_not_served_is_refused_while_the_model_is_built():
    with building_a_model() as config:
        usual = {"head_size": DIM, "dtype": torch.bfloat16, "kv_cache_dtype": "auto"}
        assert get_attn_backend(**usual).get_name() == "HIPKILN"
        for change, reason in [
            ({"head_size": 100}, "head_size"),
            ({"dtype": torch.float32}, "dtype"),
            ({"kv_cache_dtype": "fp8_e5m2"}, "kv_cache_dtype"),
            ({"kv_cache_dtype": "float16"}, "a float16 cache needs a model of that dtype"),
            ({"use_sparse": True}, "sparse"),
            ({"use_mla": True}, "MLA"),
        ]:
            with raises(ValueError, match=f"not valid here: .*{reason}"):
                get_attn_backend(**usual | change)
        with raises(ValueError, match="use_alibi_sqrt"):
            layer_of(alibi_slopes=[1.0] * HEADS, use_alibi_sqrt=True)
        with raises(UnsupportedError, match="attention with something_new"):
            layer_of(something_new=0)
        with raises(UnsupportedError, match="cross attention with sliding_window"):
            layer_of(CrossAttention, per_layer_sliding_window=4)
        with patch("vllm.distributed.parallel_state.get_dcp_world_size_and_rank") as ranks:
            ranks.return_value = 2, 0
            with raises(UnsupportedError, match="context parallelism with sliding_window or alibi"):
                layer_of(per_layer_sliding_window=4, alibi_slopes=[1.0] * HEADS)

        layer = layer_of()
        narrow_values = AttentionSpec(
            block_size=PAGE, num_kv_heads=1, head_size=DIM, head_size_v=32, dtype=torch.bfloat16
        )
        with raises(UnsupportedError, match="head size 64, but its values have 32"):
            builder_of(layer, config, narrow_values)

        config.model_config.__dict__["is_diffusion"] = True
        with raises(ValueError, match="diffusion models"):
            get_attn_backend(**usual | {"head_size": 128})


def the_plugin_loads_nothing_until_it_is_chosen():
    from vllm.plugins import load_general_plugins
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    script = """
import sys, vllm.plugins
from vllm.v1.attention.backends.registry import AttentionBackendEnum as Names
before = {each.name: each.value for each in Names}
vllm.plugins.load_general_plugins()
assert {each.name: each.value for each in Names if each.name != "HIPKILN"} == before
assert not any(each.is_overridden() for each in Names if each.name != "HIPKILN")
assert "hipkiln.integrations.vllm.plugin" in sys.modules and "hipkiln.runtime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    load_general_plugins()
    ours = AttentionBackendEnum["HIPKILN"]
    assert copy.deepcopy(ours) is pickle.loads(pickle.dumps(ours)) is ours
    assert b"hipkiln" not in pickle.dumps(AttentionBackendEnum.TRITON_ATTN)


def an_interface_that_has_moved_is_named():
    import vllm.v1.attention.backend

    with building_a_model():
        choose = partial(get_attn_backend, DIM, torch.bfloat16, "auto")
        del vllm.v1.attention.backend.AttentionImpl
        with raises(HipkilnError, match=r"differs from that of 0\.\d+.*AttentionImpl.*install"):
            choose()


if __name__ == "__main__":
    with torch.no_grad():
        globals()[sys.argv[1]]()
