"""Declares to vLLM what hipkiln serves. vLLM refuses at start-up whatever is not declared here."""

from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.v1.attention.backend import AttentionBackend, AttentionType, MultipleOf

from hipkiln.integrations.vllm.attention import Attention
from hipkiln.integrations.vllm.kernels import FP8_CACHES
from hipkiln.integrations.vllm.plugin import NAME
from hipkiln.integrations.vllm.step import StepBuilder

_16_BIT = {"float16": torch.float16, "bfloat16": torch.bfloat16}


class Declarations:
    """The declarations that the plain, latent and sparse back ends share."""

    supported_dtypes: ClassVar[list[torch.dtype]] = [*_16_BIT.values()]
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", *_16_BIT, *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(1)]

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        """The host's longest query must bound those on the GPU."""
        return False

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *_: Any, **__: Any
    ) -> str | None:
        if _16_BIT.get(kv_cache_dtype or "auto", dtype) != dtype:
            return f"a {kv_cache_dtype} cache needs a model of that dtype, not {dtype}"
        config = get_current_vllm_config_or_none()
        if config and config.model_config and config.model_config.is_diffusion:
            return "diffusion models, which mix causal and other sequences, are not supported"
        return None


class Backend(Declarations, AttentionBackend):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @staticmethod
    def get_builder_cls() -> type[StepBuilder]:
        return StepBuilder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return list(range(8, 513, 8))

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (
            AttentionType.DECODER,
            AttentionType.ENCODER,
            AttentionType.ENCODER_ONLY,
            AttentionType.ENCODER_DECODER,
        )

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True
