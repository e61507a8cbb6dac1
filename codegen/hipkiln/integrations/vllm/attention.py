"""One layer's attention: over the paged cache, or for an encoder, over the step's own keys."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops, envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8StaticTensorSym
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionImpl, AttentionType

from hipkiln.errors import UnsupportedError
from hipkiln.integrations.vllm.context_parallel import ContextParallel
from hipkiln.integrations.vllm.kernels import (
    FP8_CACHES,
    Calls,
    can_store_fp8,
    kernels_for,
    touch_workspace,
)
from hipkiln.integrations.vllm.refusals import refuse
from hipkiln.integrations.vllm.step import Step


class Attention(AttentionImpl):
    supports_dcp = can_return_lse_for_decode = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> None:
        refuse("attention", **others)
        by_position = {"sliding_window": sliding_window, "alibi_slopes": alibi_slopes}
        if crosses := attn_type == AttentionType.ENCODER_DECODER:
            refuse("cross attention", **by_position)
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.head_size, self.scale = head_size, float(scale)
        self.kv_cache_dtype, self.attn_type = kv_cache_dtype, attn_type
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        self.sinks = sinks  # Its values are loaded later, and vLLM may replace it.
        self.alibi_slopes = None
        if alibi_slopes is not None:
            self.alibi_slopes = torch.tensor(alibi_slopes, dtype=torch.float32)

        self._has_cache = attn_type not in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        # vLLM's window counts the query's own key. A causal step closes the right side.
        window = None if sliding_window is None else (sliding_window - 1, sliding_window - 1)
        self._calls = Calls(
            keys="paged" if self._has_cache else "packed",
            heads=num_heads,
            kv_heads=self.num_kv_heads,
            head_dim=head_size,
            head_dim_v=head_size,
            fp8_cache=self._has_cache and kv_cache_dtype in FP8_CACHES,
            window=window,
            softcap=logits_soft_cap,
            alibi=alibi_slopes is not None,
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
        )
        self._ranks = None
        if self._has_cache and self.dcp_world_size > 1:
            refuse(
                "decode context parallelism",
                **by_position,
                cross_attention=crosses,
                kv_sharing=kv_sharing_target_layer_name,
                VLLM_BATCH_INVARIANT=envs.VLLM_BATCH_INVARIANT,
            )
            self._ranks = ContextParallel(self._calls)
        else:
            self._attend = kernels_for(self._calls)
        # vLLM fuses in every layer if one declares it, so an encoder's must heed the ranks too.
        self._stores_fp8 = self.dcp_world_size == 1 and can_store_fp8(self._calls)

        self._attend_to_images = None
        model = get_current_vllm_config().model_config
        if attn_type == AttentionType.DECODER and model.is_mm_prefix_lm:
            refuse(
                "images that attend both ways",
                alibi_slopes=alibi_slopes,
                decode_context_parallelism=self.dcp_world_size > 1,
                VLLM_BATCH_INVARIANT=envs.VLLM_BATCH_INVARIANT,
            )
            with_spans = replace(self._calls, window=None, spans=True)
            self._attend_to_images = kernels_for(with_spans)
            self._stores_fp8 &= can_store_fp8(with_spans)

    def fused_output_quant_supported(self, quant_key: Any) -> bool:
        return self._stores_fp8 and bool(quant_key == kFp8StaticTensorSym)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self._has_cache and kv_cache.numel():
            scales = layer._k_scale, layer._v_scale
            _custom_ops.reshape_and_cache_flash(
                key, value, *self._split(kv_cache), slot_mapping, self.kv_cache_dtype, *scales
            )

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Step | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_block_scale is not None:
            refuse("attention", output_block_scale=output_block_scale)
        if (step := attn_metadata) is None:  # vLLM is measuring how much memory the model needs.
            touch_workspace(output.device)
            return output.zero_()
        call = {
            "q": query[: step.num_actual_tokens],
            "out": output[: step.num_actual_tokens],
            "out_scale": output_scale,
            "cu_seqlens_q": step.query_start_loc,
            "max_seqlen_q": step.max_query_len,
            "scale": self.scale,
            "causal": self._has_cache and step.causal,
            "window": self._calls.window,
            "softcap": self._calls.softcap,
            "alibi_slopes": self.alibi_slopes,
            "sinks": self.sinks,
            "batch_invariant": self._calls.batch_invariant,
        }
        if step.images and self._has_cache and layer.use_mm_prefix:
            if self._attend_to_images is None:
                raise UnsupportedError("the model has image ranges, but is_mm_prefix_lm is not set")
            left = self._calls.window[0] if self._calls.window else None
            spans = step.images.spans(left, layer.mm_prefix_clamp_sliding_window)
            call |= {"causal": False, "window": None, "key_spans": spans}
            self._attend_to_images(**call, **self._cached_keys(layer, kv_cache, step))
        elif self._ranks:
            cached = self._cached_keys(layer, kv_cache, step)
            self._ranks.attend(step, call, cached, _own_keys(key, value, step))
        elif self._has_cache:
            self._attend(**call, **self._cached_keys(layer, kv_cache, step))
        else:
            self._attend(**call, **_own_keys(key, value, step))
        return output

    def _cached_keys(self, layer: Any, kv_cache: Tensor, step: Step) -> dict[str, Any]:
        keys = {"block_table": step.block_table, "seqlens_k": step.seq_lens}
        if self._calls.fp8_cache:
            kv_cache = kv_cache.view(current_platform.fp8_dtype())
            keys |= {"k_descale": layer._k_scale, "v_descale": layer._v_scale}
        keys["k"], keys["v"] = self._split(kv_cache)
        return keys

    def _split(self, kv_cache: Tensor) -> Any:
        """From `[pages, kv_heads, page_size, 2 * dim]`, views of K and V."""
        return kv_cache.transpose(1, 2).split(self.head_size, dim=-1)


def _own_keys(key: Tensor, value: Tensor, step: Step) -> dict[str, Any]:
    return {
        "k": key[: step.num_actual_tokens],
        "v": value[: step.num_actual_tokens],
        "cu_seqlens_k": step.query_start_loc,
        "max_seqlen_k": step.max_query_len,
    }
