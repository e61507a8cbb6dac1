"""A backward call, by its sizes and options."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from hipkiln.errors import InputError
from hipkiln.ops.attention.logged import is_aligned
from hipkiln.ops.attention.logged import logged as logged_forward
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.problem import option
from hipkiln.ops.signature import Fields

BIAS_AXES = "bhqk"


@dataclass(frozen=True, kw_only=True)
class BackwardProblem(AttentionProblem):
    op = command = "attention_backward"

    dtype: str = option("bf16", "The type of Q, K and V.", choices=("fp16", "bf16"))
    kv_layout: str | None = option(
        None,
        "The layout of K and V. `cache` is dense, but only partly filled. The default is the first "
        "that applies: `packed` if Q is packed, `cache` if the lengths differ, or `dense`.",
        str,
        choices=("dense", "packed", "cache"),
    )
    lse: bool = option(False, "Give the log-sum-exp a gradient too.")
    num_splits: int | None = option(
        None, "Share each tile of keys among this many workgroups.", int, least=1
    )
    bias_axes: str | None = option(
        None,
        "Also find the gradient of the bias, which then has only these of the axes bhqk: batch, "
        "heads, queries and keys.",
        str,
        may_be_empty=True,
    )
    deterministic: bool = option(False, "Give the same bits in every run.")

    # As class variables, these options of the forward pass are no longer fields.
    kv_dtype: ClassVar[None] = None  # type: ignore[misc]
    out_dtype: ClassVar[None] = None  # type: ignore[misc]
    out_scale: ClassVar[None] = None  # type: ignore[misc]
    page_size: ClassVar[None] = None  # type: ignore[misc]
    key_indices: ClassVar[None] = None  # type: ignore[misc]
    v_in_k: ClassVar[bool] = False  # type: ignore[misc]
    batch_invariant: ClassVar[bool] = False  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bias_axes is not None and not (self.bias and set(self.bias_axes) <= {*BIAS_AXES}):
            raise InputError(f"--bias-axes needs --bias, and some of the letters {BIAS_AXES}")
        # The reference makes `out` and `lse`, so it meets these before the dispatcher can.
        if self.kv_heads and self.heads % self.kv_heads:
            raise InputError(
                f"--heads {self.heads} is not a multiple of --kv-heads {self.kv_heads}"
            )
        if self.dropout_p and not 0 <= self.dropout_p <= 1:
            raise InputError(f"--dropout-p is {self.dropout_p}; it must be from 0 to 1")


def logged(given: Fields) -> dict[str, Any]:
    own = {each.name for each in fields(BackwardProblem)}
    described = {name: value for name, value in logged_forward(given).items() if name in own}
    if not all(is_aligned(given[name]) for name in ("dout", "dq", "dk", "dv")):
        described["views"] = "unaligned"
    if "dbias" in given:
        sizes = zip(BIAS_AXES[::-1], given["dbias"].shape[::-1], strict=False)
        described["bias_axes"] = "".join(axis for axis, size in sizes if size != 1)[::-1] or "k"
    return described | {"lse": "dlse" in given}
