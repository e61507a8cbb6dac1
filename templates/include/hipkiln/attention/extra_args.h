/* The arguments of masks and variants. Hopper's attention kernels have no room for them, so a
 * kernel ahead of those copies them to the workspace. */
#pragma once

#include "hipkiln/attention/args.h"

enum {
  HIPKILN_PRELUDE_THREADS = 256,
  HIPKILN_PRELUDE_LDS_BYTES = 4 * HIPKILN_PRELUDE_THREADS,
  HIPKILN_VARIANT_TABLES = 4,
  HIPKILN_VARIANT_SCALARS = 8,
};

/* A pair of int32 for each query, or a list of them. `data` is null if the call has none. */
typedef struct hipkiln_query_lists {
  const unsigned char* data;
  long long batch_stride, token_stride, item_stride;
} hipkiln_query_lists;

/* The caller's mask, a byte for each pair. `rows.data` is null if the call has none. */
typedef struct hipkiln_byte_mask {
  hipkiln_rows rows;
  long long key_stride;
  int queries, keys; /* Its m and n. If m is 1, all queries share the row. */
} hipkiln_byte_mask;

/* The same with a bit for each pair, in whole words. */
typedef struct hipkiln_bit_mask {
  hipkiln_rows rows;
  int queries, keys;
} hipkiln_bit_mask;

/* For each tile of queries, the tiles of keys that the mask leaves: see route.h. */
typedef struct hipkiln_routes {
  unsigned* data;
  unsigned length; /* Of each, in words. */
  unsigned heads;  /* 1 if they all have the same mask. */
} hipkiln_routes;

/* A variant's tensor. Its last axes are these, if it has fewer. */
typedef struct hipkiln_variant_table {
  const unsigned char* data;
  int last[4], stride[4];
} hipkiln_variant_table;

typedef struct hipkiln_variant_args {
  hipkiln_variant_table tables[HIPKILN_VARIANT_TABLES];
  unsigned scalars[HIPKILN_VARIANT_SCALARS]; /* The bits of an int or a float. */
} hipkiln_variant_args;

typedef struct hipkiln_attention_extras {
  hipkiln_query_lists key_spans;
  hipkiln_bit_mask mask;
  hipkiln_routes routes;
  long long value_table_offset; /* From the block table to V's own, if it has one. */
  hipkiln_variant_args variant;
} hipkiln_attention_extras;

typedef struct hipkiln_prelude_args {
  hipkiln_attention_args args;
  hipkiln_attention_extras extras;
  hipkiln_byte_mask mask;
  unsigned stored_heads, stored_queries, stored_words; /* Of the bits. An axis may be broadcast. */
  int lists_routes;                                    /* In its second launch. */
} hipkiln_prelude_args;

/* A key's row of K or V lies `first + page * per_page + slot * per_slot` units into the tensor. */
typedef struct hipkiln_units {
  unsigned first;
  int per_page, per_slot;
} hipkiln_units;

/* A copy of each query's rows, between the caller's tensor and a packed one. */
typedef struct hipkiln_repacking {
  hipkiln_rows from, to; /* `to.data` is null if the caller's tensor can be read as packed. */
  int row_bytes;
} hipkiln_repacking;

/* Turns a call with `key_indices` into one that decodes: see gather.h. */
typedef struct hipkiln_gather_args {
  int batch, heads, kv_heads, seqlen_q, seqlen_k, window_left, window_right, page_size;
  hipkiln_divisor by_page_size;
  hipkiln_list cu_seqlens_q, cu_seqlens_k, seqlens_k, block_table;
  hipkiln_query_lists key_indices, key_spans;
  hipkiln_byte_mask mask;
  hipkiln_table descales[3];
  hipkiln_units units[2];
  hipkiln_repacking copies[2]; /* Before the call, of q; after it, of out and the LSE. */
  int count, tokens;
  int only_copies;

  /* What the other call reads. */
  hipkiln_attention_extras* extras;
  long long value_table_offset;
  unsigned* table;
  int *starts, *lengths;
  float* token_descales;
} hipkiln_gather_args;
