#include "gemm_fp8/cost.h"

/* In cycles, and in bytes a cycle and CU. */
enum {
  LATENCY = 1200,
  REDUCE_LAUNCH = 3500,
  ARRIVAL = 600,
  MEMORY_BYTES = 14,
  CACHE_BYTES = 40,
};

static double longer(double a, double b) { return a < b ? b : a; }

double estimate_cycles(const gemm_row* row, const gemm_call* call, count splits) {
  const count units = call->on.compute_units;
  const count workgroups = times(output_tiles(row, call), splits);
  const double per_unit = ceil_div(workgroups, units);
  const double rounds = ceil_div(workgroups, units * row->workgroups_per_cu);
  const double steps = ceil_div(ceil_div(call->k, row->tile_k), splits);
  const double depth = steps * row->tile_k;

  const double memory = (double)(call->m + call->n) * call->k / units / MEMORY_BYTES;
  const double loads = per_unit * depth * (row->tile_m + row->tile_n) / CACHE_BYTES;
  const double products = per_unit * depth * row->tile_m * row->tile_n / row->products_per_cycle;
  const double waits = rounds * steps * LATENCY / (row->buffers - 1);
  const double limit = longer(longer(memory, loads), longer(products, waits));
  const double unsplit = limit + 0.1 * (loads + products) + rounds * LATENCY;
  if (splits == 1) return unsplit;

  const double partials = 2.0 * sizeof(float) * splits * call->m * call->n / units / CACHE_BYTES;
  const bool arrives = row->reduction == REDUCTION_LAST_ARRIVER;
  return unsplit + partials + REDUCE_LAUNCH + (arrives ? (double)ARRIVAL * workgroups : 0);
}
