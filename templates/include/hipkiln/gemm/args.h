/* The argument of every GEMM kernel. The dispatcher, in C, fills it; the kernels read it. */
#pragma once

#include "hipkiln/float_kind.h"

enum {
  HIPKILN_SCALE_BLOCK = 128, /* Its length along K, and along N. */
  HIPKILN_MX_BLOCK = 32,
  HIPKILN_REDUCE_THREADS = 128,
  HIPKILN_NEAR_ROW_BYTES = 1 << 21, /* The longest row stride that `staggered` takes. */
};

/* Strides are in bytes. */
typedef struct hipkiln_matrix {
  unsigned char* data;
  long long row_stride;
  long long column_stride;
} hipkiln_matrix;

/* A number per row or per column of the output. If `data` is null, each is `value`. */
typedef struct hipkiln_vector {
  const unsigned char* data;
  long long stride;
  float value;
  int kind; /* A hipkiln_float_kind; fp32 if `data` is null. */
} hipkiln_vector;

/* Of int32. If `data` is null, the call has none. */
typedef struct hipkiln_indices {
  const unsigned char* data;
  long long stride;
} hipkiln_indices;

typedef struct hipkiln_gemm_args {
  hipkiln_matrix a, b, out;
  int m, n, k;          /* m counts the rows of out. */
  int tiles_m, tiles_n; /* With groups, tiles_m is the most that any sizes can need. */
  int splits;
  int out_kind;  /* A hipkiln_float_kind. */
  int out_quads; /* Whether four neighbouring outputs can be stored in one access. */

  hipkiln_vector row_scale, column_scale, bias; /* Of the whole sum; the scales, by `row` only. */
  hipkiln_matrix a_block_scale, b_block_scale;  /* Those of blocks of 128, or of MX. */
  int a_block_kind, b_block_kind;               /* Their hipkiln_float_kind. */

  /* If splits > 1: an arrival count per tile, and [splits, m, n rounded up to 4] partial sums. */
  unsigned* counters;
  float* partials;

  /* Read by instances with groups only. */
  hipkiln_indices group_ends, a_rows;
  int groups, a_count; /* a_count is the number of rows of a. */
  long long b_group_stride, b_scale_group_stride, bias_group_stride;
} hipkiln_gemm_args;

/* The argument of kernels that load through Hopper's tensor maps, which the driver encodes. */
typedef struct __attribute__((aligned(64))) hipkiln_gemm_mapped_args {
  unsigned char a_map[128], b_map[128];
  hipkiln_gemm_args args;
  int resident_workgroups; /* How many the GPU runs at once. */
} hipkiln_gemm_mapped_args;
