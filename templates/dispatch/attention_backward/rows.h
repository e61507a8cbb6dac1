/* What each backward instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "attention/rows.h"

/* The rows that a workgroup owns, and those that it walks over in a step. */
typedef struct pass_tiles {
  int own, step;
} pass_tiles;

/* Its main kernel is the key pass. The query pass, if it has one, is its second. */
typedef struct attention_backward_row {
  instance instance;
  matrix_dtype dtype;
  int head_dim, head_dim_v; /* The largest that it serves. */
  score_rule scores;
  bool drops, narrow, tensor_maps;
  pass_tiles key_pass, query_pass;
  int query_lds_bytes;
  int sum_dims; /* Of a query's fp32 sums of dQ, if it has no query pass. */
  int workgroups_per_cu, dies;
  float work; /* Roughly, the time that it takes over a score. */
  mask_kinds masks;
  const variant_row* variant;
  int notes; /* The words that the passes read for each query. */
  const char *prepare, *finish;
} attention_backward_row;

extern const attention_backward_row attention_backward_rows[];
extern const row_table attention_backward_table;
extern const tuning_rules attention_backward_tuning;
