"""What `gemm_fp8` and `gemm_mx` share. They are one family of kernels."""
