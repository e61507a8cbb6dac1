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

/* The sizes are on the device, so estimates take the rows to be shared evenly. */
static inline count busy_groups(const gemm_call* call) {
  return most(1, least(call->groups, call->m));
}

static inline count likely_tiles(const gemm_row* row, const gemm_call* call) {
  const count of_each = ceil_div(ceil_div(call->m, busy_groups(call)), row->tile_m);
  return busy_groups(call) * of_each * ceil_div(call->n, row->tile_n);
}

double estimate_ns(const gemm_row* row, const gemm_call* call, count splits);
