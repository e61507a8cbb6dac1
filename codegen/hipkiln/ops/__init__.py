"""The ops that a matrix may name."""

from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.base import Op

OPS: dict[str, Op] = {op.name: op for op in (ATTENTION,)}
