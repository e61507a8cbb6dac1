"""Decode context parallelism: each rank of a group holds a share of every sequence's keys."""

from dataclasses import replace
from typing import Any

from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.distributed.parallel_state import get_dcp_group
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.ops import dcp
from vllm.v1.attention.ops.merge_attn_states import merge_attn_states

from hipkiln.integrations.vllm.kernels import Calls, kernels_for
from hipkiln.integrations.vllm.step import Step


class ContextParallel:
    """All the group's heads attend to this rank's share of the keys of earlier steps.

    Those need no mask. The step's own keys do, but every rank has them all.
    """

    def __init__(self, calls: Calls) -> None:
        parallel = get_current_vllm_config().parallel_config
        self._parallel, self._group = parallel, get_dcp_group()
        all_to_all = parallel.dcp_comm_backend == "a2a"
        self._combine = dcp.dcp_a2a_lse_reduce if all_to_all else dcp.cp_lse_ag_out_rs
        self._earlier = kernels_for(replace(calls, heads=calls.heads * self._group.world_size))
        self._own = kernels_for(replace(calls, keys="packed", fp8_cache=False))

    def attend(
        self, step: Step, call: dict[str, Any], cached: dict[str, Any], own: dict[str, Any]
    ) -> None:
        """`call` has every keyword but the keys, of which `cached` and `own` have the two forms."""
        group = self._group
        earlier_keys = get_dcp_local_seq_lens(
            step.seq_lens - step.query_start_loc.diff(),
            group.world_size,
            group.rank_in_group,
            self._parallel.cp_kv_cache_interleave_size,
        )
        part = call | {"out": None, "return_lse": True}
        gathered: Tensor = group.all_gather(call["q"].contiguous(), dim=1)
        unmasked = {"q": gathered, "seqlens_k": earlier_keys, "causal": False, "sinks": None}
        out, lse = self._earlier(**part | cached | unmasked)
        out, lse = self._combine(out, lse.T, group, return_lse=True)
        merge_attn_states(call["out"], out, lse.T.contiguous(), *self._own(**part | own))
