"""Latent attention, as in DeepSeek-V3. Decode reads the compressed cache in place."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import mla_attention as common
from vllm.v1.attention.backend import AttentionCGSupport

from hipkiln.integrations.vllm.backend import Declarations
from hipkiln.integrations.vllm.kernels import FP8_CACHES, Calls, kernels_for, touch_workspace
from hipkiln.integrations.vllm.plugin import prefill_member
from hipkiln.integrations.vllm.refusals import refuse
from hipkiln.ops.attention.problem import MOST_DECODE_QUERIES


@dataclass
class Decode(common.MLACommonDecodeMetadata):
    query_start_loc: Tensor
    max_query_len: int


class LatentStepBuilder(common.MLACommonMetadataBuilder):
    query_len_support = common.QueryLenSupport.VARLEN

    @classmethod
    def get_cudagraph_support(cls, vllm_config: Any, kv_cache_spec: Any) -> Any:
        """Prefill plans on the host. With context parallelism, only single queries decode."""
        if vllm_config.parallel_config.decode_context_parallel_size > 1:
            return AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE
        return AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        # Prefill expands the keys, and so rounds differently. For invariance, every query decodes.
        every_query = vllm_config.scheduler_config.max_num_batched_tokens
        decodes_up_to = every_query if envs.VLLM_BATCH_INVARIANT else MOST_DECODE_QUERIES
        self.reorder_batch_threshold = decodes_up_to
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        refuse("latent attention", non_causal_drafts=self.non_causal_multi_token_decode)

    def _build_decode(
        self,
        *,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        query_start_loc_device: Tensor,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
        **_: Any,
    ) -> Decode:
        return Decode(
            block_table=block_table_tensor,
            seq_lens=seq_lens_device,
            dcp_tot_seq_lens=dcp_tot_seq_lens_device,
            query_start_loc=query_start_loc_device,
            max_query_len=max_query_len,
        )


def latent_operands(
    calls: Calls, q: Tensor | tuple[Tensor, Tensor], cache: Tensor, layer: Any
) -> dict[str, Any]:
    """Returns q, k, v and their descales, for a call that reads the compressed cache."""
    k, descale = cache.unsqueeze(2), layer._k_scale if calls.fp8_cache else None
    return {
        "q": torch.cat(q, dim=-1) if isinstance(q, tuple) else q,
        "k": k,
        "v": k[..., : calls.head_dim_v],
        "k_descale": descale,
        "v_descale": descale,
    }


class LatentAttention(common.MLACommonImpl):
    supports_dcp = can_return_lse_for_decode = True
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        lacking = ("alibi_slopes", "sliding_window", "logits_soft_cap", "indexer")
        asked = {name: layer.get(name) for name in lacking}
        refuse("latent attention", **asked, sinks=layer.pop("sinks", None))
        super().__init__(**layer)
        if self.dcp_world_size > 1:
            refuse("decode context parallelism", VLLM_BATCH_INVARIANT=envs.VLLM_BATCH_INVARIANT)
        self.supports_quant_query_input = False
        self._calls = Calls(
            keys="latent",
            heads=self.num_heads * self.dcp_world_size,
            kv_heads=1,
            head_dim=self.head_size,
            head_dim_v=self.kv_lora_rank,
            fp8_cache=self.kv_cache_dtype in FP8_CACHES,
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
        )
        self._attend = kernels_for(self._calls)
        self._device = get_current_vllm_config().device_config.device

        # The layer chooses its back end for prefill next. It gets ours, unless the user chose one.
        options = get_current_vllm_config().attention_config
        options.mla_prefill_backend = options.mla_prefill_backend or prefill_member()

    def reserve_workspace(self) -> None:
        touch_workspace(self._device)

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[Tensor, Tensor | None]:
        decode = attn_metadata.decode
        result = self._attend(
            **latent_operands(self._calls, q, kv_c_and_k_pe_cache, layer),
            cu_seqlens_q=decode.query_start_loc,
            max_seqlen_q=decode.max_query_len,
            block_table=decode.block_table,
            seqlens_k=decode.seq_lens,
            scale=self.scale,
            causal=True,
            batch_invariant=self._calls.batch_invariant,
            return_lse=self.need_to_return_lse_for_decode,
        )
        return (result[0], result[1].T) if self.need_to_return_lse_for_decode else (result, None)


class LatentBackend(Declarations, common.MLACommonBackend):
    @staticmethod
    def get_impl_cls() -> type[LatentAttention]:
        return LatentAttention

    @staticmethod
    def get_builder_cls() -> type[LatentStepBuilder]:
        return LatentStepBuilder
