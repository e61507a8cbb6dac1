"""The standard shapes of `gemm_mx`, and how much work a problem is."""

from hipkiln.arches.elements import ELEMENTS
from hipkiln.ops.gemm import workloads
from hipkiln.ops.gemm.instance import MX_BLOCK
from hipkiln.ops.gemm.workloads import even, routed, skewed
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.ops.parts import Workloads

_DECODE, _PREFILL = even(32, 16, 2880, 2880), even(32, 128, 2880, 2880)
_DENSE = ("4096x4096x4096", {"m": 4096, "n": 4096, "k": 4096})
_SHAPES = (
    even(32, 16, 4096, 7168),
    _DECODE,
    skewed(4096, 7168),
    routed(2880, 2880),
    _PREFILL,
    _DENSE,
)

SUITES = {
    "gemm-mx": {f"{name}-mxfp4": MxProblem(**fields) for name, fields in _SHAPES},
    "gemm-mx-types": {
        f"{name}-mx{b_dtype}-{dtype}": MxProblem(dtype=dtype, b_dtype=b_dtype, **fields)
        for dtype, b_dtype in (("fp16", "fp4"), ("bf16", "fp8"), ("fp16", "fp8"))
        for name, fields in (_DECODE, _PREFILL, _DENSE)
    },
}


def bytes_moved(p: MxProblem) -> int:
    """Scales are counted."""

    def row_bytes(dtype: str) -> int:
        element = ELEMENTS[dtype]
        return element.bytes_of(p.k) + (p.k // MX_BLOCK if element.bits < 16 else 0)

    return workloads.bytes_moved(p, row_bytes(p.dtype), row_bytes(p.b_dtype))


WORKLOADS = Workloads(SUITES, workloads.flops, bytes_moved, are_standard=False)
