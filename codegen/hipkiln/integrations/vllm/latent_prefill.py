"""Latent attention's prefill. vLLM expands the keys, a chunk at a time, and merges the results."""

from copy import copy
from typing import Any, Self

from torch import Tensor
from vllm import envs
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend

from hipkiln.integrations.vllm.kernels import Calls, kernels_for
from hipkiln.integrations.vllm.plugin import NAME
from hipkiln.integrations.vllm.refusals import refuse


class LatentPrefill(MLAPrefillBackend):
    @staticmethod
    def get_name() -> str:
        return NAME

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self._calls = Calls(
            keys="packed",
            heads=self.num_heads,
            kv_heads=self.num_heads,
            head_dim=self.qk_nope_head_dim + self.qk_rope_head_dim,
            head_dim_v=self.v_head_dim,
            batch_invariant=envs.VLLM_BATCH_INVARIANT,
        )
        self._attend = kernels_for(self._calls)

    def clone(self) -> Self:
        """vLLM asks for this after the model is built, which is too late for `kernels_for`."""
        return copy(self)

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Any:
        refuse("latent attention", output_scale=output_scale)
        step = self._prefill_metadata
        keys = {"cu_seqlens_k": step.query_start_loc, "max_seqlen_k": step.max_query_len}
        return self._run(
            step, q=q, k=k, v=v, out=out, causal=True, return_lse=return_softmax_lse, **keys
        )

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> Any:
        keys = {"cu_seqlens_k": chunk.cu_seq_lens, "max_seqlen_k": chunk.max_seq_len}
        return self._run(chunk, q=q, k=k, v=v, out=out, return_lse=True, **keys)

    def _run(self, queries: Any, **keywords: Any) -> Any:
        return self._attend(
            cu_seqlens_q=queries.query_start_loc,
            max_seqlen_q=queries.max_query_len,
            scale=self.scale,
            batch_invariant=self._calls.batch_invariant,
            **keywords,
        )
