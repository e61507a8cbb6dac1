/* What each attention instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "planner.h"

typedef enum attention_pipeline { PIPELINE_BASELINE, PIPELINE_SPLIT_KV } attention_pipeline;

typedef struct attention_row {
  const char* name;
  const char* merge_kernel; /* Null unless it splits the keys. */
  arch_id arch;
  matrix_dtype dtype, kv_dtype;
  int head_dim, head_dim_v; /* The largest that it serves. */
  attention_pipeline pipeline;
  bool paged, general, narrow;
  int tile_q, tile_kv, threads, lds_bytes;
  int workgroups_per_cu;
} attention_row;

/* Ends with a row that has no name. */
extern const attention_row attention_rows[];
