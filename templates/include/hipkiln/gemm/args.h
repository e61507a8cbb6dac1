/* The argument of every GEMM kernel. The dispatcher, in C, fills it; the kernels read it. */
#pragma once

#include "hipkiln/float_kind.h"

enum {
  HIPKILN_SCALE_BLOCK = 128, /* Its length along K, and along N. */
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

typedef struct hipkiln_gemm_args {
  hipkiln_matrix a, b, out;
  int m, n, k;
  int tiles_m, tiles_n;
  int splits;
  int out_kind;  /* A hipkiln_float_kind. */
  int out_quads; /* Whether four neighbouring outputs can be stored in one access. */

  hipkiln_vector row_scale, column_scale, bias; /* Applied to the whole sum. */
  hipkiln_matrix a_block_scale, b_block_scale;  /* Read by block instances only. */
  int a_block_kind, b_block_kind;               /* Their hipkiln_float_kind. */

  /* If splits > 1: an arrival count per tile, and [splits, m, n rounded up to 4] partial sums. */
  unsigned* counters;
  float* partials;
} hipkiln_gemm_args;

/* The argument of kernels that load through Hopper's tensor maps, which the driver encodes. */
typedef struct __attribute__((aligned(64))) hipkiln_gemm_mapped_args {
  unsigned char a_map[128], b_map[128];
  hipkiln_gemm_args args;
} hipkiln_gemm_mapped_args;
