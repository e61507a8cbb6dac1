"""What the layers are told of a step. The kernels share out the work, so there is no schedule."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder

from hipkiln.errors import UnsupportedError
from hipkiln.integrations.vllm.images import Images


@dataclass(kw_only=True)
class Step:
    """The names are those that vLLM's own wrappers of a back end read and set."""

    num_actual_tokens: int
    query_start_loc: Tensor
    max_query_len: int
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    causal: bool
    images: Images | None


class StepBuilder(AttentionMetadataBuilder):
    """A step without images holds only views of vLLM's own buffers, so a graph that is
    replayed sees new values.

    It takes no bound on the keys but the block table's width, which holds for every replay.
    """

    supports_draft_decode_metadata_update = True

    @classmethod
    def get_cudagraph_support(cls, vllm_config: Any, kv_cache_spec: Any) -> Any:
        """A step with images makes other calls. A single query has no later key to see."""
        if vllm_config.model_config.is_mm_prefix_lm:
            return AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE
        return AttentionCGSupport.ALWAYS

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        if kv_cache_spec.head_size_v != kv_cache_spec.head_size:
            raise UnsupportedError(
                f"hipkiln cannot serve {layer_names[0]} in vLLM: its keys have head size "
                f"{kv_cache_spec.head_size}, but its values have {kv_cache_spec.head_size_v}"
            )

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Step:
        common, batch = common_attn_metadata, common_attn_metadata.num_reqs
        if isinstance(common.causal, Tensor):
            raise UnsupportedError("hipkiln cannot serve causal and other sequences in one step")
        return Step(
            num_actual_tokens=common.num_actual_tokens,
            query_start_loc=common.query_start_loc[: batch + 1],
            max_query_len=common.max_query_len,
            seq_lens=common.seq_lens[:batch],
            block_table=common.block_table_tensor[:batch],
            slot_mapping=common.slot_mapping,
            causal=common.causal,
            images=Images.of(common) if common.causal else None,
        )

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Step:
        """A graph for mixed steps may be captured with even lengths, and replayed with any."""
        common = common_attn_metadata
        if self.vllm_config.compilation_config.cudagraph_mode.mixed_mode() == CUDAGraphMode.FULL:
            common = common.replace(max_query_len=common.num_actual_tokens)
        return self.build(0, common)

    def update_draft_decode_metadata(self, metadata: Step) -> None:
        """Nothing in a step is derived from the buffers that a drafter updates."""
