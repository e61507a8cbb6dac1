/* A model of how long a GEMM takes, from which the selector ranks instances and split counts. */
#pragma once

#include "gemm/call.h"

/* The most that any sizes of the groups can need. */
static inline count tiles_of_rows(const gemm_row* row, count m, count groups) {
  return (m + least(groups, m) * (row->tile_m - 1)) / row->tile_m;
}

static inline count output_tiles(const gemm_row* row, const gemm_call* call) {
  return tiles_of_rows(row, call->m, call->groups) * ceil_div(call->n, row->tile_n);
}

/* The sizes are on the device, so estimates take every group to be busy. */
static inline count busy_groups(const gemm_call* call) {
  return most(1, least(call->groups, call->m));
}

/* FP8 is limited by memory, whatever the sizes, so they are taken to be equal. MX weights widen
 * once for each tile, and groups of random sizes each leave half of one empty. */
static inline count likely_tiles(const gemm_row* row, const gemm_call* call) {
  const count groups = busy_groups(call), tiles_n = ceil_div(call->n, row->tile_n);
  if (row->scales != SCALES_MX || groups == 1) {
    return groups * ceil_div(ceil_div(call->m, groups), row->tile_m) * tiles_n;
  }
  return most(groups, ceil_div(call->m + groups * (row->tile_m / 2 - 1), row->tile_m)) * tiles_n;
}

double estimate_ns(const gemm_row* row, const gemm_call* call, count splits);
