"""An attention call, by its sizes and options."""

import re
from dataclasses import dataclass

from hipkiln.errors import InputError
from hipkiln.ops.base import DTYPE_BYTES
from hipkiln.ops.problem import MOST_NUMBERS, Numbers, Problem, flag_of, option

MOST_DECODE_QUERIES = 16  # A sequence with no more queries than this decodes.

# The patterns of --key-spans and --mask. Those that end in a colon take a size.
_RUNS = ("causal", "prefix:", "documents:", "padding:")
_PATTERNS = {
    "key_spans": (*_RUNS, "random"),
    "mask": ("tree", "blocks:", "keys:", "random:", *_RUNS),
}


@dataclass(frozen=True, kw_only=True)
class AttentionProblem(Problem):
    op = "attention"
    command = "attention"

    batch: int = option(
        1, "The number of sequences. A list of lengths also sets it.", least=1, most=MOST_NUMBERS
    )
    heads: int = option(8, "The number of query heads.", least=1)
    kv_heads: int | None = option(
        None, "The number of heads of K and V. The default is --heads.", int, least=1
    )
    seqlen_q: Numbers = option(
        Numbers([256]),
        "The number of queries in each sequence: one length, or a list. 2048,1x63 means one "
        "sequence of 2048 and 63 sequences of 1.",
        least=0,
    )
    seqlen_k: Numbers | None = option(
        None, "The number of keys, in the same form. The default is --seqlen-q.", Numbers, least=0
    )
    head_dim: int = option(128, "The head dim of Q and K.", least=1)
    head_dim_v: int | None = option(
        None, "The head dim of V. The default is --head-dim.", int, least=1
    )
    dtype: str = option("bf16", "The type of Q.", choices=tuple(DTYPE_BYTES))
    kv_dtype: str | None = option(
        None, "The type of K and V. The default is --dtype.", str, choices=tuple(DTYPE_BYTES)
    )
    out_dtype: str | None = option(
        None, "The type of the result, if Q is FP8.", str, choices=("fp16", "bf16")
    )
    out_scale: float | None = option(None, "Store the result in FP8, divided by this.", float)

    packed: bool = option(False, "Pack the queries end to end. Unequal lengths imply this.")
    kv_layout: str | None = option(
        None,
        "The layout of K and V. `cache` is dense, but only partly filled. The default is the first "
        "that applies: `paged` with --page-size, `packed` if Q is packed, `cache` if the lengths "
        "differ, or `dense`.",
        str,
        choices=("dense", "packed", "cache", "paged"),
    )
    page_size: int | None = option(
        None, "The number of keys in a page. The default is 16.", int, least=1
    )
    v_in_k: bool = option(False, "V is a view of K's first columns, as in latent attention.")
    room: Numbers | None = option(
        None,
        "TOKENS,KEYS: loose bounds, as a graph has. Packed Q holds that many tokens, and a "
        "sequence may have that many keys.",
        Numbers,
        least=1,
    )

    causal: bool = option(False, "Hide from each query the keys that come after it.")
    window: Numbers | None = option(
        None,
        "LEFT,RIGHT: how many keys a query sees before and after its own position. -1 means no "
        "limit.",
        Numbers,
    )
    key_spans: str | None = option(
        None,
        "Give each query a span of keys: `causal`, `prefix:N`, `documents:N` (each causal, and of "
        "N keys), `padding:N` after N keys, or `random`.",
        str,
    )
    mask: str | None = option(
        None,
        "Give a bool mask: a `tree` of the queries; `blocks:N` of N x N, a quarter of them open; "
        "`keys:N`, one row of such runs; `random:N`, with partly open blocks, for each head; or "
        "what --key-spans hides with `causal`, `prefix:N`, `documents:N` or `padding:N`.",
        str,
    )
    key_indices: int | None = option(
        None, "Give each query a list of this many random keys.", int, least=0
    )
    variant: str | None = option(
        None, "The name of a variant, or its definition as JSON. Its tensors are random.", str
    )
    variant_int: int = option(7, "The value of a variant's int arguments.", least=-(2**31))
    variant_float: float = option(0.5, "The value of its float arguments.")
    scale: float | None = option(
        None, "The factor of each dot product. The default is 1 / sqrt(head dim).", float
    )
    softcap: float | None = option(None, "Limit the scores smoothly to this size.", float)
    bias: str | None = option(
        None, "Add a random bias of this type to the scores.", str, choices=("fp16", "bf16", "fp32")
    )
    alibi: bool = option(False, "Add ALiBi, a penalty for distance, to the scores.")
    sinks: bool = option(False, "Give each head an attention sink.")
    dropout_p: float | None = option(None, "Drop this share of the weights.", float)
    lse: bool = option(False, "Also check the log-sum-exp of the scores.")
    num_splits: int | None = option(None, "Split the keys over this many workgroups.", int, least=1)
    batch_invariant: bool = option(False, "Give each query the same bits in any batch or chunk.")
    late_peak: bool = option(
        False, "Give each sequence's last key a large score, which makes the softmax rescale."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = {self.batch, len(self.seqlen_q), len(self.seqlen_k or ())} - {0, 1}
        if len(counts) > 1:
            raise InputError(
                "--batch, --seqlen-q and --seqlen-k disagree on how many sequences there are"
            )
        if self.layout_of_kv == "dense" and self._keys_vary:
            raise InputError("--kv-layout dense needs equal key lengths")
        if self.page_size and self.layout_of_kv != "paged":
            raise InputError(f"--page-size does not go with --kv-layout {self.kv_layout}")
        if self.v_in_k and self.dim_of_v > self.head_dim:
            raise InputError("--v-in-k needs a --head-dim-v of at most --head-dim")
        if self.out_dtype and self.out_scale is not None:
            raise InputError("--out-dtype does not go with --out-scale, whose result is FP8")
        if self.room and len(self.room) != 2:
            raise InputError(f"--room takes two numbers, TOKENS,KEYS, not {self.room}")
        if self.window and len(self.window) != 2:
            raise InputError(f"--window takes two numbers, LEFT,RIGHT, not {self.window}")
        for name in _PATTERNS:
            if getattr(self, name) is not None:
                self.kind_and_size(name)

    def kind_and_size(self, name: str) -> tuple[str, int]:
        """Splits the pattern in the field `key_spans` or `mask`, such as `prefix:64`."""
        parts = re.fullmatch(r"([a-z]+:?)([1-9][0-9]{0,8})?", getattr(self, name))
        if not parts or parts[1] not in _PATTERNS[name] or parts[1].endswith(":") != bool(parts[2]):
            choices = ", ".join(each.replace(":", ":N") for each in _PATTERNS[name])
            raise InputError(f"{flag_of(name)} must be one of {choices}; N is from 1 to 999999999")
        return parts[1].rstrip(":"), int(parts[2] or 1)

    @property
    def has_extras(self) -> bool:
        """Whether it has a variant, or any mask but `causal` and `window`."""
        return bool(self.key_spans or self.mask or self.variant) or self.key_indices is not None

    @property
    def sequences(self) -> int:
        return max(self.batch, len(self.seqlen_q), len(self.seqlen_k or ()))

    @property
    def why_not_tuned(self) -> str:
        if self.has_extras:
            return "the best kernel for a mask or a variant depends on its values"
        return "batch_invariant takes one kernel for all shapes" if self.batch_invariant else ""

    # The fields that have a default which follows from others, with that filled in.

    @property
    def heads_of_kv(self) -> int:
        return self.kv_heads or self.heads

    @property
    def dtype_of_kv(self) -> str:
        return self.kv_dtype or self.dtype

    @property
    def dim_of_v(self) -> int:
        return self.head_dim_v or self.head_dim

    @property
    def lengths_q(self) -> tuple[int, ...]:
        return self._per_sequence(self.seqlen_q)

    @property
    def lengths_k(self) -> tuple[int, ...]:
        return self._per_sequence(self.seqlen_k or self.seqlen_q)

    @property
    def is_packed(self) -> bool:
        return self.packed or len(set(self.seqlen_q)) > 1

    @property
    def layout_of_kv(self) -> str:
        if self.kv_layout or self.page_size:
            return self.kv_layout or "paged"
        if self.is_packed:
            return "packed"
        return "cache" if self._keys_vary else "dense"

    @property
    def lengths_may_vary(self) -> bool:
        """Whether the call reads its lengths from tensors."""
        return self.is_packed or self.layout_of_kv != "dense"

    @property
    def window_left(self) -> int | None:
        """How many keys a query sees before its own position, if there is a limit."""
        return self.window[0] if self.window and self.window[0] >= 0 else None

    @property
    def hides_later_keys(self) -> bool:
        return self.causal or (self.window is not None and self.window[1:] == (0,))

    @property
    def _keys_vary(self) -> bool:
        return len(set(self.seqlen_k or self.seqlen_q)) > 1

    def _per_sequence(self, lengths: Numbers) -> tuple[int, ...]:
        return tuple(lengths) * (self.sequences // len(lengths))
