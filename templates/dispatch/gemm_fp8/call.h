/* A well-formed GEMM problem, reduced to what choosing and launching kernels depends on. */
#pragma once

#include "gemm_fp8/rows.h"
#include "hipkiln/gemm/args.h"

enum {
  MAX_SPLIT_K = 1024,
  MAX_GEMM_LENGTH = 1 << 30, /* Of M, N and K. A tile's reach past the end still fits an int. */
};

typedef struct gemm_fp8_call {
  hipkiln_gemm_fp8_problem problem;
  target on;
  count m, n, k;
  gemm_scales scales;
  bool fits_both_scales; /* There is one block. */
  bool can_be_mapped;    /* A tensor map takes only forward steps, and no empty rows. */
  bool has_near_rows;    /* Offsets within a tile of a or b are positive, and fit 31 bits. */
} gemm_fp8_call;

/* Checks `call->problem`, and fills in the fields after `on`. */
hipkiln_status read_gemm_call(hipkiln_plan* plan, gemm_fp8_call* call);

/* All but the grid and the workspace. */
hipkiln_gemm_args gemm_arguments(const gemm_fp8_call* call, gemm_scales scales);
