"""Other libraries' FP8 GEMM, for `hipkiln bench`. Each takes our arguments, on torch tensors."""

from collections.abc import Mapping
from typing import Any

import torch

from hipkiln.ops.parts import Peer


def peers(given: Mapping[str, Any]) -> dict[str, Peer]:
    """Those that are installed and have a form of this call. They may still refuse it."""
    if "a_rows" in given:
        return {}
    if "group_ends" not in given:
        return {"torch _scaled_mm": _scaled_mm}
    # Other sizes can trip an assertion on the device, which would end the process.
    sizes_suit = not (given["group_ends"] % 16).any()
    has_form = sizes_suit and "bias" not in given and given["b_scale"].shape == given["b"].shape[:2]
    return {"torch _scaled_grouped_mm": _scaled_grouped_mm} if has_form else {}


def _scaled_grouped_mm(given: Mapping[str, Any]) -> Any:
    return torch._scaled_grouped_mm(
        given["a"],
        given["b"].transpose(1, 2),
        given["a_scale"].view(-1),
        given["b_scale"],
        offs=given["group_ends"],
        out_dtype=given["out"].dtype,
    )


def _scaled_mm(given: Mapping[str, Any]) -> Any:
    b, b_scale = given["b"], given["b_scale"]
    per_column = b_scale.shape == (1, len(b))
    return torch._scaled_mm(
        given["a"],
        b.t(),
        given["a_scale"],
        b_scale if per_column else b_scale.t(),
        bias=given.get("bias"),
        out_dtype=given["out"].dtype,
    )
