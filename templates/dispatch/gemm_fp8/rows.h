/* What each GEMM instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "planner.h"

typedef enum gemm_scales { SCALES_ROW, SCALES_BLOCK } gemm_scales;

typedef enum gemm_reduction {
  REDUCTION_NONE,
  REDUCTION_SEPARATE,
  REDUCTION_LAST_ARRIVER,
} gemm_reduction;

typedef struct gemm_row {
  const char* name;
  const char* reduce_kernel; /* Null unless the reduction is separate. */
  arch_id arch;
  gemm_scales scales;
  gemm_reduction reduction;
  int tile_m, tile_n, tile_k, buffers;
  int threads, lds_bytes;
  int workgroups_per_cu;
  int products_per_ns; /* Of a CU. */
  bool tensor_maps;    /* It loads a and b through them. */
} gemm_row;

/* Ends with a row that has no name. */
extern const gemm_row gemm_rows[];
