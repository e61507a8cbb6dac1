/* The arguments of the backward kernels. The dispatcher, in C, fills them. */
#pragma once

#include "hipkiln/attention/extra_args.h"

/* The edge kernels are those before and after the passes: prepare.h and finish.h. */
enum {
  HIPKILN_EDGE_THREADS = 128, /* In each of their workgroups, */
  HIPKILN_EDGE_ROWS = 16,     /* which takes this many rows. */
  HIPKILN_EDGE_LDS_BYTES = 4 * HIPKILN_EDGE_THREADS,
  HIPKILN_BIAS_ROUNDS = 8, /* How many of a bias's gradients a thread finds, if it shares none. */
};

/* What all the kernels of a call read. Fields that the forward pass has too mean the same. */
typedef struct hipkiln_backward_args {
  hipkiln_rows dq, dk, dv;
  int batch, heads, kv_heads, group;
  int head_dim, head_dim_v;
  int seqlen_q, seqlen_k;
  int window_left, window_right;
  float scale, softcap;
  hipkiln_list cu_seqlens_q, cu_seqlens_k, seqlens_k;
  hipkiln_table alibi_slopes;
  hipkiln_rows bias;
  long long bias_key_stride;
  int bias_kind;
  hipkiln_dropout dropout;
  hipkiln_byte_mask mask;

  /* The grid of a pass: see work.h. */
  unsigned tiles;         /* Of a head: in each sequence, or if they are packed, in all. */
  unsigned splits;        /* Of each tile of keys. */
  unsigned all_heads;     /* Counted on through the batch, unless it is packed. */
  unsigned section_heads; /* The last section also takes the heads that are left over. */
  unsigned round;         /* Workgroups of a section change direction after so many. */

  /* The workspace: see workspace.h. */
  unsigned query_tiles, key_tiles; /* Of a head, in the whole batch. */
  int max_seqlen_q, max_seqlen_k;
  unsigned char* notes;
  int *hulls, *cores;            /* Each is null unless it is of use: see outline.h. */
  hipkiln_variant_args* variant; /* Null unless it has a variant. */
  float* sums;
  float* partials;
  float* score_gradients; /* Null unless the bias gets a gradient. */
} hipkiln_backward_args;

/* A pass owns tiles of K and V, and walks over Q and dO; or the other way round. */
typedef struct hipkiln_backward_pass_args {
  hipkiln_backward_args args;
  hipkiln_rows own[2], walked[2];
} hipkiln_backward_pass_args;

/* The same, for a pass that loads through Hopper's tensor maps. */
typedef struct __attribute__((aligned(64))) hipkiln_backward_mapped_args {
  unsigned char own[2][128], walked[2][128];
  hipkiln_backward_args args;
} hipkiln_backward_mapped_args;

typedef struct hipkiln_backward_prepare_args {
  hipkiln_backward_args args;
  hipkiln_rows dout, out, lse, dlse;
  hipkiln_query_lists key_spans;
  hipkiln_variant_args variant;
} hipkiln_backward_prepare_args;

typedef struct hipkiln_backward_finish_args {
  hipkiln_backward_args args;
  /* How many workgroups each job has. They come in this order, and the rest round dQ. */
  unsigned sink_workgroups, clearing_workgroups, bias_workgroups, key_workgroups;
  unsigned key_tokens; /* Of packed keys. */

  hipkiln_list sinks;
  unsigned char* dsinks;
  long long dsinks_stride;
  int sinks_kind;

  hipkiln_query_lists key_spans;
  hipkiln_rows dbias;
  long long dbias_key_stride;
  unsigned bias_batch, bias_heads, bias_queries, bias_keys; /* Its shape. */
  unsigned bias_slices;       /* The threads that share an element. */
  unsigned bias_row_sections; /* The workgroups that share a row. */
} hipkiln_backward_finish_args;
