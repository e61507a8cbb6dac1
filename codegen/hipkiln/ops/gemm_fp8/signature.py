"""The arguments and results of `gemm_fp8`. docs/gemm.md gives their meanings."""

from hipkiln.ops.gemm.signature import ALIASES, KEYWORDS, check_routing, finish
from hipkiln.ops.signature import In, Scale, Signature

SIGNATURE = Signature(
    In("a"),
    In("b"),
    Scale("a_scale"),
    Scale("b_scale"),
    *KEYWORDS,
    finish=finish,
    check_indices=check_routing,
    aliases=ALIASES,
)
