"""The calls of a loaded library."""

from collections.abc import Mapping
from typing import Any, Unpack

from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.attention_backward import ATTENTION_BACKWARD
from hipkiln.ops.base import Op
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_mx import GEMM_MX
from hipkiln.ops.merge_attention import MERGE_ATTENTION
from hipkiln.runtime.call import prepare
from hipkiln.runtime.keywords import (
    AttentionKeywords,
    BackwardKeywords,
    GemmKeywords,
    MergeKeywords,
)
from hipkiln.runtime.plan import Plan
from hipkiln.runtime.repeats import Repeats
from hipkiln.runtime.target import Target


class Library:
    """A library of kernels on one device. Get one from `load`. Threads may share it.

    Attributes:
        folder: The library's path.
        device: Where its calls run, with the fields `kind`, `index`, `arch`, `product` and
            `compute_units`.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._repeats = Repeats(target)
        self.folder = target.folder
        self.device = target.device

    def attention(self, q: Any, k: Any, v: Any, **keywords: Unpack[AttentionKeywords]) -> Any:
        """Computes `softmax(scale * q @ k.T) @ v` for each sequence and head.

        A tensor may be a NumPy array, a torch tensor or any other with `__dlpack__`. Passing None
        for a keyword is the same as leaving it out.

        Args:
            q: The queries, `[batch, sq, heads, dim]`, in fp16, bf16 or FP8.
            k: The keys, `[batch, sk, kv_heads, dim]`. `heads` must be a multiple of `kv_heads`.
            v: The values, `[batch, sk, kv_heads, dim_v]`.

        Keyword Args:
            scale: The factor of each dot product. The default is `dim ** -0.5`.
            causal: Whether to hide later keys. The last query lines up with the last key.
            window: `(left, right)`: how many keys a query sees before and after its own position.
                -1 means no limit.
            softcap: Replaces each score `s` by `softcap * tanh(s / softcap)`.
            bias: Is added to the scores, and broadcasts to `[batch, heads, sq, sk]`.
            alibi_slopes: ALiBi's slopes, `[heads]` or `[batch, heads]`.
            sinks: One more score for each head, which counts only in the softmax's denominator.
            cu_seqlens_q: Where each sequence starts in a packed `q` of `[tokens, heads, dim]`,
                followed by where the last one ends.
            cu_seqlens_k: The same for packed `k` and `v`.
            max_seqlen_q: An upper bound on the number of queries in a sequence.
            max_seqlen_k: An upper bound on the number of keys in a sequence.
            seqlens_k: How many keys of each sequence are in use.
            block_table: Each sequence's pages, if `k` and `v` are
                `[pages, page_size, kv_heads, dim]`.
            q_descale: The factor of an FP8 `q`: a number, or a tensor that broadcasts to
                `[batch, kv_heads]`.
            k_descale: The same for `k`.
            v_descale: The same for `v`.
            return_lse: Whether also to return the log-sum-exp of each query's scores.
            out: The tensor to write the result to.
            workspace: Scratch memory to use, instead of allocating it.
            stream: The stream to run on.
            instance: The name of the one kernel to use.
            num_splits: How many workgroups share each sequence's keys in decode. By default, or
                with 0, hipkiln chooses.
            batch_invariant: Whether each query must get the same bits in any batch, and in decode
                as in prefill. It is slower.
            out_scale: For an FP8 `out`, which then holds the result divided by this. It is a
                number, or an fp32 tensor with one element.
            dropout_p: The share of the weights to drop. The others are divided by `1 - dropout_p`.
            rng_state: The seed and the offset that decide which, as an int64 tensor of `[2]`.
            key_spans: Each query sees only the keys from its `begin` to before its `end`. It is
                int32, and broadcasts to `[batch, sq, 2]`, or if `q` is packed, to `[tokens, 2]`.
            mask: True where a key is seen: `[m, n]` or `[batch, heads, m, n]`, lined up with the
                last query and the last key.
            key_indices: The only keys that each query sees, as int32 `[batch, sq, count]`, or if
                `q` is packed, `[tokens, count]`.
            variant: The name of a variant in the matrix or, for an on-demand library, a mapping
                that defines one.
            variant_args: The variant's tensors and numbers, by name.

        Returns:
            The result, `[batch, sq, heads, dim_v]`, or `(out, lse)` with `return_lse`.

        Raises:
            InputError: An argument is wrong.
            UnsupportedError: No kernel in the library serves the call.
        """
        return self._repeats.run(ATTENTION, (q, k, v), keywords)

    def plan_attention(self, q: Any, k: Any, v: Any, **keywords: Unpack[AttentionKeywords]) -> Plan:
        """Takes the arguments of `attention`, and returns a `Plan` instead of launching."""
        return prepare(self._target, ATTENTION, (q, k, v), keywords)[0]

    def attention_backward(
        self,
        dout: Any,
        q: Any,
        k: Any,
        v: Any,
        out: Any,
        lse: Any,
        **keywords: Unpack[BackwardKeywords],
    ) -> Any:
        """Computes the gradients of a call of `attention`.

        Pass that call's keywords again: `scale`, `causal`, `window`, `softcap`, `bias`,
        `alibi_slopes`, `sinks`, `cu_seqlens_q`, `cu_seqlens_k`, `max_seqlen_q`, `max_seqlen_k`,
        `seqlens_k`, `dropout_p`, `rng_state`, `key_spans`, `mask`, `variant` and `variant_args`.
        Here `return_lse` changes nothing.

        Args:
            dout: The gradient of the result.
            q: The queries, in fp16 or bf16.
            k: The keys.
            v: The values.
            out: The result that `attention` gave.
            lse: The log-sum-exp that it gave.

        Keyword Args:
            dlse: The gradient of the log-sum-exp.
            deterministic: Whether the same call must give the same bits. It is slower.
            bias_grad: Whether to compute the gradient of `bias`.
            dq: The tensor to write the gradient of `q` to.
            dk: The same for `k`.
            dv: The same for `v`.
            workspace: Scratch memory to use, instead of allocating it.
            stream: The stream to run on.
            instance: The name of the one kernel to use.
            num_splits: How many workgroups share each tile of keys. By default, or with 0, hipkiln
                chooses.

        Returns:
            The named tuple `(dq, dk, dv, dbias, dsinks)`. Each has the shape and the type of its
            input, or is None if it does not apply.

        Raises:
            InputError: An argument is wrong.
            UnsupportedError: No kernel in the library serves the call. The kernels are in the set
                `training`.
        """
        return self._repeats.run(ATTENTION_BACKWARD, (dout, q, k, v, out, lse), keywords)

    def plan_attention_backward(
        self,
        dout: Any,
        q: Any,
        k: Any,
        v: Any,
        out: Any,
        lse: Any,
        **keywords: Unpack[BackwardKeywords],
    ) -> Plan:
        """Takes the arguments of `attention_backward`, and returns a `Plan` instead."""
        return prepare(self._target, ATTENTION_BACKWARD, (dout, q, k, v, out, lse), keywords)[0]

    def merge_attention(self, outs: Any, lses: Any, **keywords: Unpack[MergeKeywords]) -> Any:
        """Joins results of `attention` over disjoint sets of keys into the result over them all.

        Args:
            outs: The results, in fp16 or bf16, stacked on a new first axis.
            lses: Their log-sum-exps, stacked likewise. A part adds nothing where its LSE is -inf.

        Keyword Args:
            out: The tensor to write the result to.
            workspace: Is accepted as in other calls, but none is needed.
            stream: The stream to run on.
            instance: The name of the one kernel to use.

        Returns:
            `(out, lse)`, each with the shape of one part.
        """
        return self._repeats.run(MERGE_ATTENTION, (outs, lses), keywords)

    def plan_merge_attention(self, outs: Any, lses: Any, **keywords: Unpack[MergeKeywords]) -> Plan:
        """Takes the arguments of `merge_attention`, and returns a `Plan` instead of launching."""
        return prepare(self._target, MERGE_ATTENTION, (outs, lses), keywords)[0]

    def gemm_fp8(
        self, a: Any, b: Any, a_scale: Any, b_scale: Any, **keywords: Unpack[GemmKeywords]
    ) -> Any:
        """Computes `a @ b.T` for FP8 matrices, and scales the result.

        Args:
            a: The left matrix, `[M, K]`. K must be a multiple of 16.
            b: The right matrix, `[N, K]`.
            a_scale: A number, `[M]` for a scale in each row, or `[M, ceil(K/128)]` for blocks.
            b_scale: A number, `[N]` for a scale in each row, or `[ceil(N/128), ceil(K/128)]`.

        Keyword Args:
            bias: A tensor of `[N]`, which is added after scaling.
            out_dtype: "bf16", "fp16" or "fp32". The default is that of `out`, or else bf16.
            out: The tensor to write the result to.
            workspace: Scratch memory to use, instead of allocating it.
            stream: The stream to run on.
            instance: The name of the one kernel to use.
            split_k: How many workgroups share each sum over K.
            group_ends: Where each group's rows of the result end, as int32. `b` is then
                `[groups, N, K]`, and `b_scale` has a first axis of groups, unless it is a number.
                So may `bias`. Rows past the last end are left alone.
            a_rows: For each row of the result, the row of `a` and `a_scale` that it takes.

        Returns:
            The result, `[M, N]`.

        Raises:
            InputError: An argument is wrong.
            UnsupportedError: No kernel in the library serves the call.
        """
        return self._repeats.run(GEMM_FP8, (a, b, a_scale, b_scale), keywords)

    def plan_gemm_fp8(
        self, a: Any, b: Any, a_scale: Any, b_scale: Any, **keywords: Unpack[GemmKeywords]
    ) -> Plan:
        """Takes the arguments of `gemm_fp8`, and returns a `Plan` instead of launching."""
        return prepare(self._target, GEMM_FP8, (a, b, a_scale, b_scale), keywords)[0]

    def gemm_mx(
        self, a: Any, b: Any, a_scale: Any, b_scale: Any, **keywords: Unpack[GemmKeywords]
    ) -> Any:
        """Computes `a @ b.T` for weights in OCP's MXFP4 or MXFP8.

        Args:
            a: The left matrix, `[M, K]`, in bf16 or fp16. On gfx950 and gfx1250 it may be MX, like
                `b`. K must be a multiple of 32.
            b: The right matrix: `[N, K]` of `float8_e4m3fn`, or `[N, K/2]` of uint8 or
                `float4_e2m1fn_x2`, with each even k in the low four bits.
            a_scale: `[M, K/32]` if `a` is MX, or else None.
            b_scale: `[N, K/32]`, as uint8 or `float8_e8m0fnu`.

        Keyword Args:
            bias: A tensor of `[N]`, or with groups also `[groups, N]`, which is added last.
            out_dtype: "bf16", "fp16" or "fp32". The default is that of `out`, or else bf16.
            out: The tensor to write the result to.
            workspace: Scratch memory to use, instead of allocating it.
            stream: The stream to run on.
            instance: The name of the one kernel to use.
            split_k: How many workgroups share each sum over K.
            group_ends: Where each group's rows of the result end, as int32. `b` and `b_scale` then
                have a first axis of groups. Rows past the last end are left alone.
            a_rows: For each row of the result, the row of `a` and `a_scale` that it takes.

        Returns:
            The result, `[M, N]`.

        Raises:
            InputError: An argument is wrong.
            UnsupportedError: No kernel in the library serves the call.
        """
        return self._repeats.run(GEMM_MX, (a, b, a_scale, b_scale), keywords)

    def plan_gemm_mx(
        self, a: Any, b: Any, a_scale: Any, b_scale: Any, **keywords: Unpack[GemmKeywords]
    ) -> Plan:
        """Takes the arguments of `gemm_mx`, and returns a `Plan` instead of launching."""
        return prepare(self._target, GEMM_MX, (a, b, a_scale, b_scale), keywords)[0]

    def __repr__(self) -> str:
        return f"<Library {self.folder} on {self.device}>"


# These are for hipkiln's own tools. They are functions, since a Library's methods are public.


def target_of(library: Library) -> Target:
    return library._target


def run_op(library: Library, op: Op, given: Mapping[str, Any]) -> Any:
    """Calls any op, with all its arguments by name."""
    return library._repeats.run(op, *op.signature.split(given))


def plan_op(library: Library, op: Op, given: Mapping[str, Any]) -> Plan:
    return prepare(library._target, op, *op.signature.split(given))[0]
