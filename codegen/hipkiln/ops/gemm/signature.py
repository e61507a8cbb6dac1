"""The keywords and the result that both GEMMs have. docs/gemm.md gives their meanings."""

from collections.abc import Mapping
from typing import Any

from hipkiln.errors import InputError
from hipkiln.ops.signature import Fields, In, Indices, Out, Scalar, Splits, Text

_OUT_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}


def out_dtype_name(keyword: str, value: object) -> str:
    """From its name, or a dtype of torch or NumPy."""
    name = getattr(value, "__name__", str(value)).removeprefix("torch.")
    short = _OUT_DTYPES.get(name, name)
    if short not in tuple(_OUT_DTYPES.values()):  # torch 2.6 cannot compile a search of the view.
        raise InputError(f'{keyword} must be "bf16", "fp16" or "fp32", not {value!r}')
    return short


class _OutDtype(Scalar):
    check, torch_type = staticmethod(out_dtype_name), "str?"


def _out_shape(fields: Fields) -> tuple[int, ...]:
    rows = fields["a_rows" if "a_rows" in fields else "a"]
    return (*rows.shape,)[:1] + (*fields["b"].shape,)[-2:-1]


def _out_dtype(fields: Fields) -> str:
    return str(fields.get("out_dtype", "bf16"))


KEYWORDS = (
    In("bias", optional=True),
    _OutDtype("out_dtype", in_struct=False),
    Text("instance"),
    Splits("split_k"),
    Indices("group_ends"),
    Indices("a_rows"),
    Out("out", _out_shape, _out_dtype, keyword=True, partly_written_with="group_ends"),
)
ALIASES = {"offs": "group_ends"}


def finish(fields: Fields) -> None:
    dtype = fields["out"].dtype
    if fields.get("out_dtype", dtype) != dtype:
        raise InputError(f"out_dtype is {fields['out_dtype']}, but out is {dtype}")
    # To name a last_arriver instance is to vouch for the workspace that comes with it.
    fields["counters_zeroed"] = "workspace" not in fields or "instance" in fields


def check_routing(fields: Fields, contents: Mapping[str, Any]) -> None:
    """`fields` have passed the dispatcher. `contents` lacks the tensors that cannot be read."""
    used = rows = fields["out"].shape[0]
    if "group_ends" in contents:
        used = 0
        for group, end in enumerate(contents["group_ends"].tolist()):
            if not used <= end <= rows:
                raise InputError(
                    f"group_ends[{group}] is {end}; it must be from {used}, where the group "
                    f"begins, to {rows}, the number of rows"
                )
            used = end
    elif "group_ends" in fields:
        return  # Past the last end, which is unknown, a_rows may hold anything.
    if "a_rows" in contents:
        named, count = contents["a_rows"][:used], fields["a"].shape[0]
        if (wrong := (named < 0) | (named >= count)).any():
            at = wrong.argmax()
            raise InputError(f"a_rows[{at}] is {named[at]}, but a has {count} rows")


def logged(fields: Fields) -> dict[str, Any]:
    """All but the op's own fields, and K. The sizes of groups are on the device, so even."""
    m, n = fields["out"].shape
    return {
        "m": m,
        "n": n,
        "out_dtype": fields["out"].dtype,
        "bias": fields["bias"].dtype if "bias" in fields else None,
        "groups": fields["b"].shape[0] if "group_ends" in fields else None,
        "gather_from": fields["a"].shape[0] if "a_rows" in fields else None,
    }
