"""Sparse latent attention, as in DeepSeek-V3.2. vLLM's indexer lists each query's keys."""

from typing import Any

from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import sparse_mla_attention as common
from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend
from vllm.v1.attention.backend import AttentionCGSupport, MLAAttentionImpl

from hipkiln.integrations.vllm.backend import Declarations
from hipkiln.integrations.vllm.kernels import FP8_CACHES, Calls, kernels_for, touch_workspace
from hipkiln.integrations.vllm.latent import latent_operands
from hipkiln.integrations.vllm.refusals import refuse

# vLLM passes these to a layer, but they change nothing in attention over the compressed cache.
_ONLY_FOR_VLLM = (
    *("num_kv_heads", "attn_type", "kv_sharing_target_layer_name", "index_group_builder"),
    *("q_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "qk_head_dim", "v_head_dim"),
    "kv_b_proj",
)


class SparseStepBuilder(common.SparseMLACommonMetadataBuilder):
    metadata_cls = common.SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH


class SparseAttention(MLAAttentionImpl, common.SharedTopkIndicesBuffer):
    """Prompts too read the compressed cache. The lists hold positions, which the kernels take."""

    is_sparse = True
    supports_dense_mha_prefill = supports_pcp = masked_mha_available = False

    def __init__(
        self,
        *,
        num_heads: int,
        head_size: int,
        scale: float,
        kv_cache_dtype: str,
        kv_lora_rank: int,
        indexer: Any,
        topk_indices_buffer: Tensor | None,
        **layer: Any,
    ) -> None:
        refuse(
            "sparse attention",
            **{name: value for name, value in layer.items() if name not in _ONLY_FOR_VLLM},
            decode_context_parallelism=self.dcp_world_size > 1,
            VLLM_BATCH_INVARIANT=envs.VLLM_BATCH_INVARIANT,
        )
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, 1, head_size
        self.scale, self.kv_cache_dtype = float(scale), kv_cache_dtype
        self.kv_lora_rank = kv_lora_rank
        self.init_topk_indices_buffer(indexer, topk_indices_buffer)
        self._calls = Calls(
            keys="latent",
            heads=num_heads,
            kv_heads=1,
            head_dim=head_size,
            head_dim_v=kv_lora_rank,
            fp8_cache=kv_cache_dtype in FP8_CACHES,
            listed_keys=self.topk_indices_buffer.shape[1],
        )
        self._attend = kernels_for(self._calls)
        self._device = get_current_vllm_config().device_config.device

    def reserve_workspace(self) -> None:
        touch_workspace(self._device)

    def record_logical_topk_ready(self) -> None:
        """vLLM's own back ends start to turn the positions into addresses here."""

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[Tensor, None]:
        step, operands = attn_metadata, latent_operands(self._calls, q, kv_c_and_k_pe_cache, layer)
        out = self._attend(
            **operands,
            cu_seqlens_q=step.query_start_loc[: step.num_reqs + 1],
            max_seqlen_q=step.max_query_len,
            block_table=step.block_table[: step.num_reqs],
            seqlens_k=step.seq_lens[: step.num_reqs],
            key_indices=self.topk_indices_buffer[: len(operands["q"])],
            scale=self.scale,
        )
        return out, None


class SparseBackend(Declarations, MLACommonBackend):
    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @staticmethod
    def get_impl_cls() -> type[SparseAttention]:
        return SparseAttention

    @staticmethod
    def get_builder_cls() -> type[SparseStepBuilder]:
        return SparseStepBuilder
