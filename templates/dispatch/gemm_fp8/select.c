#include "gemm_fp8/select.h"

#include "gemm_fp8/cost.h"

enum { MOST_CHOSEN_SPLITS = 32, COUNTERS = HIPKILN_GEMM_COUNTER_BYTES / 4 };

static const char* const SCALES_NAMES[] = {"row", "block"};

static fit match(const void* any_row, const void* any_call, count splits, char* why) {
  const gemm_fp8_row* row = any_row;
  const gemm_fp8_call* call = any_call;
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  const bool has_fp32_scales = p->a_scale.dtype == HIPKILN_FP32 && p->b_scale.dtype == HIPKILN_FP32;
  NEED(why, THIS_SERIES, row->scales == call->scales || call->fits_both_scales,
       "has `scales: %s`, and the call needs `scales: %s`", SCALES_NAMES[row->scales],
       SCALES_NAMES[call->scales]);
  NEED(why, THIS_SERIES, !row->tensor_maps || call->can_be_mapped,
       "is warp_specialized, and empty, overlapping or reversed rows need baseline");
  NEED(why, THIS_SERIES, !row->tensor_maps || row->scales != SCALES_BLOCK || has_fp32_scales,
       "is warp_specialized, and block scales that are not fp32 need baseline");
  NEED(why, THIS_SERIES, !row->near_rows || call->has_near_rows,
       "is staggered, and rows that are reversed or over 2 MiB apart need baseline");
  if (splits <= 1 || row->reduction == REDUCTION_SEPARATE) return SERVES;
  NEED(why, THIS_SERIES, row->reduction != REDUCTION_NONE,
       "has `reduction: none`, and cannot split K as split_k asks");
  NEED(why, THIS_ROW, output_tiles(row, call) <= COUNTERS,
       "can split K for at most %d output tiles, and this call has %lld", COUNTERS,
       output_tiles(row, call));
  NEED(why, THIS_SERIES, p->counters_zeroed,
       "splits K only with a workspace whose counters are known to be zero");
  return SERVES;
}

/* With the forced split count, or else the best among one, and those that give each CU one
 * workgroup, or as many as it holds. */
static estimate cost(const void* any_row, const void* any_call) {
  const gemm_fp8_row* row = any_row;
  const gemm_fp8_call* call = any_call;
  const count forced = call->problem.split_k, first = forced ? forced : 1;
  estimate best = {estimate_ns(row, call, first), first};
  if (forced || match(row, call, 2, NULL).ruled_out != NO_ROW) return best;

  const count limit = least(ceil_div(call->k, row->tile_k), MOST_CHOSEN_SPLITS);
  for (count per_unit = 1; per_unit <= row->workgroups_per_cu; ++per_unit) {
    const count slots = per_unit * call->on.compute_units;
    const count splits = least(slots / most(1, output_tiles(row, call)), limit);
    if (splits < 2) continue;
    const double ns = estimate_ns(row, call, splits);
    if (ns < best.cost) best = (estimate){ns, splits};
  }
  return best;
}

static void suggest(char* text, const char* opening, const void* call) {
  append(text, "%s, scales: %s}", opening, SCALES_NAMES[((const gemm_fp8_call*)call)->scales]);
}

const selector GEMM_FP8 = {
    &gemm_fp8_table, match, suggest, cost, .tuning = &gemm_fp8_tuning, .split_axis = "K"};
