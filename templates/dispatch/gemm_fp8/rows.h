/* What each GEMM instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "table.h"

typedef enum gemm_scales { SCALES_ROW, SCALES_BLOCK } gemm_scales;

typedef enum gemm_reduction {
  REDUCTION_NONE,
  REDUCTION_SEPARATE,
  REDUCTION_LAST_ARRIVER,
} gemm_reduction;

typedef struct gemm_fp8_row {
  instance instance;
  gemm_scales scales;
  gemm_reduction reduction;
  int tile_m, tile_n, tile_k, buffers;
  int workgroups_per_cu;
  int products_per_ns; /* Of a CU. */
  bool tensor_maps;    /* It loads a and b through them. */
  bool near_rows;      /* It needs a call that has them. */
} gemm_fp8_row;

extern const row_table gemm_fp8_table;
extern const tuning_rules gemm_fp8_tuning;
