"""The arguments and results of `attention`. docs/attention.md gives their meanings."""

from collections.abc import Mapping
from typing import Any

from hipkiln.errors import InputError
from hipkiln.ops import values
from hipkiln.ops.bundles import Arguments, NameOrMapping
from hipkiln.ops.signature import (
    Fields,
    Flag,
    In,
    Indices,
    Number,
    Out,
    Probability,
    Scalar,
    Scale,
    Signature,
    Size,
    Splits,
    Tensors,
    Text,
)


class Window(Scalar):
    torch_type = "SymInt[]?"
    struct_fields = "has_window", "window_left", "window_right"

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise InputError("window must be a pair of ints: (left, right)")
        left, right = value
        fields["has_window"] = True
        fields["window_left"] = values.integer("window's left", left)
        fields["window_right"] = values.integer("window's right", right)


class RngState(In):
    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if isinstance(value, (int, tuple, list)) or "uint8" in str(getattr(value, "dtype", "")):
            raise InputError("rng_state must be an int64 tensor that holds a seed and an offset")
        super().bind(fields, value, tensors)


def _out_shape(fields: Fields) -> tuple[int, ...]:
    """That of q, with v's head dim."""
    return (*fields["q"].shape,)[:-1] + (*fields["v"].shape,)[-1:]


def _out_dtype(fields: Fields) -> str:
    dtype: str = fields["q"].dtype
    return "bf16" if dtype.startswith("fp8") else dtype


def _lse_shape(fields: Fields) -> tuple[int, ...]:
    shape = (*fields["q"].shape,)
    batch, queries, heads = shape[:-3], shape[-3:-2], shape[-2:-1]
    return batch + heads + queries


def check_indices(fields: Fields, contents: Mapping[str, Any]) -> None:
    from hipkiln.ops.attention.sequences import check_sequences  # It imports NumPy.

    check_sequences(fields, contents)


VARIANT_ARGS = Arguments("variant_args", "variant", tensors=4, numbers=8)

SIGNATURE = Signature(
    In("q"),
    In("k"),
    In("v"),
    Number("scale", flagged=True),
    Flag("causal"),
    Window("window"),
    Number("softcap"),
    In("bias", optional=True),
    In("alibi_slopes", optional=True),
    In("sinks", optional=True),
    Indices("cu_seqlens_q"),
    Indices("cu_seqlens_k"),
    Size("max_seqlen_q"),
    Size("max_seqlen_k"),
    Indices("seqlens_k"),
    Indices("block_table"),
    Scale("q_descale", optional=True),
    Scale("k_descale", optional=True),
    Scale("v_descale", optional=True),
    Flag("return_lse", in_struct=False),
    Text("instance"),
    Splits("num_splits"),
    Flag("batch_invariant"),
    Scale("out_scale", optional=True),
    Probability("dropout_p"),
    RngState("rng_state", optional=True),
    In("key_spans", optional=True),
    In("mask", optional=True),
    In("key_indices", optional=True),
    NameOrMapping("variant"),
    VARIANT_ARGS,
    # Packed rows past the last sequence are never written.
    Out("out", _out_shape, _out_dtype, keyword=True, partly_written_with="cu_seqlens_q"),
    Out("lse", _lse_shape, "fp32", when="return_lse", partly_written_with="cu_seqlens_q"),
    check_indices=check_indices,
    aliases={  # Of flash-attn and PyTorch.
        "softmax_scale": "scale",
        "sm_scale": "scale",
        "attn_mask": "bias",
        "cache_seqlens": "seqlens_k",
        "seqused_k": "seqlens_k",
        "s_aux": "sinks",
    },
)
