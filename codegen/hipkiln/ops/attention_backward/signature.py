"""The arguments and results of `attention_backward`. docs/training.md gives their meanings."""

from typing import Any, NamedTuple

from hipkiln.errors import InputError
from hipkiln.ops.attention import signature as forward
from hipkiln.ops.signature import Fields, Flag, In, Out, Signature


class Gradients(NamedTuple):
    dq: Any
    dk: Any
    dv: Any
    dbias: Any
    dsinks: Any


def _gradient(of: str, **more: Any) -> Out:
    def like(fields: Fields) -> Any:
        if of not in fields:
            raise InputError(f"{of}_grad is set, but there is no {of}")
        return fields[of]

    return Out(f"d{of}", lambda f: (*like(f).shape,), lambda f: like(f).dtype, **more)


_REFUSED = {
    "block_table": "a paged cache has no gradients",
    "key_indices": "it is for the forward pass alone; give the keys as a mask",
    **dict.fromkeys(("q_descale", "k_descale", "v_descale", "out_scale"), "FP8 has no gradients"),
    "batch_invariant": "gradients may depend on the batch; `deterministic` repeats one call's bits",
}

SIGNATURE = Signature(
    *map(In, ("dout", "q", "k", "v", "out", "lse")),
    In("dlse", optional=True),
    Flag("deterministic"),
    Flag("bias_grad", in_struct=False),
    *(
        each
        for each in forward.SIGNATURE.parameters
        if not (each.is_operand or isinstance(each, Out) or each.name in _REFUSED)
    ),
    *(_gradient(name, keyword=True) for name in "qkv"),
    _gradient("bias", when="bias_grad"),
    _gradient("sinks", when="sinks"),
    check_indices=forward.check_indices,
    returns=Gradients,
    aliases={**forward.SIGNATURE.aliases, "dbias": "bias_grad"},
    refused=_REFUSED,
)
