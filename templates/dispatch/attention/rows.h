/* What each attention instance serves, and how to launch it. The generator writes the rows. */
#pragma once

#include "table.h"

/* In both, a row with a later value also serves the calls that need an earlier one. */
typedef enum score_rule { SCORES_PLAIN, SCORES_COMPUTED, SCORES_GENERAL } score_rule;
typedef enum mask_kinds { MASKS_NONE, MASKS_SPANS, MASKS_ANY } mask_kinds;

/* What an axis of a variant's table may have in place of a fixed length. */
enum { LENGTH_ANY = -1, LENGTH_BATCH = -2, LENGTH_HEADS = -3 };

typedef struct variant_table {
  const char* name;
  int dtype, rank, length[HIPKILN_MAX_RANK];
} variant_table;

typedef struct variant_scalar {
  const char* name;
  bool is_int;
} variant_scalar;

/* A variant and its arguments. The unused tables and scalars have null names. */
typedef struct variant_row {
  const char* name;
  const char* takes; /* For messages. */
  const char* names; /* As a call's `variant_names` must give them. */
  variant_table tables[HIPKILN_MAX_VARIANT_TENSORS];
  variant_scalar scalars[HIPKILN_MAX_VARIANT_NUMBERS];
} variant_row;

typedef struct attention_row {
  instance instance;
  matrix_dtype dtype, kv_dtype;
  int head_dim, head_dim_v; /* The largest that it serves. */
  bool paged, narrow;
  bool drops; /* It serves the calls with dropout, and no others. */
  score_rule scores;
  int tile_q, tile_kv;
  int workgroups_per_cu;
  int dies;         /* Of its order, if that is XcdTiles. */
  float speed;      /* Of its pipeline, roughly, where `baseline` has 1. */
  bool shares_keys; /* It has the even order, of attention/shares.h. */
  bool persistent;  /* A workgroup takes tiles until none is left. */
  bool tensor_maps; /* It takes a hipkiln_attention_mapped_args. */
  bool invariant;   /* It has the order of attention/invariant_order.h, with these sizes: */
  int stretch_keys, carry_bytes;
  mask_kinds masks;
  const variant_row* variant;   /* It serves the calls that name this one, and no others. */
  const char *prelude, *gather; /* The symbols of those kernels, if it has them. */
} attention_row;

extern const attention_row attention_rows[];
extern const row_table attention_table;
extern const tuning_rules attention_tuning;
