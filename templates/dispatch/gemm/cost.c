#include "gemm/cost.h"

/* Fitted to 53 tiles on 27 shapes, timed on an NVIDIA H200. Rates are those of one CU. */
enum {
  START_NS = 1500, /* What a workgroup spends before its first product and after its last. */
  LATENCY_NS = 575,
  REDUCE_NS = 1950,
  MEMORY_BYTES_PER_NS = 33,
  CACHE_BYTES_PER_NS = 134,
  PARTIAL_BYTES_PER_NS = 42,
  OUTPUTS_PER_NS = 65,
};
static const double NOT_OVERLAPPED = 0.21;
static const double WITHOUT_TENSOR_MAPS = 1.25; /* Only ever compared with rows that have them. */

/* Not fitted. */
enum {
  ARRIVAL_NS = 300,           /* Per workgroup: the worst that has been reported, on gfx1250. */
  STREAMING_BYTES = 32 << 10, /* Of b, per CU: from here on, idle CUs mean idle memory. */
};

static double longer(double a, double b) { return a < b ? b : a; }

double estimate_ns(const gemm_row* row, const gemm_call* call, count splits) {
  const count units = call->on.compute_units;
  const count workgroups = times(likely_tiles(row, call), splits);
  const double per_unit = ceil_div(workgroups, units);
  const double rounds = ceil_div(workgroups, units * row->workgroups_per_cu);
  const double steps = ceil_div(ceil_div(call->k, row->tile_k), splits);
  const double depth = per_unit * steps * row->tile_k;
  const double a_bytes = ELEMENT_BITS[row->a] / 8.0, b_bytes = ELEMENT_BITS[row->b] / 8.0;
  const double all_of_b = b_bytes * busy_groups(call) * call->n * call->k;
  const count rows = least(row->tile_m, ceil_div(call->m, busy_groups(call)));

  const double memory = (a_bytes * call->m * call->k + all_of_b) / units / MEMORY_BYTES_PER_NS;
  const double loads = depth * (a_bytes * row->tile_m + b_bytes * row->tile_n) / CACHE_BYTES_PER_NS;
  const double products = depth * row->tile_m * row->tile_n / row->products_per_ns;
  const double waits = rounds * steps * LATENCY_NS / (row->buffers - 1);
  const double longest = longer(longer(memory, loads), longer(products, waits));
  double ns = longest + NOT_OVERLAPPED * (memory + loads + products + waits - longest);
  ns += (row->persistent ? 1 : rounds) * START_NS;
  ns += per_unit * rows * row->tile_n / OUTPUTS_PER_NS;

  if (splits > 1) {
    const double partial_bytes = (double)sizeof(float) * splits * call->m * call->n;
    ns += REDUCE_NS + 2 * partial_bytes / units / PARTIAL_BYTES_PER_NS;
  }
  /* Unsplit, it only loses ties. */
  const bool arrives = row->reduction == REDUCTION_LAST_ARRIVER;
  if (arrives) ns += splits > 1 ? (double)ARRIVAL_NS * workgroups : 1;
  if (2 * workgroups < units && all_of_b >= units * STREAMING_BYTES) ns *= 2;
  return row->tensor_maps ? ns : ns * WITHOUT_TENSOR_MAPS;
}
