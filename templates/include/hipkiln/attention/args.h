/* The argument of every attention kernel. The dispatcher, in C, fills it; the kernels read it. */
#pragma once

#include "hipkiln/float_kind.h"

enum {
  HIPKILN_MAX_SEQLEN = 1 << 29, /* Also stands for an unbounded window. Sums of three fit an int. */
  HIPKILN_MAX_PAGES = 1 << 28,  /* Of one sequence. */
  HIPKILN_MERGE_THREADS = 128,
  HIPKILN_MERGE_BATCH = 8,  /* How many splits a thread loads at once. */
  HIPKILN_MERGE_SLICES = 8, /* The most threads that share one output's splits. */
  HIPKILN_MERGE_LDS_BYTES = HIPKILN_MERGE_THREADS * 32,

  /* For the even order: see shares.h. */
  HIPKILN_STRIP_TILES = 8,
  HIPKILN_OVERHEAD_STEPS = 2, /* Starting and finishing a tile takes about as long as these. */
  HIPKILN_CUT_BYTES = 16,

  HIPKILN_FEWEST_BOX_ROWS = 8, /* Of a tensor copy. The swizzle repeats after so many. */
};

/* A tensor with a row per batch entry (or page), token and head. All strides are in bytes. */
typedef struct hipkiln_rows {
  unsigned char* data;
  long long batch_stride;
  long long token_stride;
  long long head_stride;
} hipkiln_rows;

/* An entry per sequence, or for sinks, per head. `data` is null if the call has none. Of an int64
 * length only the low half is read. */
typedef struct hipkiln_list {
  const unsigned char* data;
  long long stride;
} hipkiln_list;

/* Floats, per sequence and head. Likewise, they may be absent. */
typedef struct hipkiln_table {
  const unsigned char* data;
  long long batch_stride;
  long long item_stride;
} hipkiln_table;

/* Divides a number under 2^31 in three instructions: (2 * n * multiplier) >> (32 + shift). */
typedef struct hipkiln_divisor {
  unsigned multiplier;
  int shift;
} hipkiln_divisor;

/* See dropout.h. */
typedef struct hipkiln_dropout {
  const unsigned char* state; /* The seed and the offset; or null, if the call has no dropout. */
  unsigned threshold;
  float gain; /* Of the weights that are kept. */
} hipkiln_dropout;

/* Prefill takes the heads a section at a time: see order.h. Only the last has another width. */
typedef struct hipkiln_sections {
  unsigned last; /* Its number. */
  unsigned heads, last_heads;
  hipkiln_divisor by_heads, by_last_heads;
  hipkiln_divisor by_tiles; /* Those of a whole section. */
} hipkiln_sections;

typedef struct hipkiln_attention_args {
  hipkiln_rows q, k, v, out, lse;
  int batch;
  int heads;
  int kv_heads;
  int group; /* heads / kv_heads */
  int head_dim;
  int head_dim_v;
  int seqlen_q; /* Of every sequence, unless a table below says less. */
  int seqlen_k;
  int window_left;
  int window_right;
  float scale;       /* With the descales of Q and K that were given as numbers. */
  float value_scale; /* V's descale, if given as a number. */
  int out_kind;      /* A hipkiln_float_kind. 16-bit queries give their own, or FP8. */
  int sinks_kind;    /* A hipkiln_float_kind. */

  /* The grid. A launch leaves alone any sequence with a number of queries outside its range. */
  int min_seqlen_q;
  int max_seqlen_q;
  unsigned work_items; /* Tiles in all. With fewer workgroups than that, each takes several. */
  unsigned workgroups;
  unsigned pairing_workgroups; /* The first so many take two of the longest tiles each. */
  int tiles;                   /* Prefill: query tiles per head. */
  hipkiln_sections sections;
  int splits; /* Of every tile; or with teams, the slots that a row of a tile has. */

  int page_size;
  hipkiln_divisor by_page_size; /* Zeros without pages, which puts every key on page 0. */
  hipkiln_divisor by_heads, by_group;
  float out_scale_value; /* Divides an FP8 output, unless `out_scale` points to another. */

  hipkiln_list cu_seqlens_q, cu_seqlens_k, seqlens_k, block_table, sinks;
  hipkiln_table q_descale, k_descale, v_descale;

  /* If splits > 1: per slot, the maximum and sum, and the values. See slots.h. */
  float* split_totals;
  float* split_values;

  /* The score keywords. An instance with plain scores reads none of them. */
  hipkiln_table alibi_slopes;
  hipkiln_rows bias;
  long long bias_key_stride;
  int bias_kind; /* A hipkiln_float_kind. */
  float softcap;

  /* The even order. Without teams, the splits are fixed. */
  unsigned teams;
  unsigned team_size;
  hipkiln_divisor by_teams, by_team_size;
  unsigned strip_queries;  /* How many a full strip has, rounded up. */
  unsigned shortest_share; /* In steps. */
  unsigned split_rows;     /* The most rows that a tile has. */
  unsigned merges_per_cut; /* Workgroups of the merge kernel. */
  unsigned char* notes;    /* Each workgroup's Cut, or in the invariant order, its Carry. */

  int split_queries; /* The invariant order splits the keys of sequences with up to this many. */

  /* Two fields share a word, since on Hopper this struct has all the room that a launch gives. */
  unsigned v_in_k : 1;    /* Each row of V is the start of K's, in the same memory. */
  unsigned box_rows : 31; /* Of the tensor maps of K and V; or 0, if there are none. */

  const float* out_scale;

  hipkiln_dropout dropout;
  unsigned char* extras; /* See extra_args.h. */
} hipkiln_attention_args;

/* The argument of kernels that load through Hopper's tensor maps, which the driver encodes. */
typedef struct __attribute__((aligned(64))) hipkiln_attention_mapped_args {
  unsigned char q_map[128], k_map[128], v_map[128];
  hipkiln_attention_args args;
} hipkiln_attention_mapped_args;
