"""A call of `gemm_fp8` as a problem, for the log."""

from typing import Any

from hipkiln.ops.gemm import signature
from hipkiln.ops.gemm.instance import SCALE_BLOCK
from hipkiln.ops.layout import ceil_div
from hipkiln.ops.signature import Fields


def logged(fields: Fields) -> dict[str, Any]:
    (m, k), (*groups, n, _) = fields["a"].shape, fields["b"].shape
    of_a, of_b = ((*fields[n].shape,) if n in fields else () for n in ("a_scale", "b_scale"))
    blocks_n, blocks_k = ceil_div(n, SCALE_BLOCK), ceil_div(k, SCALE_BLOCK)
    if {*of_a, *of_b[len(groups) :]} <= {1} and len(of_b) < 3:
        scales = "tensor"
    else:
        scales = (
            "block" if (of_a, of_b) == ((m, blocks_k), (*groups, blocks_n, blocks_k)) else "row"
        )
    return signature.logged(fields) | {"k": k, "scales": scales}
