"""Attention and FP8 GEMM kernels for AMD GPUs, generated from a YAML matrix."""

from hipkiln.errors import HipkilnError

__version__ = "0.1.0"
__all__ = ["HipkilnError"]
