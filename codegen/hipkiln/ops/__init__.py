"""The ops, by the names that matrices, manifests and problems give them."""

from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.attention_backward import ATTENTION_BACKWARD
from hipkiln.ops.base import Op
from hipkiln.ops.gemm_fp8 import GEMM_FP8
from hipkiln.ops.gemm_mx import GEMM_MX
from hipkiln.ops.merge_attention import MERGE_ATTENTION

OPS: dict[str, Op] = {
    op.name: op for op in (ATTENTION, ATTENTION_BACKWARD, GEMM_FP8, GEMM_MX, MERGE_ATTENTION)
}
