#include "attention/splits.h"

#include "hipkiln/attention/args.h"
#include "tensor.h"

/* With fewer keys, a split costs more to store and merge than it saves. */
enum { FEWEST_DECODE_KEYS = 128, FEWEST_PREFILL_KEYS = 512 };

/* Beside prefill sequences, those that decode nearly always have one query. */
count expected_decode_rows(const attention_call* call) {
  const count queries = call->max_seqlen_q <= MAX_DECODE_QUERIES ? call->max_seqlen_q : 1;
  return queries * (call->heads / call->kv_heads);
}

count keys_in_reach(const attention_call* call, count queries) {
  return least(call->max_seqlen_k, call->window_left + queries);
}

/* As many as fill the device once. */
static count splits_to_fill(count workgroups, count resident, count worthwhile) {
  return most(1, least(least(resident / most(1, workgroups), worthwhile), MAX_SPLITS));
}

count decode_splits(const attention_row* row, const attention_call* call) {
  if (call->problem.num_splits) return call->problem.num_splits;
  const count tiles = ceil_div(expected_decode_rows(call), row->tile_q);
  const count keys = keys_in_reach(call, MAX_DECODE_QUERIES);
  const count splits = splits_to_fill(times(call->batch * call->kv_heads, tiles),
                                      (count)call->on.compute_units * row->workgroups_per_cu,
                                      keys / FEWEST_DECODE_KEYS);
  /* The longest share decides the time, so take the fewest splits that keep it as short. */
  const count steps = most(1, ceil_div(keys, row->tile_kv));
  return ceil_div(steps, ceil_div(steps, splits));
}

count prefill_splits(const attention_row* row, const attention_call* call, count queries) {
  const hipkiln_attention_problem* p = &call->problem;
  if (!row->merge_kernel || is_present(&p->cu_seqlens_q) || p->num_splits) return 1;
  return splits_to_fill(times(call->batch * call->heads, ceil_div(queries, row->tile_q)),
                        call->on.compute_units,
                        keys_in_reach(call, row->tile_q) / FEWEST_PREFILL_KEYS);
}

count trailing_queries(const attention_row* row, const attention_call* call) {
  /* Under a mask, tiles differ in length, and the short ones fill the last round. */
  const bool masked = least(call->window_left, call->window_right) < HIPKILN_MAX_SEQLEN;
  const count all_heads = call->batch * call->heads, units = call->on.compute_units;
  if (masked || call->needs_general || all_heads == 0 || all_heads > units) return 0;

  const count tiles = ceil_div(call->max_seqlen_q, row->tile_q);
  const count in_full_rounds = all_heads * tiles / units * units / all_heads;
  const count trailing = call->max_seqlen_q - in_full_rounds * row->tile_q;
  return in_full_rounds > 0 && trailing > 0 && prefill_splits(row, call, trailing) > 2 ? trailing
                                                                                       : 0;
}
