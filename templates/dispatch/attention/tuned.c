/* How attention calls are looked up in tuning tables. ops/attention/tuning.py makes their keys. */
#include "attention/call.h"

enum { ALL_KV_HEADS, KEYS, QUERIES, GROUP, UNEVENNESS };

static tuning_key key_of(const void* any_call) {
  const attention_call* call = any_call;
  const count queries = call->max_seqlen_q;
  const count mean_queries = is_packed(call) ? call->capacity_q / most(1, call->batch) : queries;
  const int layout = is_present(&call->problem.block_table) ? 2 : lengths_vary(call);
  const bool is_causal = call->window_right == 0 && !only_decodes(call);
  return (tuning_key){
      .kind = {call->dtype, call->kv_dtype, call->head_dim, call->head_dim_v, layout,
               only_decodes(call), is_causal, call->needs_general != NULL,
               (call->needs_narrow != NULL) + 2 * call->drops},
      .size = {[ALL_KV_HEADS] = times(call->batch, call->kv_heads),
               [KEYS] = least(call->max_seqlen_k, call->window_left + queries),
               [QUERIES] = queries,
               [GROUP] = call->group,
               [UNEVENNESS] = queries / most(1, mean_queries)},
  };
}

static count tiles(const void* any_row, const tuning_key* key) {
  const attention_row* row = any_row;
  const count rows = times(key->size[QUERIES], key->size[GROUP]);
  return times(key->size[ALL_KV_HEADS], ceil_div(rows, row->tile_q));
}

static count most_splits(const void* any_row, const void* call) {
  (void)call;
  const attention_row* row = any_row;
  return row->shares_keys ? MAX_SPLITS : 1;
}

const tuning_rules attention_tuning = {key_of, tiles, most_splits};
