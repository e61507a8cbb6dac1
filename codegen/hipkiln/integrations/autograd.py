"""Gradients and dropout for the torch ops. A call that needs neither goes straight to its op."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from hipkiln.errors import InputError, UnsupportedError
from hipkiln.integrations.torch_ops import TorchOp, requiring_grad
from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.attention.signature import VARIANT_ARGS
from hipkiln.ops.attention_backward import ATTENTION_BACKWARD
from hipkiln.ops.merge_attention import MERGE_ATTENTION
from hipkiln.ops.values import wrong_type

_FORWARD = TorchOp(ATTENTION, first_rare="key_spans")
_BACKWARD = TorchOp(ATTENTION_BACKWARD, first_rare="key_spans")
_MERGE = TorchOp(MERGE_ATTENTION)

_DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks")  # In the order of their gradients.
_STACKED = ("kv", "qkv")  # The names of a stacked tensor. Their letters are those of its parts.
_NO_GRADIENT_WITH = (
    "block_table",
    "key_indices",
    "q_descale",
    "k_descale",
    "v_descale",
    "out_scale",
)
_ONLY_FORWARD = ("return_lse", "instance", "num_splits", "batch_invariant")
_AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_ALIGNED_ELEMENTS = 8  # 16 bytes.


def variant_arguments(variant: Any, variant_args: Any) -> dict[str, Any]:
    """An op takes no mapping. It takes a variant as text, and each of its arguments apart."""
    if not isinstance(variant_args, (Mapping, type(None))):
        raise wrong_type("variant_args", "a mapping of names to tensors and numbers", variant_args)
    if isinstance(variant, Mapping):
        variant = _text_of(variant)
    return {"variant": variant} | VARIANT_ARGS.spread(variant_args or {})


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _text_of(variant: Mapping[str, Any]) -> Any:
    return ATTENTION.signature.spread({"variant": variant})["variant"]


def attention(given: dict[str, Any], deterministic: bool, stacked: Tensor | None = None) -> Any:
    """Takes the arguments of `hipkiln.torch.attention` by name, and may change `given`.

    `stacked` is `[..., 3, heads, dim]` and holds q, k and v, or `[..., 2, heads, dim]` and holds k
    and v. Its gradient is then written in place, instead of being joined from the parts'.
    """
    if torch.compiler.is_compiling():
        _loosen_bounds(given)
    if torch._C._is_any_autocast_enabled():
        operands = given["q"], given["k"], given["v"]
        if any(getattr(each, "dtype", None) is torch.float32 for each in operands):
            given["q"], given["k"], given["v"], stacked = map(autocast, (*operands, stacked))
    if dropout_p := given.get("dropout_p"):
        if dropout_p is True:  # The op's schema would make it 1.0.
            raise wrong_type("dropout_p", "a number", dropout_p)
        if (state := given.get("rng_state")) is None:
            given["rng_state"] = new_rng_state(given["q"])
        elif not isinstance(state, Tensor):
            raise wrong_type("rng_state", "an int64 torch tensor of a seed and an offset", state)
    if not _is_differentiated(given):
        return _FORWARD.run(given)

    if torch.compiler.is_compiling():
        out, lse = _recorded_as_one_op(given, deterministic)
    else:
        out, lse = _recorded(given, deterministic, stacked)
    return (out, lse) if given.get("return_lse") else out


def attention_backward(given: dict[str, Any]) -> Any:
    """Takes the arguments of `hipkiln.torch.attention_backward`, and may change `given`."""
    if torch.compiler.is_compiling():
        _loosen_bounds(given)
    if torch.are_deterministic_algorithms_enabled():
        given["deterministic"] = True
    return _BACKWARD.call(given)


def merge_attention(given: dict[str, Any]) -> Any:
    if not _is_differentiated(given):
        return _MERGE.run(given)
    return _Merge.apply(given["outs"], given["lses"], given["instance"])


def new_rng_state(like: Tensor) -> Tensor:
    """A seed and an offset, drawn on the device from torch's generator.

    Whatever torch does for its own random ops then holds for dropout: checkpointing draws the same
    state again, and each replay of a graph draws a new one.
    """
    return torch.randint(1 << 62, (2,), dtype=torch.int64, device=like.device)


def autocast(tensor: Any) -> Any:
    """Casts it as autocast does the operands of torch's own attention."""
    if torch._C._is_any_autocast_enabled() and getattr(tensor, "dtype", None) in _AUTOCAST_DTYPES:
        kind = tensor.device.type
        if kind != "meta" and torch.is_autocast_enabled(kind):
            return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _loosen_bounds(given: dict[str, Any]) -> None:
    """Replaces each `max_seqlen` that is a tensor, whose value a compiled graph cannot read.

    A bias must be as large as the bound, so its size is used if it has one. Otherwise the bound is
    left to its default.
    """
    bias = given.get("bias")
    for name, axis in (("max_seqlen_q", -2), ("max_seqlen_k", -1)):
        if isinstance(given.get(name), Tensor):
            size = 1 if bias is None or bias.ndim < -axis else bias.shape[axis]
            given[name] = None if size == 1 else size


def _is_differentiated(given: dict[str, Any]) -> bool:
    """Whether the call must go through a Function.

    In forward mode it must: torch then refuses the Function, but would silently drop a tangent that
    reached the op.
    """
    name = requiring_grad(given)
    if name is None and forward_ad._current_level < 0:
        return False
    if given.get("out") is not None:
        cause = "forward-mode differentiation is on" if name is None else f"{name} requires grad"
        raise InputError(
            f"{cause}, and a call with out= has no gradient; "
            "leave out= out, or call it under torch.no_grad()"
        )
    return True


def _recorded(given: dict[str, Any], deterministic: bool, stacked: Tensor | None = None) -> Any:
    """The result and the LSE, with their place in autograd's graph."""
    tensors, others = {}, {}
    for name, value in given.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        elif value is not None:
            others[name] = value
    if stacked is not None:
        parts = "qkv"[-stacked.shape[-3] :]
        tensors = {name: x for name, x in tensors.items() if name not in (*parts,)}
        tensors[parts] = stacked
    return _Attention.apply(others, deterministic, (*tensors,), *tensors.values())


# torch.compile cannot trace a Function that is given one tensor twice, as self-attention is.
_recorded_as_one_op = _FORWARD.composite("attention_with_gradients", _recorded, "deterministic")


class _Attention(Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, others: dict[str, Any], deterministic: bool, names: Sequence[str], *tensors: Any
    ) -> Any:
        out, lse = _FORWARD.run(others | _unstacked(names, tensors) | {"return_lse": True})
        ctx.others, ctx.deterministic, ctx.names = others, deterministic, names
        ctx.save_for_backward(out, lse, *tensors)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> Any:
        out, lse, *tensors = ctx.saved_tensors
        wanted = list(compress(ctx.names, ctx.needs_input_grad[3:]))
        given = ctx.others | _unstacked(ctx.names, tensors)
        _refuse_what_has_no_gradient(given, wanted)
        for name in _ONLY_FORWARD:
            given.pop(name, None)
        given |= {"out": out, "lse": lse, "dlse": dlse, "deterministic": ctx.deterministic}
        given["dout"] = torch.zeros_like(out) if dout is None else dout
        given["bias_grad"] = "bias" in wanted

        with torch.no_grad():
            given |= {name: _aligned(given[name]) for name in ("dout", "q", "k", "v")}
            found = _gradients(given, ctx.names[-1], tensors[-1])
        if torch.is_grad_enabled():  # The caller passed create_graph=True.
            sources = (dout, dlse, *tensors)
            found = {name: _NotDifferentiable.apply(found[name], *sources) for name in wanted}
        return None, None, None, *(found[n] if n in wanted else None for n in ctx.names)


def _aligned(tensor: Tensor) -> Tensor:
    """A copy takes far less time than the one kernel that reads unaligned rows."""
    *steps, last = tensor.stride()
    if last == 1 and not any(
        each % _ALIGNED_ELEMENTS for each in (tensor.storage_offset(), *steps)
    ):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _unstacked(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Any]:
    given = dict(zip(names, tensors, strict=True))
    if names[-1] in _STACKED:
        given.update(zip(names[-1], given.pop(names[-1]).unbind(-3), strict=True))
    return given


def _gradients(given: dict[str, Any], last_name: str, last: Tensor) -> dict[str, Tensor]:
    """Returns the gradients by the names of their inputs. Only the last input may be stacked."""
    found = {}
    if last_name in _STACKED:
        found[last_name] = last.new_empty(last.shape)
        given.update(zip((f"d{x}" for x in last_name), found[last_name].unbind(-3), strict=True))
        if "dq" not in given:
            given["dq"] = given["q"].new_empty(given["q"].shape)
    return found | dict(zip(_DIFFERENTIABLE, attention_backward(given), strict=True))


def _refuse_what_has_no_gradient(given: dict[str, Any], wanted: list[str]) -> None:
    """This waits for the backward pass, because the forward call is of use without gradients."""
    for name, tensor in VARIANT_ARGS.named(given).items():
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            raise UnsupportedError(f"hipkiln has no gradient for the variant's {name}; detach it")
    for name in wanted:
        if name not in _DIFFERENTIABLE + _STACKED:
            raise UnsupportedError(f"hipkiln has no gradient for {name}; pass {name}.detach()")
    for name in "qkv":
        if given[name].element_size() == 1:
            raise UnsupportedError(f"attention has no gradients with FP8, and {name} is FP8")
    for name in _NO_GRADIENT_WITH:
        if name in given:
            raise UnsupportedError(f"attention has no gradients with {name}")


class _NotDifferentiable(Function):  # type: ignore[misc]
    """Ties a gradient to all that it depends on, so that differentiating it is an error."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise UnsupportedError("hipkiln's attention has no second derivative (double backward)")


class _Merge(Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, outs: Tensor, lses: Tensor, instance: str | None) -> Any:
        out, lse = _MERGE.run({"outs": outs, "lses": lses, "instance": instance})
        ctx.save_for_backward(outs, lses, out, lse)
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        outs, lses, out, lse = ctx.saved_tensors
        is_empty = lses == -math.inf  # Such a part's result may hold anything.
        shares = (lses - lse).masked_fill(is_empty, -math.inf).exp()
        along_dout = ((outs.float() - out) * dout).sum(-1).mT
        dlses = (shares * (dlse + along_dout)).masked_fill(is_empty, 0)
        return (shares.mT[..., None] * dout).to(outs.dtype), dlses, None
