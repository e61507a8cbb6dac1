/* What each GEMM instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "table.h"

/* In the order of arches/elements.py. */
typedef enum gemm_element { ELEMENT_FP16, ELEMENT_BF16, ELEMENT_FP8, ELEMENT_FP4 } gemm_element;
static const int ELEMENT_BITS[] = {16, 16, 8, 4};

typedef enum gemm_scales { SCALES_ROW, SCALES_BLOCK, SCALES_MX } gemm_scales;

typedef enum gemm_reduction {
  REDUCTION_NONE,
  REDUCTION_SEPARATE,
  REDUCTION_LAST_ARRIVER,
} gemm_reduction;

typedef struct gemm_row {
  instance instance;
  gemm_element a, b;
  bool grouped;
  gemm_scales scales;
  gemm_reduction reduction;
  int tile_m, tile_n, tile_k, buffers;
  int workgroups_per_cu;
  int products_per_ns; /* Of a CU. */
  bool tensor_maps;    /* It loads a and b through them. */
  bool near_rows;      /* It serves only calls with `has_near_rows`. */
  bool persistent;     /* Its workgroups stay for further tiles. */
} gemm_row;

extern const tuning_rules gemm_tuning;
