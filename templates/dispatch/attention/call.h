/* A well-formed attention problem, reduced to what choosing and launching kernels depends on. */
#pragma once

#include "attention/rows.h"
#include "tensor.h"

enum {
  MAX_HEAD_DIM = 576,
  MAX_HEAD_DIM_V = 512,
  MAX_DECODE_QUERIES = 16,
  MAX_SPLITS = 1024,
  MOST_ROWS = 1 << 30, /* Of a sequence, over the heads of a KV head, in the even order. */
  MAX_DENSE_STRIDE_BYTES = 1 << 21, /* So that DenseKv's largest tile spans at most 1 GiB. */
};

typedef struct attention_call {
  hipkiln_attention_problem problem;
  target on;
  matrix_dtype dtype, kv_dtype;
  count batch, heads, kv_heads, head_dim, head_dim_v;
  count group;                      /* How many heads share a KV head. */
  count capacity_q, capacity_k;     /* The longest sequence that the tensors could hold. */
  count max_seqlen_q, max_seqlen_k; /* The same, or less if the caller says so. */
  count window_left, window_right;  /* With `causal` applied. HIPKILN_MAX_SEQLEN is unbounded. */
  bool drops;
  mask_kinds masks;

  /* Each names what needs more than the leanest instance has, or is null. */
  const char* needs_paged;
  const char* needs_no_maps;
  const char* needs_general;
  const char* needs_masks;
  const char* needs_narrow;
  int alignment_bytes; /* The alignment that `needs_narrow` lacks. */
} attention_call;

/* Checks `call->problem`, and fills in the fields after `on`, but for those of masks.h. */
hipkiln_status read_attention_call(hipkiln_plan* plan, attention_call* call);

/* The same, for tensors that have been through `check_views`. */
hipkiln_status read_checked_attention_call(hipkiln_plan* plan, attention_call* call);

/* Refuses a call that needs narrow loads, on behalf of a keyword that does not go with them. */
hipkiln_status require_alignment(hipkiln_plan* plan, const attention_call* call,
                                 const char* keyword);

/* Whether the queries of all its sequences lie end to end. */
static inline bool is_packed(const attention_call* call) {
  return is_present(&call->problem.cu_seqlens_q);
}

static inline bool only_decodes(const attention_call* call) {
  return call->max_seqlen_q <= MAX_DECODE_QUERIES;
}

/* Whether it has masks or a variant, whose arguments the kernels find in the workspace. */
static inline bool has_extras(const attention_call* call) {
  return call->masks || call->problem.variant;
}

/* Whether only the device knows the lengths. */
bool lengths_vary(const attention_call* call);

score_rule scores_needed(const attention_call* call);

/* Whether a tile of its rows fits one of the kernels' Buffers. */
bool has_dense_stride(const hipkiln_tensor* t);

/* The tensors of masks and variants, for a list of named tensors. */
#define READS_EXTRAS(p)                                                                      \
  READS(p, key_spans), READS(p, mask), READS(p, variant_tensors[0]),                         \
      READS(p, variant_tensors[1]), READS(p, variant_tensors[2]), READS(p, variant_tensors[3])
